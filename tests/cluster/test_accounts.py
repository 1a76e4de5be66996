"""A named account that three workers share."""

import asyncio
from pathlib import Path

import pytest

from coterie import Runner, load
from coterie.testing import ScriptedModel
from tests.budget.samples import bill, chain, until
from tests.support.model_server import Say

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

TEAM = """
models:
  mock: {{api: openai-chat, name: mock, base_url: "{url}", price: {{input: 1, output: 4}}}}
model: mock
agents:
  a: {{prompt: Go., max_tokens: 50}}
team: {{pipeline: [{members}]}}
"""


async def test_three_workers_share_an_account_through_a_kill(server, postgres, temporal, workers, team_name):
    server.says(lambda body: Say("word " * 40, delay=0.05))
    file = Path(f"{team_name}.yaml")
    file.write_text(TEAM.format(url=server.url, members=", ".join(["a"] * 40)), encoding="utf-8")
    team = load(file)
    processes = workers.start(str(file), "--concurrency", "2", count=3)

    async with Runner(store=postgres.url, temporal=temporal.address) as runner:

        async def spend_all(cap):
            await runner.set_budget("acme", f"${cap}", per=None)
            runs = await asyncio.gather(*[runner.run(team, "Go.", account="acme") for _ in range(6)])
            assert all(run.needs.startswith("Account 'acme'") for run in runs if run.status != "done")
            assert bill(server) <= (await runner.spent("acme")).cost <= cap

        await spend_all(0.02)
        assert bill(server) >= 0.9 * 0.02

        calls = len(server.requests)
        spending = asyncio.create_task(spend_all(0.04))
        await until(lambda: len(server.requests) >= calls + 40)
        processes[0].kill()
        await spending
    assert postgres.sql("SELECT count(*) > 0 FROM coterie.events WHERE type = 'run_resumed'") == [(True,)]


async def test_two_processes_that_commit_to_many_accounts_never_deadlock(postgres):
    names = [f"customer {number}" for number in range(6)]
    deadlocks = "SELECT deadlocks FROM pg_stat_database WHERE datname = current_database()"
    before = postgres.sql(deadlocks)
    model = ScriptedModel(lambda request: "ok")
    # Each runner needs a connection of its own, which it gets from a URL of its own.
    async with (
        Runner(postgres.url, model=model) as first,
        Runner(f"{postgres.url}&application_name=second", model=model) as second,
    ):
        for name in names:
            await first.set_budget(name, "1000 calls", per=None)
        runs = [first.run(chain(8), "Go.", account=name) for name in names]
        runs += [second.run(chain(8), "Go.", account=name) for name in reversed(names)]
        await asyncio.gather(*runs)
        assert [(await first.spent(name)).calls for name in names] == [16] * 6
    assert postgres.sql(deadlocks) == before
