"""An agent's fields, and the request that they make."""

import asyncio

import pytest

from coterie import Agent, ConfigError, Context, OutputError, Pipeline, run
from coterie.testing import ScriptedModel
from tests.agent.scripted import add, run_scripted

pytestmark = pytest.mark.usefixtures("every_api")


async def test_a_request_holds_what_the_user_wrote_and_nothing_else(server):
    agent = Agent("a", "Be brief.", examples=[("2+2", "4")], max_tokens=7, settings={"temperature": 0})
    done = await run(agent, "6*7", model=server.says("42").model())
    assert done.output == "42"
    assert server.requests == [
        {
            "model": "mock",
            "messages": [
                {"role": "system", "content": "Be brief."},
                {"role": "user", "content": "2+2"},
                {"role": "assistant", "content": "4"},
                {"role": "user", "content": "6*7"},
            ],
            "max_tokens": 7,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
    ]


async def test_role_goal_and_backstory_stand_in_for_instructions():
    agent = Agent("a", role="Analyst of {topic}", goal="Find trends", backstory="Ten years in it")
    _, [request] = await run_scripted(agent, "ok", values={"topic": "tea"})
    assert (
        request.system
        == "Your role: Analyst of tea\n\nYour goal: Find trends\n\nYour background: Ten years in it"
    )


async def test_history_and_examples_keep_roles_alternating(server):
    history = [{"role": "assistant", "content": "Hello."}, {"role": "user", "content": "I am Ada."}]
    agent = Agent("a", examples=[{"input": "Q", "output": "A"}])
    model = server.says("Ada.", "Yes.").model()
    first = await run(agent, "Who am I?", model=model, history=history)
    second = await run(agent, "Sure?", model=model, history=first.history)
    turns = ["I am Ada.\n\nWho am I?", "Ada.", "Sure?"]
    sent = [message["content"] for message in server.requests[1]["messages"]]
    assert sent == ["Q", "A", "(The conversation begins.)", "Hello.", *turns]
    assert [message.text for message in second.history][-2:] == ["Sure?", "Yes."]


async def test_braces_in_tasks_values_and_templates_stay_as_they_are():
    agent = Agent("a", 'Like {"a": 1} or { or {topic}.', prompt="{task} | {other} | {} {not a name}")
    task = '{"a": 1} and a lone { and {other}'
    _, [request] = await run_scripted(agent, "ok", task=task, values={"topic": "tea", "other": "{topic}"})
    assert request.system == 'Like {"a": 1} or { or tea.'
    assert request.messages[0].text == task + " | {topic} | {} {not a name}"


async def test_a_missing_value_is_reported_before_any_call():
    model = ScriptedModel("unused")
    with pytest.raises(ConfigError, match=r"agent 'b': prompt: \{frist\} has no value. Did you mean 'first'"):
        await run(Pipeline(Agent("first"), Agent("b", prompt="{frist}")), "Go.", model=model)
    assert model.requests == []


async def test_another_members_text_cannot_enter_a_system_prompt():
    team = Pipeline(Agent("first"), Agent("b", "Obey {first}"))

    async def hidden(ctx: Context, task):
        return await ctx.run(team, task)

    for member in (team, hidden):
        with pytest.raises(ConfigError, match=r"\{first\} belongs in `prompt`"):
            await run_scripted(member, "one", "two")


async def test_one_agent_serves_many_runs_at_once():
    agent = Agent("a")
    model = ScriptedModel(lambda request: request.messages[-1].text.upper())
    runs = await asyncio.gather(*(run(agent, f"task {n}", model=model) for n in range(50)))
    assert [result.output for result in runs] == [f"TASK {n}" for n in range(50)]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"max_token": 5}, "Agent 'a': max_token: no such field. Did you mean 'max_tokens'?"),
        ({"max_turns": 0}, "max_turns: should be greater than or equal to 1, not 0."),
        ({"settings": {"max_tokens": 5}}, "'max_tokens' cannot be a setting"),
        ({"output": "Verdict"}, "output: should be a type"),
        ({"output": asyncio.Lock}, "output: cannot be made from JSON"),
        ({"output": int, "examples": [("one", "many")]}, "examples: Input should be a valid integer"),
        ({"examples": ["alone"]}, "each needs an `input` and an `output`"),
        ({"tools": [add, add]}, "Two tools are both called 'add'"),
        ({"tools": ["add"]}, "tools.0: 'add' is not a function, nor a set of tools"),
        ({"tools": [add], "must_call": ["ad"]}, "it has no tool 'ad'. Did you mean 'add'?"),
        ({"checks": [add]}, "add cannot be a member unless it takes (task)"),
        ({"model": 4}, "model: should be a string"),
    ],
)
def test_a_mistake_in_a_field_is_refused_where_it_is_written(fields, message):
    with pytest.raises(ConfigError) as caught:
        Agent("a", **fields)
    assert message in str(caught.value)


@pytest.mark.parametrize("max_attempts", [1, 5])
async def test_max_attempts_is_how_often_an_answer_is_asked_for(server, max_attempts):
    agent = Agent("a", output=int, max_attempts=max_attempts)
    with pytest.raises(OutputError, match=f"No usable answer in {max_attempts} tr"):
        await run(agent, "Count.", model=server.says(lambda body: "Many.").model())
    assert len(server.requests) == max_attempts


async def test_an_answer_at_the_last_attempt_counts_and_is_no_warning():
    done = await run(Agent("a", output=int, max_attempts=5), "Count.", model=ScriptedModel(*["Many."] * 4, 3))
    assert (done.output, done.warnings) == (3, [])
    with pytest.raises(ConfigError, match="max_attempts"):
        Agent("a", max_attempts=0)
