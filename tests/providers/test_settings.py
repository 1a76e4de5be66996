"""How a model's and an agent's settings reach the server."""

import pytest

from coterie import Agent, Model, Pipeline, run
from tests.support.journals import notes
from tests.support.vendors import Chat, Messages, Responses

agent = Agent("a")


async def test_a_models_cap_and_settings_yield_to_the_agents(server):
    model = server.says("a", "b", "c").model(max_tokens=50, settings={"temperature": 1, "seed": 3})
    await run(agent, "Go.", model=server.model())
    await run(agent, "Go.", model=model)
    await run(Agent("a", max_tokens=9, settings={"temperature": 0}), "Go.", model=model)
    sent = [[body.get(name) for name in ("max_tokens", "temperature", "seed")] for body in server.requests]
    assert sent == [[4096, None, None], [50, 1, 3], [9, 0, 3]]


async def test_sampling_settings_are_left_out_with_a_warning_where_they_would_be_rejected(vendor, caplog):
    agent = Agent("a", settings={"temperature": 0})
    await run(Pipeline(agent, agent), "Go.", model=vendor.says("1", "2").model())
    takes_it = vendor.api == "openai-chat"
    assert ("temperature" in vendor.requests[0]) == takes_it
    assert [text for _, text in notes()] == caplog.messages
    warned = ["does not take temperature" in text for text in caplog.messages]
    assert warned == ([] if takes_it else [True])


@pytest.mark.parametrize(
    ("mock", "name", "settings", "sent"),
    [
        (Chat, "o3", {"top_p": 1}, {"max_completion_tokens": 16}),
        (Chat, "gpt-6-luna", {"reasoning_effort": "none", "temperature": 0}, {"temperature": 0}),
        (
            Responses,
            "gpt-6-sol",
            {"reasoning_effort": "low"},
            {"reasoning": {"effort": "low"}, "store": False},
        ),
        (Messages, "claude-opus-5-6", {"reasoning_effort": "low"}, {"output_config": {"effort": "low"}}),
        (Messages, "claude-opus-5-6", {"stop": "END"}, {"stop_sequences": ["END"]}),
    ],
)
async def test_settings_are_put_in_each_apis_terms(mock, name, settings, sent):
    with mock() as server:
        await run(
            Agent("a", settings=settings, max_tokens=16), "Go.", model=server.says("ok").model(name=name)
        )
    assert server.requests[0].items() >= sent.items()


async def test_a_prompt_that_ollama_would_cut_is_warned_of(server, monkeypatch):
    model = Model(provider="ollama", name="m", base_url=server.says(lambda body: "ok").url)
    warned = []
    for context, words in (("", 100), ("", 4000), ("32768", 4000)):
        monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", context)
        await run(agent, "word " * words, model=model)
        warned.append("context of 4,096 tokens" in str(notes()))
    assert warned == [False, True, False]
