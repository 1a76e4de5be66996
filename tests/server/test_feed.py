"""Every route streams the answering agent's text as it comes, and never text that may yet be refused."""

import threading
from typing import Literal

import openai
import pytest

from coterie import (
    Agent,
    Context,
    Debate,
    Graph,
    Parallel,
    Pipeline,
    Reflect,
    RoundTable,
    Supervisor,
    Swarm,
    Vote,
)
from coterie._agent.reasoning import answer_in
from coterie._agent.streamed_text import StreamedAnswer
from coterie.testing import ScriptedModel, call
from tests.server.clients import COMPLETIONS, chat, in_process, openai_client, start_run
from tests.server.support_desk import agui_body, data_of, in_pieces
from tests.support.model_server import Raw

a, b, c = Agent("a"), Agent("b"), Agent("c")


def text_in(event):
    """Return the text that an event of any route adds."""
    if event.get("choices"):
        return event["choices"][0]["delta"].get("content")
    return event["text"] if event.get("type") == "text" else event.get("delta")


def test_the_first_token_arrives_on_every_route_while_the_model_is_still_writing(serve, server):
    served = serve()
    for route in ("completions", "events", "agui"):
        gate = threading.Event()
        server.says("Not for the client.", in_pieces("Hello", gate, " there."))
        if route == "events":
            stream = served.http.stream("GET", f"/runs/{start_run(served, 'duo')}/events")
        elif route == "agui":
            stream = served.http.stream("POST", "/agui/duo", json=agui_body("Hi."))
        else:
            stream = served.http.stream("POST", COMPLETIONS, json=chat("Hi.", stream=True))
        with stream as response:
            texts = filter(None, map(text_in, data_of(response.iter_lines())))
            assert next(texts) == "Hello"
            gate.set()
            assert list(texts) == [" there."]


def test_a_stream_that_breaks_goes_on_only_if_the_answer_does(serve, server):
    served = serve()

    def content(*replies):
        server.says("First.", in_pieces("The tea", breaks=True), *replies)
        with openai_client(served) as client:
            chunks = list(client.chat.completions.create(**chat("Hi."), stream=True))
        return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)

    assert content("The tea is hot.") == "The tea is hot."
    with pytest.raises(openai.APIError, match="withdrawn"):
        content("It is hot.")
    with pytest.raises(openai.APIError, match="failed"):
        content(Raw("no", 400))

    gate = threading.Event()
    # The text ends in no hexadecimal digit. One could begin the server's random key, and would be held back.
    server.says("First.", in_pieces("The pot", gate, breaks=True), "It is hot.")
    with served.http.stream("GET", f"/runs/{start_run(served, 'duo')}/events") as response:
        seen = []
        for event in data_of(response.iter_lines()):
            if event["type"].startswith("text"):
                seen.append(event.get("text", "withdrawn"))
                gate.set()
    assert "".join(seen) == "The potwithdrawnIt is hot."


async def streamed(team, model, **options):
    """Return the agent and the text of each message. An answer that was not streamed names no agent."""
    async with in_process({"t": team}, model=model, **options) as client:
        response = await client.post("/agui/t", json=agui_body("Go."))
    messages = []
    events = list(data_of(response.text.splitlines()))
    for event in events:
        if event["type"] == "TEXT_MESSAGE_START":
            messages.append([event.get("name"), ""])
        elif event["type"] == "TEXT_MESSAGE_CONTENT":
            messages[-1][1] += event["delta"]
    assert events[-1]["type"] == "RUN_FINISHED"
    return [tuple(message) for message in messages]


async def by_code(ctx: Context, task: str) -> str:
    return await ctx.run(b, await ctx.run(a, task))


def shout(text: str) -> str:
    return text.upper()


@pytest.mark.parametrize(
    ("team", "speaker", "answer"),
    [
        (a, "a", "a 1"),
        (Pipeline(a, b, a), "a", "a 3"),
        (Pipeline(a, Pipeline(b, c)), "c", "c 3"),
        (Parallel(a, b, merge=c), "c", "c 3"),
        (Graph({"x": {"member": a}, "y/z": {"member": a, "needs": ["x"]}}), "a", "a 2"),
        (Supervisor(a, lead=b), "b", "b 1"),
        (RoundTable(a, b, rounds=1, summary=c), "c", "c 3"),
        (Debate(a, b, rounds=0, judge=c), "c", "c 3"),
        (Pipeline(a, shout), None, "A 1"),
        (Vote(a), None, "a 1"),
        (by_code, None, "b 2"),
    ],
)
async def test_the_structure_of_a_team_says_who_streams(team, speaker, answer):
    model = ScriptedModel(
        lambda request: f"{request.agent} {1 if isinstance(team, Vote) else len(model.requests)}"
    )
    assert await streamed(team, model) == [(speaker, answer)]


async def test_stream_names_the_agents_where_the_structure_does_not():
    assert await streamed(by_code, ScriptedModel("One.", "Two."), stream=["b"]) == [("b", "Two.")]


async def test_an_answer_follows_the_text_of_a_named_agent_that_did_not_write_it():
    both = await streamed(Pipeline(a, b), ScriptedModel("One.", "Two."), stream=["a"])
    assert both == [("a", "One."), (None, "Two.")]


async def test_with_no_names_nothing_is_streamed():
    assert await streamed(a, ScriptedModel("One."), stream=[]) == [(None, "One.")]


async def test_a_swarm_streams_its_speakers_and_not_its_router():
    router = Agent("router", output=Literal["a", "b"])
    insistent = Agent("a", must_call=["handoff"])
    model = ScriptedModel(router='"a"', a=["REFUSED", ["Over to b.", call("handoff", to="b")]], b="Here.")
    assert await streamed(Swarm(router, insistent, b), model) == [("a", "Over to b."), ("b", "Here.")]


def not_refused(text: str) -> bool:
    return "REFUSED" not in text


@pytest.mark.parametrize("stream", [None, ["a"]])
@pytest.mark.parametrize(
    ("team", "script"),
    [
        (Agent("a", checks=[not_refused]), ["REFUSED", "7"]),
        (Reflect(a, critic=not_refused), ["REFUSED", "7"]),
        (Reflect(Agent("a", checks=[bool]), critic=not_refused), ["REFUSED", "7"]),
        (Agent("a", output=int), ["REFUSED", "7"]),
        (Agent("a", tools=[shout], must_call="shout"), ["REFUSED", call("shout", text="x"), "7"]),
        (Agent("a", tools=[shout]), ['<tool_call>{"name": "shout", "REFUSED": 1}</tool_call>', "7"]),
        (a, ["<think>REFUSED</think>7"]),
    ],
)
async def test_text_that_may_be_refused_is_never_sent(team, script, stream):
    assert [text for _, text in await streamed(team, ScriptedModel(*script), stream=stream)] == ["7"]


@pytest.mark.parametrize(
    "reply",
    [
        " Hello there.\n\n",
        "Here is my answer: a < b, and [1] is <3",
        "\n    indented()\n",
        "<think>\nIs it </b> so?\n</think>\n\nIt is.",
        "[THINK]Hm.[/THINK]It is.",
        "<b>Bold</b> and ünï.",
        "looking at `code`",
    ],
)
@pytest.mark.parametrize("size", [1, 3, 100])
def test_the_pieces_that_are_shown_add_up_to_the_answer(reply, size):
    answer = StreamedAnswer(["look"])
    pieces = [answer.feed(reply[start : start + size]) for start in range(0, len(reply), size)]
    assert "".join(pieces) + answer.finish() == answer_in(reply, lambda tag: False)


@pytest.mark.parametrize(
    "reply",
    [
        "<|channel|>analysis<|message|>HIDDEN<|end|><|start|>assistant<|channel|>final<|message|>Yes.",
        "Here is my thought process: HIDDEN Here is my response: Yes.",
        "<thought>HIDDEN</thought>Yes.",
        "<think>HIDDEN, and it never ends",
        'I will look. <tool_call>{"name": "HIDDEN"}',
        '{"name": "HIDDEN", "arguments": {}}',
        '[\n {"name": "HIDDEN"}]',
        "look(order='HIDDEN')",
        'I will look.\n```json\n{"name": "HIDDEN"}\n```',
    ],
)
@pytest.mark.parametrize("size", [1, 4, 100])
def test_reasoning_and_written_calls_are_held_back(reply, size):
    answer = StreamedAnswer(["look"])
    pieces = [answer.feed(reply[start : start + size]) for start in range(0, len(reply), size)]
    assert "HIDDEN" not in "".join(pieces) + answer.finish()


def test_a_key_that_the_model_writes_in_pieces_is_not_streamed(serve, server):
    key = "sk-proj-Ab3dEf6hIj9kLm2nOp5qRs8t"
    server.says("First.", in_pieces("The key is ", key[:9], key[9:20], key[20:], ", as asked."))
    response = serve(env={"OPENAI_API_KEY": key}).http.post(COMPLETIONS, json=chat("Hi.", stream=True))
    assert (
        "".join(filter(None, map(text_in, data_of(response.text.splitlines()))))
        == "The key is [key], as asked."
    )


def test_a_runs_events_go_on_when_another_server_takes_it_over(serve, gate):
    first, second = serve(), serve()
    with second.http.stream("GET", f"/runs/{start_run(first, 'duo')}/events") as response:
        events = data_of(response.iter_lines())
        next(event for event in events if event.get("name") == "b")
        first.process.kill()
        gate.set()
        assert list(events)[-1]["output"] == "x!!"
