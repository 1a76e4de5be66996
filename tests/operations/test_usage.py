"""`usage` equals the bill, whatever becomes of the runs."""

import json
import signal
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Context, Memory, ModelError, Pipeline, Runner, batch, tool
from tests.budget.test_embeddings import embedder  # noqa: F401
from tests.operations.samples import format_of, parrot, rows_of, sql
from tests.store.test_format_1 import store  # noqa: F401
from tests.support.journals import until
from tests.support.model_server import Raw, Say, prompt

PRICE = {"input": 3.0, "output": 15.0, "cached": 0.5}
AMOUNTS = ("calls", "input_tokens", "output_tokens", "cost")


def amounts(rows):
    return [sum(row[name] or 0 for row in rows) for name in AMOUNTS]


async def test_usage_equals_the_bill_before_and_after_removing_and_erasing(server, embedder, runner):  # noqa: F811
    def answer(body):
        if "Refuse" in prompt(body):
            return Raw('{"error": {"message": "No."}}', status=400)
        return f"About {prompt(body)}"

    model = server.says(answer).model(price=PRICE)
    memory = Memory(embeddings=embedder.model(price={"input": 1.0, "output": 0.0}))
    team = Pipeline(Agent("a", memory=memory), Agent("b"), name="desk")
    await runner.set_budget("acme", "$5")
    first = await runner.run(team, "Rivers.", model=model, owner="ada", account="acme", tags={"plan": "pro"})
    changed = Pipeline(Agent("a", memory=memory), Agent("b", "Be brief."), name="desk")
    await runner.run(changed, "Rivers.", model=model, reuse=first.id)
    await batch(Agent("row"), rows_of("One.", "Two.", "Three."), task="text", model=model, owner="bob")
    with pytest.raises(ModelError):
        await runner.run(Pipeline(Agent("a"), Agent("b", prompt="Refuse {input}")), "Lakes.", model=model)
    await memory.remember("This is embedded outside any run.")

    calls = len(server.requests) + len(embedder.requests)
    cost = (server.input_tokens * 3 + server.output_tokens * 15 + embedder.input_tokens) / 1e6
    bill = pytest.approx([calls, server.input_tokens + embedder.input_tokens, server.output_tokens, cost])
    everything = ["day", "model", "team", "agent", "owner", "account", "tag:plan"]

    async def check():
        for by in ([], "model", everything, *everything):
            rows = await runner.usage(by=by)
            assert amounts(rows) == bill
            assert not any(row["estimated"] for row in rows)

    await check()
    by_owner = {row["owner"]: amounts([row]) for row in await runner.usage(by="owner")}
    assert await runner.erase(owner="bob")
    await check()
    assert len(await runner.rm(older_than="0s", status="all")) == 3
    await check()
    by_owner["(erased)"] = by_owner.pop("bob")
    assert {row["owner"]: amounts([row]) for row in await runner.usage(by="owner")} == by_owner
    assert amounts(await runner.usage(account="acme")) == pytest.approx(by_owner["ada"])
    assert amounts(await runner.usage(owner="ada", by="agent")) == pytest.approx(by_owner["ada"])


async def test_it_shows_what_reuse_and_the_cache_saved(server, runner):
    cached = {"prompt_tokens": 1000, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 800}}
    model = server.says(lambda body: Say("Hi.", usage=cached)).model(price=PRICE)
    first = await runner.run(Agent("a"), "Hello.", model=model)
    await runner.run(Agent("a"), "Hello.", model=model, reuse=first.id)
    [row] = await runner.usage()
    assert (row["calls"], row["cached_tokens"], row["reused_calls"]) == (1, 800, 1)
    assert row["cost"] == row["saved_by_reuse"] == (200 * 3 + 800 * 0.5 + 10 * 15) / 1e6
    assert row["saved_by_cache"] == 800 * 2.5 / 1e6


async def test_estimates_and_unpriced_calls_are_marked(server, runner, coterie):
    server.says("Told.", Say("Untold.", usage=False), "Free.")
    for name, price in (("told", PRICE), ("untold", PRICE), ("unpriced", None)):
        await runner.run(Agent(name), "Hello.", model=server.model(price=price))
    rows = {row["agent"]: row for row in await runner.usage(by="agent")}
    assert [name for name in rows if rows[name]["estimated"]] == ["untold"]
    assert rows["untold"]["estimated_cost"] == rows["untold"]["cost"] > 0
    assert (rows["unpriced"]["cost"], rows["unpriced"]["unpriced_calls"]) == (None, 1)

    shown = coterie("usage", "--by", "Agent")
    lines = {line.split()[0]: line for line in shown.stdout.splitlines()}
    assert "~" not in lines["told"]
    assert "~$" in lines["untold"]
    assert "unknown" in lines["unpriced"]
    assert lines["total"].rstrip().endswith("+")
    assert "for 1 call whose usage never arrived" in shown.stderr
    assert "+ leaves out 1 call with no known price" in shown.stderr
    assert json.loads(coterie("usage", "--by", "agent", "--json").stdout) == list(rows.values())


async def test_a_tools_price_is_counted_under_its_name(runner):
    @tool(price=0.25)
    def search(query: str) -> str:
        return query

    async def team(ctx: Context, task: str) -> str:
        return await ctx.run(search, task)

    await runner.run(team, "x")
    [row] = await runner.usage(by="agent,model")
    assert (row["agent"], row["model"], row["calls"], row["cost"]) == ("search", None, 0, 0.25)


@pytest.mark.parametrize("then", ["rm", "cancel"])
async def test_a_call_that_a_crash_lost_is_counted_once_as_an_estimate(server, then, pytestconfig):
    server.says(Say("Late.", delay=60))
    program = f"""from coterie import *
model = Model(name="mock", api="openai-chat", base_url={server.url!r}, price=dict(input=3, output=15))
run_sync(Agent("a"), "Hello.", model=model, id="r", owner="ada")"""
    with subprocess.Popen([sys.executable, "-c", program]) as process:
        until(lambda: server.requests)
        process.send_signal(signal.SIGKILL)
    async with Runner() as runner:
        while not await runner.list_runs(status="crashed"):
            pass
        [before] = await runner.usage(by="owner,agent")
        assert (before["owner"], before["calls"], before["estimated_calls"]) == ("ada", 1, 1)
        await (runner.delete("r") if then == "rm" else runner.cancel("r"))
        assert await runner.usage(by="owner,agent") == [before]


async def test_days_are_whole_and_in_utc(runner, later):
    first = datetime.now(UTC).date()
    for _ in range(3):
        await runner.run(parrot, "Hello.")
        later(days=10)
    days = [str(first + timedelta(days=number)) for number in (0, 10, 20)]

    async def days_of(**options):
        return [row["day"] for row in await runner.usage(by="day", **options)]

    assert await days_of() == days
    assert await days_of(since="20d") == await days_of(since=timedelta(days=20)) == days[1:]
    assert await days_of(since=days[1], until=date.fromisoformat(days[1])) == days[1:2]
    assert await days_of(until=" 2 Weeks ") == days[:2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "modle"}, "Did you mean 'model'"),
        ({"by": "tag:"}, "cannot be grouped by 'tag:'"),
        ({"by": [1]}, "by is a list of names"),
        ({"since": "30"}, "since is an age such as 30d"),
        ({"since": "3m"}, "not '3m'"),
        ({"since": "-3d"}, "not '-3d'"),
        ({"until": "9" * 30 + "d"}, "until is an age"),
        ({"since": "1d", "until": "5d"}, "which is after until"),
        ({"owner": ""}, "owner is text"),
    ],
)
async def test_a_mistake_is_named(runner, options, message):
    with pytest.raises(ConfigError, match=message):
        await runner.usage(**options)


async def test_the_runs_of_format_1_are_counted_before_and_after_the_migration(store):  # noqa: F811
    async with Runner(store) as runner:
        runs = [await runner.get(each.id) for each in await runner.list_runs(limit=1000)]
        before = await runner.usage(by="day,team,agent,model")
        assert format_of(store) == 1
        await runner.run(str.upper, "x")
        assert sorted(await runner.usage(by="day,team,agent,model"), key=repr) == sorted(before, key=repr)
        [(calls, tokens)] = sql("SELECT sum(calls), sum(output_tokens) FROM ledger", store=store)
    assert calls == sum(run.usage.calls for run in runs) > 0
    assert tokens == sum(run.usage.output_tokens for run in runs)


@pytest.mark.sqlite
def test_a_missing_store_is_not_made(coterie):
    assert "No calls are recorded" in coterie("usage", "--since", "30d").stderr
    assert not Path(".coterie").exists()


async def test_a_label_stays_text_in_a_terminal(runner, coterie):
    await runner.run(parrot, "Hello.", tags={"note": "[bold]x[/bold]"})
    assert "[bold]x[/bold]" in coterie("usage", "--by", "tag:note").stdout
