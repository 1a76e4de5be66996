"""A tool's price is reserved before each call, and charged under every cap in dollars."""

import io
import subprocess
import sys
from pathlib import Path

import pytest

from coterie import Agent, BudgetExceeded, Context, Runner, Usage, batch, compare, run, tool
from coterie._trace.entries import list_entries
from coterie._trace.formatting import make_console
from coterie._trace.tree import print_tree
from coterie._types.run import record_of
from coterie.testing import ScriptedModel, call

CRASHING = """
import os, sys
from coterie import run_sync, tool

@tool(price=0.25, idempotent=True)
def search(query: str) -> str:
    if sys.argv[1] == "crash":
        os._exit(9)
    return "found"

async def team(ctx, task):
    return await ctx.step(search, task)

run = run_sync(team, "Go.", id="r", account="acme", budget="$9")
print(run.status, run.usage.cost, run.usage.calls)
"""

searches = []


@pytest.fixture(autouse=True)
def _no_searches_yet():
    searches.clear()


@tool(price=0.25)
async def search(query: str) -> str:
    searches.append(query)
    if query == "fail":
        raise RuntimeError("The service is down.")
    return f"found {query}"


async def three_searches(ctx: Context, task: str) -> list[str]:
    return [await ctx.step(search, f"{task} {number}") for number in range(3)]


async def test_a_price_is_charged_under_the_tools_name_and_counts_no_call_or_token():
    model = ScriptedModel(a=[[call("search", query="sky"), call("search", query="fail")], "Done."])
    done = await run(Agent("a", tools=[search]), "Go.", model=model, budget="$0.50, 2 calls")
    assert (done.output, done.usage.calls, done.warnings) == ("Done.", 2, [])
    assert done.usage_by_agent["search"] == Usage(cost=0.5)


async def test_caps_on_calls_and_tokens_do_not_stop_a_tool():
    assert (await run(three_searches, "Go.", budget="0 calls, 1 token")).usage == Usage(cost=0.75)


async def test_a_run_pauses_before_a_call_that_it_cannot_pay_for_and_goes_on_unasked():
    paused = await run(three_searches, "Go.", id="r", budget="$0.60")
    assert (paused.status, paused.usage.cost, len(searches)) == ("out_of_budget", 0.5, 2)
    assert "$0.50 of $0.60 used, and the next call needs up to $0.25" in paused.needs
    done = await run(three_searches, "Go.", id="r", budget="$0.75")
    assert (done.status, done.usage.cost, len(searches)) == ("done", 0.75, 3)


async def test_calls_at_once_keep_to_an_accounts_cap():
    model = ScriptedModel(a=[[call("search", query=str(number)) for number in range(8)], "Done."])
    async with Runner(model=model) as runner:
        await runner.set_budget("acme", "$1", per="day")
        paused = await runner.run(Agent("a", tools=[search]), "Go.", account="acme")
        assert paused.needs.startswith("Account 'acme' has no room: $1.00 of $1.00 a day used")
        assert ((await runner.spent("acme")).cost, len(searches)) == (1, 4)


async def test_a_batch_counts_prices_in_its_cap_and_its_total():
    done = await batch(three_searches, [{"n": "x"}, {"n": "y"}], task="n", budget="$1")
    assert (done.usage, len(searches)) == (Usage(cost=1.0), 4)
    assert "$1.00 of the batch's $1.00 used" in done.needs


async def test_a_members_budget_refuses_the_call():
    async def thrifty(ctx: Context, task: str) -> str:
        try:
            await ctx.run(three_searches, task, budget="$0.30")
        except BudgetExceeded as error:
            return str(error)
        return "It was not stopped."

    done = await run(thrifty, "Go.")
    assert "$0.25 of $0.30 used" in done.output
    assert (done.usage.cost, len(searches)) == (0.25, 1)


async def test_a_tool_can_wait_for_a_run_on_the_same_account():
    @tool(price=0.25)
    async def delegate(task: str) -> str:
        return (await run(three_searches, task, account="acme")).status

    async def team(ctx: Context, task: str) -> str:
        return await ctx.step(delegate, task)

    async with Runner() as runner:
        await runner.set_budget("acme", "$0.50", per="day")
        assert (await runner.run(team, "Go.", account="acme")).output == "out_of_budget"
        assert ((await runner.spent("acme")).cost, len(searches)) == (0.5, 1)


async def test_a_rerun_that_reuses_the_results_pays_nothing():
    first = await run(three_searches, "Go.")
    again = await run(three_searches, "Go.", reuse=first.id, budget="$0.01")
    assert (again.output, again.usage.cost, len(searches)) == (first.output, 0, 3)


async def test_an_approved_call_that_pauses_for_money_is_not_asked_about_again():
    agent = Agent("a", tools=[tool(search, approval=True)])
    options = {"id": "r", "model": ScriptedModel(a=[call("search", query="sky"), "Done."])}
    waiting = await run(agent, "Go.", budget="$0.10", **options)
    assert waiting.usage.cost == 0
    paused = await run(agent, "Go.", answers={waiting.questions[0].id: True}, **options)
    assert (paused.status, paused.questions, searches) == ("out_of_budget", [], [])
    done = await run(agent, "Go.", budget="$1", **options)
    assert (done.output, done.usage.cost, searches) == ("Done.", 0.25, ["sky"])


async def test_a_call_that_a_person_refuses_costs_nothing():
    agent = Agent("a", tools=[tool(search, approval=True)])
    options = {"id": "r", "model": ScriptedModel(a=[call("search", query="sky"), "Done."])}
    waiting = await run(agent, "Go.", **options)
    done = await run(agent, "Go.", answers={waiting.questions[0].id: False}, **options)
    assert (done.status, done.usage.cost) == ("done", 0)


async def test_a_call_that_a_crash_cuts_off_is_charged():
    Path("crashing.py").write_text(CRASHING, encoding="utf-8")
    async with Runner() as runner:
        await runner.set_budget("acme", "$9", per=None)
        assert subprocess.run([sys.executable, "crashing.py", "crash"]).returncode == 9
        assert await runner.spent("acme") == Usage(cost=0.25)
        resumed = subprocess.run([sys.executable, "crashing.py", "go"], capture_output=True, text=True)
        assert resumed.stdout == "done 0.5 0\n", resumed.stderr
        assert await runner.spent("acme") == Usage(cost=0.5)


async def test_traces_show_each_price_on_its_step():
    events = record_of(await run(three_searches, "Go.")).events
    assert [entry.stats.endswith(", $0.2500") for entry in list_entries(events)] == [True] * 3
    tree = io.StringIO()
    print_tree(make_console(tree), events, "done")
    assert tree.getvalue().count("$0.2500") == 3
    assert "$0.7500" in tree.getvalue()


async def test_a_comparison_counts_a_price_for_each_arm_that_uses_the_result_and_pays_once():
    def answer(request):
        return "1" if request.messages[-1].results else call("search", query="sky")

    teams = {name: Agent(name, f"Be {name}.", tools=[search]) for name in ("brief", "careful")}
    options = {"task": "q", "expect": "a", "score": "exact", "baselines": False}
    result = await compare(teams, [{"q": "One?", "a": "1"}], model=ScriptedModel(answer), **options)
    assert [arm.cost for arm in result.arms] == [0.25, 0.25]
    assert (result.usage.cost, searches) == (0.25, ["sky"])
