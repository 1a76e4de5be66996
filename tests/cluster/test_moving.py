"""A backup moves a store between SQLite and PostgreSQL, whatever its runs are doing."""

import asyncio
from pathlib import Path

import pytest

from coterie import Agent, Context, Memory, Pipeline, Runner, run
from coterie._store.postgres_connection import Connection
from tests.operations.samples import PADDING, keeper, parrot, refund, refunds, tables_of
from tests.support.model_server import prompt

pytestmark = pytest.mark.cluster

RUNS = 50


async def test_a_backup_of_50_live_runs_goes_to_postgres_and_back_and_they_ask_before_paying(
    server, postgres
):
    go_on = Path("go on")

    async def answer(body):
        while "second" in prompt(body) and not go_on.exists():
            await asyncio.sleep(0.01)
        return prompt(body).split()[-1]

    async def desk(ctx: Context, order: str) -> str:
        agents = Pipeline(Agent("a"), Agent("b", prompt="second {input}"))
        return await ctx.run(refund, await ctx.run(agents, order))

    orders = [f"o{number}" for number in range(RUNS)]
    model = server.says(answer).model()
    async with Runner("live.db", model=model) as live:
        await live.run(keeper, "The gate is red. \0" + PADDING, owner="ada", chat="c")
        runs = asyncio.gather(*(live.run(desk, order, id=order) for order in orders))
        while len(server.requests) < RUNS + 5 or len(await live.list_runs(status="running")) < RUNS:
            await asyncio.sleep(0.001)
        assert await live.backup("first") == RUNS + 1
        go_on.touch()
        assert {each.status for each in await runs} == {"done"}

    async with Runner(postgres.url) as moved:
        await moved.restore("first")
        await moved.backup("second")
    async with Runner("back.db") as back:
        await back.restore("second")
    async with Runner("direct.db") as direct:
        await direct.restore("first")
    assert tables_of("back.db") == tables_of(postgres.url) == tables_of("direct.db")

    for store in (postgres.url, "back.db"):
        async with Runner(store, model=model) as runner:
            assert len(await runner.list_runs(status="crashed")) == RUNS
            for order in orders:
                [question] = (await runner.resume(desk, order)).questions
                done = await runner.resume(desk, order, answers={question.id: f"done: Refunded {order}."})
                assert done.output == f"Refunded {order}."
            assert (await runner.run(keeper, "Which gate?", owner="ada", chat="c")).id.endswith(".2")
            assert len(await Memory(store, scope="owner:ada").recall("gates")) == 2
    assert sorted(refunds()) == sorted(orders)


async def test_a_commit_that_is_sent_again_is_in_the_ledger_once(postgres, monkeypatch):
    attempt = Connection.attempt

    def append_twice(connection, work):
        result = attempt(connection, work)
        if getattr(work, "func", work).__name__ == "append":
            connection.is_trying_again = True
            return work()
        return result

    monkeypatch.setattr(Connection, "attempt", append_twice)
    await run(parrot, "Hello.", store=postgres.url)
    async with Runner(postgres.url) as runner:
        assert [row["calls"] for row in await runner.usage()] == [1]
