"""`ToolContext`: deps, shared state and carried values, for a tool that is a recorded step."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import pytest

from coterie import Agent, ConfigError, Context, Pipeline, StepError, ToolContext, replay, run, tool
from coterie.testing import ScriptedModel, call
from tests.support.journals import recorded

if TYPE_CHECKING:
    from sqlite3 import Connection


@dataclass
class Bank:
    paid: list = field(default_factory=list)


def results_in(model):
    return [result.text for message in model.requests[-1].messages for result in message.results]


def with_state(agent):
    async def team(ctx: Context, task):
        ctx.state["rate"] = task
        await ctx.run(agent, "Go.")
        return dict(ctx.state)

    return team


async def test_approving_3_and_then_8_pays_3_and_8_and_reading_the_run_pays_nothing():
    @tool(approval=True)
    async def pay(call: ToolContext[Bank], dollars: int) -> str:
        call.deps.paid.append(dollars)
        return "Paid."

    bank = Bank()
    model = ScriptedModel(call("pay", dollars=3), call("pay", dollars=8), "Done.")
    go = partial(run, Agent("clerk", tools=[pay]), "Pay.", id="r", model=model)
    result = await go(deps=bank)
    for _ in range(2):
        result = await go(deps=bank, answers={result.questions[0].id: True})
    assert (await go()).output == result.output == "Done."
    assert bank.paid == [3, 8]
    assert list(model.requests[0].tools[0].parameters["properties"]) == ["dollars"]


def first(call: ToolContext[str], a: int, b: int = 2):
    return [call.deps, a, b]


def between(a: int, call: ToolContext[str], /, b: int = 2):
    return [call.deps, a, b]


async def by_name(a: int, b: int = 2, *, call: ToolContext[str]):
    return [call.deps, a, b]


def optional(a: int, b: int = 2, call: ToolContext[str] | None = None):
    return [call.deps, a, b]


def unresolved(call: "ToolContext[Connection]", a: int, b: int = 2):
    return [call.deps, a, b]


def after_fixed(b: int, call: ToolContext[str], a: int):
    return [call.deps, a, b]


class Service:
    def method(self, call: ToolContext[str], a: int, b: int = 2):
        return [call.deps, a, b]


@pytest.mark.parametrize(
    "function",
    [
        first,
        between,
        by_name,
        optional,
        unresolved,
        partial(after_fixed, 2),
        partial(first, b=2),
        Service().method,
    ],
)
async def test_the_parameter_may_stand_anywhere_in_a_tool_a_step_or_a_member(function):
    async def team(ctx: Context, task):
        return await ctx.step(function, 1)

    model = ScriptedModel(call("f", a=1), "Done.")
    await run(Agent("a", tools=[tool(function, name="f")]), "Go.", model=model, deps="db")
    assert results_in(model) == ['["db",1,2]']
    assert (await run(team, "Go.", deps="db")).output == ["db", 1, 2]
    assert (await run(function, 1, deps="db")).output == ["db", 1, 2]


@pytest.mark.parametrize("team", [Agent("a", tools=[first]), Pipeline(Agent("a"), unresolved)])
async def test_missing_deps_are_refused_before_anything_is_called_or_stored(team):
    model = ScriptedModel("Never.")
    with pytest.raises(ConfigError, match=r"needs deps, and this run has none\. Pass deps=") as raised:
        await run(team, "Go.", model=model)
    assert raised.value.run is None
    assert model.requests == []


async def test_an_agent_that_team_code_hides_is_not_called_or_resumed_without_deps():
    async def team(ctx: Context, task):
        return await ctx.run(Agent("a", tools=[tool(first, approval=True)]), task)

    model = ScriptedModel(call("first", a=1), "Done.")
    go = partial(run, team, "Go.", id="r", model=model)
    with pytest.raises(ConfigError, match="first needs deps"):
        await go()
    assert model.requests == []
    answers = {(await go(deps="db")).questions[0].id: True}
    before = recorded("r")
    with pytest.raises(ConfigError, match="first needs deps"):
        await go(answers=answers)
    assert recorded("r") == before
    assert (await go(answers=answers, deps="db")).output == "Done."


async def test_a_tool_that_names_no_type_of_deps_needs_none():
    def bare(call: ToolContext, task):
        return call.deps

    def maybe(call: ToolContext[Bank | None], task):
        return call.deps

    assert (await run(Pipeline(bare, maybe, keep_task=False), "Go.")).output is None


async def test_writes_reach_team_code_and_are_replayed_without_the_tool():
    calls = []

    def convert(call: ToolContext, dollars: int):
        calls.append(dollars)
        call.state["euros"] = dollars * call.state["rate"]
        return dict(call.state)

    team = with_state(Agent("a", tools=[convert]))
    model = ScriptedModel(call("convert", dollars=5), "Done.")
    result = await run(team, 2, model=model)
    assert result.output == (await run(team, 2, id=result.id, model=model)).output == {"rate": 2, "euros": 10}
    assert results_in(model) == ['{"rate":2,"euros":10}']
    assert calls == [5]


async def test_calls_in_one_reply_lose_none_of_each_others_writes_whichever_ends_first():
    has_written = asyncio.Event()
    has_ended = asyncio.Event()

    async def add(call: ToolContext, item: str):
        if item == "second":
            await has_written.wait()
        call.state["cart"] = [*call.state.get("cart", []), item]
        if item == "first":
            has_written.set()
            await has_ended.wait()
            await asyncio.sleep(0.05)
        has_ended.set()

    team = with_state(Agent("a", tools=[add]))
    model = ScriptedModel([call("add", item="first"), call("add", item="second")], "Done.")
    result = await run(team, 1, model=model)
    assert result.output["cart"] == ["first", "second"]
    assert (await run(team, 1, id=result.id, model=model)).output == result.output
    rerun = await run(team, 1, reuse=result.id, model=model)
    assert (rerun.output, len(rerun.reused)) == (result.output, 4)


async def test_a_write_over_what_team_code_wrote_meanwhile_is_a_warning():
    has_read = asyncio.Event()
    has_been_overtaken = asyncio.Event()

    async def add(call: ToolContext):
        call.state.update("n", lambda n: n + 1, default=0)
        has_read.set()
        await has_been_overtaken.wait()

    async def signal():
        has_been_overtaken.set()

    async def team(ctx: Context, task):
        adding = asyncio.create_task(ctx.step(add))
        await ctx.step(has_read.wait)
        ctx.state.update("n", lambda n: n + 1, default=0)
        await ctx.step(signal)
        await adding

    [warning] = (await run(team, "Go.")).warnings
    assert warning.text == "add read 'n' and wrote it back, over what team code wrote meanwhile."


async def test_a_write_after_a_time_out_hides_nothing_from_later_tools():
    may_write = threading.Event()
    has_written = threading.Event()

    @tool(timeout=0.01)
    def slow(call: ToolContext):
        may_write.wait(30)
        call.state["n"] = 2
        has_written.set()

    def read(call: ToolContext):
        may_write.set()
        has_written.wait(30)
        return call.state["n"]

    async def team(ctx: Context, task):
        with suppress(StepError):
            await ctx.step(slow)
        ctx.state["n"] = 99
        return await ctx.step(read)

    assert (await run(team, "Go.")).output == 99


def test_a_context_anywhere_but_first_gets_the_same_advice():
    async def second(order: str, ctx: Context | None = None):
        return order

    with pytest.raises(ConfigError, match="call: ToolContext"):
        Agent("a", tools=[second])


async def test_updates_from_many_threads_all_count():
    together = threading.Barrier(20)

    def count(call: ToolContext, number: int):
        together.wait(30)
        call.state.update("count", lambda count: count + 1, default=0)

    model = ScriptedModel([call("count", number=number) for number in range(20)], "Done.")
    assert (await run(with_state(Agent("a", tools=[count])), 1, model=model)).output["count"] == 20


async def test_a_write_is_merged_as_team_code_has_asked():
    def note(call: ToolContext, fact: str):
        call.state["facts"] = [fact]
        return call.state["facts"]

    async def team(ctx: Context, task):
        ctx.state.merge("facts", lambda old, new: old + new)
        ctx.state["facts"] = ["a"]
        return await ctx.step(note, "b"), ctx.state["facts"]

    assert (await run(team, "Go.")).output == (["a", "b"], ["a", "b"])


async def test_a_rerun_reuses_a_result_only_if_what_it_read_is_unchanged():
    def convert(call: ToolContext, dollars: int):
        call.state["euros"] = dollars * call.state["rate"]

    async def team(ctx: Context, task):
        ctx.state["rate"], ctx.state["unread"] = task
        await ctx.step(convert, 5)
        return ctx.state["euros"]

    await run(team, [2, "a"], id="first")
    same = await run(team, [2, "b"], reuse="first")
    other = await run(team, [3, "a"], reuse="first")
    assert (same.output, same.reused) == (10, ["team/convert#1"])
    assert (other.output, other.reused) == (15, [])


async def test_a_rerun_asks_before_a_tool_acts_again_on_other_state():
    def pay(call: ToolContext[Bank]):
        call.deps.paid.append(call.state["rate"])

    bank = Bank()
    team = with_state(Agent("a", tools=[pay]))
    await run(team, 2, id="first", model=ScriptedModel(call("pay"), "Done."), deps=bank)
    rerun = await run(team, 3, reuse="first", model=ScriptedModel(), deps=bank)
    assert "the state's rate has changed. Run it again?" in rerun.questions[0].text
    assert bank.paid == [2]


async def test_always_rerun_calls_a_step_again_in_a_rerun_and_never_in_a_resume():
    @tool(always_rerun=True)
    def balance(call: ToolContext[int], task):
        return call.deps

    await run(balance, "Go.", id="first", deps=1)
    assert (await run(balance, "Go.", reuse="first", deps=2)).output == 2
    assert (await run(balance, "Go.", id="first", deps=3)).output == 1
    assert (await replay(balance, "first")).output == 1


async def test_a_tool_carries_a_value_from_any_of_its_calls_to_later_turns():
    def visit(call: ToolContext, page: str):
        call.carry(page)
        return call.carried

    agent = Agent("a", tools=[visit])
    await run(
        agent, "1", chat="c", model=ScriptedModel(call("visit", page="x"), call("visit", page="y"), "Ok.")
    )
    await run(agent, "2", chat="c", model=ScriptedModel("Ok."))
    model = ScriptedModel(call("visit", page="z"), "Ok.")
    await run(agent, "3", chat="c", model=model)
    assert results_in(model) == ["y"]


async def test_a_mistake_in_a_tools_code_is_a_warning_and_not_for_the_model_alone():
    def keep(call: ToolContext):
        call.state["socket"] = object()

    @tool(team=True)
    async def fetch(ctx: Context):
        await asyncio.to_thread(print)

    model = ScriptedModel([call("keep"), call("fetch")], "Done.")
    result = await run(Agent("a", tools=[keep, fetch]), "Go.", model=model)
    texts = " ".join(warning.text for warning in result.warnings)
    assert "cannot be recorded as JSON" in texts
    assert "Team code cannot use sockets" in texts


def test_a_tool_can_be_called_by_its_own_test():
    context = ToolContext("db")
    assert first(context, 1) == ["db", 1, 2]
    context.state["key"] = 1
    assert dict(context.state) == {"key": 1}


async def test_a_run_that_a_tool_began_and_that_has_paused_is_not_passed_off_as_the_tools_result():
    async def research(call: ToolContext[str]):
        inner = Pipeline(Agent("a"), Agent("b"))
        return (await run(inner, "Go.", id="inner", model=ScriptedModel("Found."), budget=call.deps)).output

    go = partial(
        run, Agent("lead", tools=[research]), "Go.", id="r", model=ScriptedModel(call("research"), "Done.")
    )
    with pytest.raises(StepError, match="out of budget"):
        await go(deps="1 call")
    assert (await go(deps="2 calls")).output == "Done."
