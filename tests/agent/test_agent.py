import asyncio
import json
import uuid
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from coterie import Agent, ConfigError, Context, OutputError, Pipeline, StepError, TeamError, run
from coterie.testing import ScriptedModel, call, cut
from tests.support.journals import notes
from tests.support.model_server import Say, prompt

pytestmark = pytest.mark.usefixtures("every_api")


class Verdict(BaseModel):
    ship: bool
    title: str = Field(default="", max_length=20)


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def answer(agent, *script, task="Go.", **options):
    model = ScriptedModel(*script)
    return (await run(agent, task, model=model, **options)).output, model.requests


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
    _, [request] = await answer(agent, "ok", values={"topic": "tea"})
    assert (
        request.system
        == "Your role: Analyst of tea\n\nYour goal: Find trends\n\nYour background: Ten years in it"
    )


async def test_history_and_examples_keep_roles_alternating(server):
    history = [{"role": "assistant", "content": "Hello."}, {"role": "user", "content": "I am Ada."}]
    agent, model = Agent("a", examples=[{"input": "Q", "output": "A"}]), server.says("Ada.", "Yes.").model()
    first = await run(agent, "Who am I?", model=model, history=history)
    second = await run(agent, "Sure?", model=model, history=first.history)
    said = ["I am Ada.\n\nWho am I?", "Ada.", "Sure?"]
    sent = [message["content"] for message in server.requests[1]["messages"]]
    assert sent == ["Q", "A", "(The conversation begins.)", "Hello.", *said]
    assert [message.text for message in second.history][-2:] == ["Sure?", "Yes."]


@pytest.mark.parametrize("empty", ["", " \n", "<think>Hmm.</think>", "<think>never closed"])
async def test_an_empty_reply_is_asked_for_again(server, empty):
    done = await run(Agent("a"), "Go.", model=server.says(empty, "42").model())
    assert done.output == "42"
    assert "it is empty" in prompt(server.requests[1])
    assert notes() == [("retry", "Asking again: it is empty.")]


async def test_three_bad_replies_fail_and_keep_the_earlier_work():
    model = ScriptedModel(first="Notes.", second=lambda request: "")
    with pytest.raises(
        OutputError, match=r"^pipeline/second: No usable answer in 3 tries: it is empty"
    ) as caught:
        await run(Pipeline(Agent("first"), Agent("second")), "Go.", model=model)
    assert caught.value.run.outputs == {"pipeline/first": "Notes."}
    assert caught.value.run.usage.calls == 4


async def test_a_cut_reply_fails_and_says_what_to_raise(server):
    with pytest.raises(OutputError, match=r"cut by max_tokens \(2\).*on_length"):
        await run(Agent("a", max_tokens=2), "Go.", model=server.says("one two three").model())
    assert len(server.requests) == 1


async def test_a_cut_reply_can_be_kept_and_is_marked():
    assert (await answer(Agent("a", on_length="keep"), cut("one two")))[0] == "one two"
    assert [kind for kind, _ in notes()] == ["cut"]


async def test_a_cut_tool_call_never_runs(server):
    ran = []
    agent = Agent("a", tools=[lambda: ran.append(1)], on_length="keep")
    with pytest.raises(OutputError, match="cut"):
        await run(agent, "Go.", model=server.says(Say(calls=[("lambda", {})], finish="length")).model())
    assert ran == []


@pytest.mark.parametrize(
    "reply",
    [
        '```json\n{"ship": true}\n```',
        'Here you are: {"ship": true}. Anything else?',
        'Given [1] and {braces}, I say {"ship": true}',
        '{"ship": false} or not?</think>{"ship": true}',
    ],
)
async def test_json_is_dug_out_of_a_reply_and_that_is_noted(reply):
    assert (await answer(Agent("a", output=Verdict), reply))[0] == Verdict(ship=True)
    assert [kind for kind, _ in notes()] == ["fallback"]


@pytest.mark.parametrize("reply", ["<think>A or B?</think> C", '"C"', '{"value": "C"}', "```\nC\n```"])
async def test_a_choice_is_read_without_the_reasoning(reply):
    assert (await answer(Agent("a", output=Literal["A", "B", "C"]), reply))[0] == "C"


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("I would ship it.", "not JSON"),
        ('{"ship": "perhaps"}', "ship: Input should be a valid boolean"),
        ('{"ship": true} or {"ship": false}', "several different answers"),
        ('{"old": {"ship": true}, "ship": fals', "not JSON"),
        ("[" * 100_000, "not JSON"),
    ],
    ids=range(5),
)
async def test_invalid_typed_output_is_asked_for_again_with_the_reason(reply, reason):
    output, requests = await answer(Agent("a", output=Verdict), reply, {"ship": False})
    assert output == Verdict(ship=False)
    assert reason in requests[1].messages[-1].text


@pytest.mark.parametrize(
    ("kind", "reply", "value"),
    [
        (int, {"value": 0}, 0),
        (bool, "false", False),
        (list[Verdict], {"value": [{"ship": True}]}, [Verdict(ship=True)]),
        (dict[str, int], {"value": {"a": 1}}, {"a": 1}),
        (int | None, {"value": None}, None),
    ],
)
async def test_any_type_can_be_an_output_behind_an_object_schema(kind, reply, value):
    output, [request] = await answer(Agent("a", output=kind), reply)
    assert (output, type(output)) == (value, type(value))
    assert request.output["required"] == ["value"]


async def test_the_schema_is_described_where_the_user_puts_it():
    _, [usual] = await answer(Agent("a", output=Verdict), {"ship": True})
    _, [placed] = await answer(Agent("a", output=Verdict, prompt="{task} Form: {schema}"), {"ship": True})
    assert list(json.loads(usual.system.partition("\n")[2])["properties"]) == ["ship", "title"]
    assert (placed.system, placed.messages[0].text) == ("", "Go. Form: " + usual.system.partition("\n")[2])


async def test_typed_examples_are_shown_as_the_json_that_is_wanted():
    _, [request] = await answer(Agent("a", output=Literal["x", "y"], examples=[("one", "x")]), "y")
    assert request.messages[1].text == '{"value":"x"}'


async def test_typed_output_tools_and_delegation_work_together(server):
    async def ask_legal(ctx: Context, question: str) -> str:
        return await ctx.run(Agent("legal"), question)

    async def team(ctx: Context, task):
        return await ctx.run(Agent("judge", output=Verdict, tools=[add]), task, tools=[ask_legal])

    calls = [("add", {"a": 3, "b": 4}), ("ask_legal", {"question": "Legal?"})]
    server.says(Say(calls=calls), "It is.", "Ship it!", '{"ship": true}')
    done = await run(team, "Ship?", model=server.model())
    assert done.output == Verdict(ship=True)
    assert [message["content"] for message in server.requests[2]["messages"][-2:]] == ["7", "It is."]
    assert "response_format" not in server.requests[0]
    assert done.outputs["team/judge/ask_legal/legal"] == "It is."


async def test_an_invented_tool_in_the_tenth_reply_is_answered_with_the_real_ones():
    script = [*[call("add", a=1, b=n) for n in range(9)], call("no_such_tool"), "Done."]
    output, requests = await answer(Agent("a", tools=[add], max_turns=20), *script)
    results = [result for message in requests[-1].messages for result in message.results]
    assert output == "Done."
    assert [result.text for result in results[:9]] == list("123456789")
    assert (results[9].error, results[9].text) == (
        True,
        "There is no tool called 'no_such_tool'. The tools are: add.",
    )


async def test_inventing_tools_for_ever_is_bounded():
    model = ScriptedModel(lambda request: call("ghost"))
    with pytest.raises(OutputError, match=r"max_turns \(4\)"):
        await run(Agent("a", tools=[add], max_turns=4), "Go.", model=model)
    assert len(model.requests) == 4


async def test_an_agent_without_tools_is_told_so_and_asked_again(server):
    done = await run(Agent("a"), "Go.", model=server.says(Say(calls=[("ghost", {})]), "Sorry.").model())
    assert done.output == "Sorry."
    assert server.requests[1]["messages"][-2]["content"] == "Error: You have no tools."


async def test_saying_that_a_tool_was_called_is_not_calling_it():
    agent = Agent("a", tools=[add], must_call=["add"])
    script = ["I called add: 7.", call("add", a="x"), "7, I said.", call("add", a=3, b=4), "7"]
    output, requests = await answer(agent, *script)
    assert output == "7"
    assert "you have not called add" in requests[1].messages[-1].text
    assert "you have not called add" in requests[3].messages[-1].text


async def test_the_last_turn_has_tools_off_and_gives_the_best_answer(server):
    server.says(lambda body: "About 2." if "tool_choice" in body else Say(calls=[("add", {"a": 1, "b": 1})]))
    done = await run(Agent("a", tools=[add], max_turns=3), "Go.", model=server.model())
    assert done.output == "About 2."
    assert [body.get("tool_choice") for body in server.requests] == [None, None, "none"]
    assert notes() == [("limit", "Reached max_turns (3), so tools are now off.")]


async def test_a_last_turn_that_fails_carries_the_work_done():
    ran = []
    agent = Agent("a", tools=[lambda: ran.append(1)], max_turns=3)
    with pytest.raises(OutputError, match="called a tool, and none can be called now") as caught:
        await answer(agent, lambda request: call("lambda"))
    assert (caught.value.run.usage.calls, len(ran)) == (3, 2)


def raises(text):
    if text == "bad":
        raise ValueError("Too bad.")


def asserts(text):
    if text == "bad":
        raise AssertionError("Too bad.")


@pytest.mark.parametrize(
    ("check", "reason"),
    [
        (lambda text: text != "bad", "It did not pass lambda."),
        (lambda text: "Too bad." if text == "bad" else None, "Too bad."),
        (raises, "used: Too bad."),
        (asserts, "used: Too bad."),
    ],
)
async def test_a_failed_check_is_asked_for_again_with_its_reason(check, reason):
    output, requests = await answer(Agent("a", checks=[check]), "bad", "good")
    assert output == "good"
    assert reason in requests[1].messages[-1].text


async def test_a_check_may_be_an_agent():
    verdicts = [{"feedback": "Cite it.", "approved": False}, {"feedback": "", "approved": True}]
    model = ScriptedModel(a=["Claim.", "Claim [1]."], checker=verdicts)
    done = await run(Agent("a", checks=[Agent("checker")]), "Go.", model=model)
    assert done.output == "Claim [1]."
    assert "The draft:\nClaim." in model.requests[1].messages[-1].text
    assert "Cite it." in model.requests[2].messages[-1].text


async def test_a_broken_check_is_an_error_and_not_a_verdict():
    with pytest.raises(StepError, match="ZeroDivisionError"):
        await answer(Agent("a", checks=[lambda text: 1 / 0]), "fine")
    with pytest.raises(TeamError, match="gave 4, which is no verdict"):
        await answer(Agent("a", checks=[len]), "fine")


async def test_braces_in_tasks_values_and_templates_stay_as_they_are():
    agent = Agent("a", 'Like {"a": 1} or { or {topic}.', prompt="{task} | {other} | {} {not a name}")
    task = '{"a": 1} and a lone { and {other}'
    _, [request] = await answer(agent, "ok", task=task, values={"topic": "tea", "other": "{topic}"})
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

    for each in (team, hidden):
        with pytest.raises(ConfigError, match=r"\{first\} belongs in `prompt`"):
            await answer(each, "one", "two")


async def test_one_agent_serves_many_runs_at_once():
    agent, model = Agent("a"), ScriptedModel(lambda request: request.messages[-1].text.upper())
    runs = await asyncio.gather(*(run(agent, f"task {n}", model=model) for n in range(50)))
    assert [each.output for each in runs] == [f"TASK {n}" for n in range(50)]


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


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("A or B?</think>\nC", "C"),
        ("<think>a</think><think>b</think> C", "C"),
        ("\n    a = 1\n    b = 2\n", "    a = 1\n    b = 2"),
        (" One.\nTwo.", "One.\nTwo."),
        ("Write <think> and </think>\naround it.", "Write <think> and </think>\naround it."),
    ],
)
async def test_text_loses_its_reasoning_and_keeps_its_shape(reply, text):
    assert (await answer(Agent("a"), reply))[0] == text


async def test_a_citation_is_not_taken_for_a_list():
    assert (await answer(Agent("a", output=list[int]), "Not in source [1].", "```json\n[7]\n```"))[0] == [7]


async def test_an_output_with_a_fresh_default_replays_as_it_was():
    class Ticket(BaseModel):
        title: str
        id: uuid.UUID = Field(default_factory=uuid.uuid4)

    agent = Agent("a", output=Ticket)
    first, _ = await answer(agent, {"title": "x"}, id="r")
    assert (await answer(agent, id="r"))[0] == first


async def test_a_check_may_raise_its_own_kind_of_value_error():
    class Rude(ValueError): ...

    def polite(text):
        if text == "bad":
            raise Rude("Too rude.")

    assert (await answer(Agent("a", checks=[polite]), "bad", "good"))[0] == "good"
