"""The agent loop: calling tools, asking again after a bad reply, and running out of turns."""

import asyncio

import pytest

from coterie import Agent, Context, OutputError, Pipeline, run, tool
from coterie.testing import ScriptedModel, call, cut
from tests.agent.scripted import Verdict, add, run_scripted
from tests.support.journals import notes
from tests.support.model_server import Say, prompt

pytestmark = pytest.mark.usefixtures("every_api")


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
    result = await run_scripted(Agent("a", on_length="keep"), cut("one two"))
    assert result.output == "one two"
    assert [kind for kind, _ in notes()] == ["cut"]


async def test_a_cut_tool_call_never_runs(server):
    tool_runs = []
    agent = Agent("a", tools=[lambda: tool_runs.append(1)], on_length="keep")
    with pytest.raises(OutputError, match="cut"):
        await run(agent, "Go.", model=server.says(Say(calls=[("lambda", {})], finish="length")).model())
    assert tool_runs == []


async def test_typed_output_tools_and_delegation_work_together(server):
    @tool(team=True)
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
    script = [call("add", a=1, b=number) for number in range(9)]
    script += [call("no_such_tool"), "Done."]
    output, requests = await run_scripted(Agent("a", tools=[add], max_turns=20), *script)
    results = [result for message in requests[-1].messages for result in message.results]
    assert output == "Done."
    assert [result.text for result in results[:9]] == list("123456789")
    assert results[9].error is True
    assert results[9].text == "There is no tool called 'no_such_tool'. The tools are: add."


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
    output, requests = await run_scripted(agent, *script)
    assert output == "7"
    assert "you have not called add" in requests[1].messages[-1].text
    assert "you have not called add" in requests[3].messages[-1].text


async def test_the_last_turn_has_tools_off_and_gives_the_best_answer(server):
    def add_until_tools_are_off(body):
        if "tool_choice" in body:
            return "About 2."
        return Say(calls=[("add", {"a": 1, "b": 1})])

    server.says(add_until_tools_are_off)
    done = await run(Agent("a", tools=[add], max_turns=3), "Go.", model=server.model())
    assert done.output == "About 2."
    assert [body.get("tool_choice") for body in server.requests] == [None, None, "none"]
    assert notes() == [("limit", "Reached max_turns (3), so tools are now off.")]


async def test_a_last_turn_that_fails_carries_the_work_done():
    tool_runs = []
    agent = Agent("a", tools=[lambda: tool_runs.append(1)], max_turns=3)
    with pytest.raises(OutputError, match="called a tool, and none can be called now") as caught:
        await run_scripted(agent, lambda request: call("lambda"))
    assert caught.value.run.usage.calls == 3
    assert len(tool_runs) == 2


@pytest.mark.parametrize("on_model", [False, True])
async def test_calls_run_in_order_whether_the_agent_or_its_model_forbids_parallel_ones(server, on_model):
    finished = []

    async def wait(seconds: float) -> None:
        await asyncio.sleep(seconds)
        finished.append(seconds)

    settings = {"parallel_tool_calls": False}
    server.says(Say(calls=[("wait", {"seconds": 0.05}), ("wait", {"seconds": 0})]), "Done.")
    model = server.model(settings=settings if on_model else {})
    await run(Agent("a", tools=[wait], settings={} if on_model else settings), "Go.", model=model)
    assert finished == [0.05, 0]
