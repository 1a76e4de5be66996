"""A batch's cap and spending are in the store, and bind every way of going on."""

import asyncio
import subprocess
import sys
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, batch
from coterie._operations.removal import remove_runs
from coterie._runtime import Engine
from coterie._store import open_store
from tests.budget.samples import hang, until
from tests.store.test_format_1_reruns import restore

TEAM_FILE = """
models:
  mock: {{api: openai-chat, name: mock, base_url: "{url}", price: {{input: 0, output: 4}}}}
model: mock
agents:
  a: {{instructions: Answer., max_tokens: 1000}}
  b: {{instructions: Answer again., max_tokens: 1000}}
team: {{pipeline: [a, b]}}
"""
ROWS = [{"n": f"row {number}"} for number in range(10)]
BATCH = ("batch", "team.yaml", "rows.csv", "--task", "n", "--out", "out.csv", "--id", "b")


@pytest.fixture
def files(server):
    """A team and its rows. Each call costs $0.004."""
    server.says(lambda body: " ".join(["word"] * 1000))
    Path("team.yaml").write_text(TEAM_FILE.format(url=server.url), encoding="utf-8")
    Path("rows.csv").write_text("n\n" + "".join(f"{row['n']}\n" for row in ROWS), encoding="utf-8")


async def runs(status=""):
    async with open_store(None) as store:
        return [summary.id for summary in await store.list_runs(status=status)]


async def remove_all_runs():
    async with open_store(None) as store:
        await remove_runs(store, await runs())


@pytest.mark.usefixtures("files")
async def test_resuming_or_rerunning_a_row_is_under_its_batchs_cap(server, coterie):
    coterie(*BATCH, "--budget", "3 calls", "--concurrency", 1)
    [paused] = await runs("out_of_budget")
    [done] = await runs("done")

    resumed = coterie("resume", paused, "--budget", "100 calls")
    assert "repeat the command of batch b with --budget '6 calls'" in resumed.stderr
    assert "The cap is on its whole batch" in coterie("rerun", done, "--from", "b").stderr
    coterie(*BATCH)
    assert len(server.requests) == 3

    coterie(*BATCH, "--budget", "6 calls")
    assert len(server.requests) == 6


@pytest.mark.parametrize("first_budget", ["3 calls", None])
async def test_removing_runs_gives_nothing_back(server, first_budget):
    options = {"task": "n", "model": server.says(lambda body: "ok").model(), "id": "b"}
    await batch(Agent("a"), ROWS[:3], budget=first_budget, **options)
    await remove_all_runs()
    done = await batch(Agent("a"), ROWS, budget="5 calls", **options)
    assert done.usage.calls == len(server.requests) == 5


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("removed", [False, True])
async def test_a_cap_that_is_set_after_a_kill_counts_what_was_in_flight(server, coterie, removed):
    answer = server.script[0]
    server.says(hang)
    with subprocess.Popen([sys.executable, "-m", "coterie", *BATCH, "--concurrency", "4"]) as process:
        try:
            await until(lambda: len(server.requests) == 4)
        finally:
            process.kill()
    if removed:
        await remove_all_runs()
    server.says(answer)
    coterie(*BATCH, "--budget", "$0.025")
    assert 0.02 <= (4 * 1000 + server.output_tokens) * 4 / 1e6 <= 0.025


async def test_a_row_that_is_rerun_while_its_batch_runs_elsewhere_shares_the_cap(server, files, coterie):
    coterie(*BATCH, "--budget", "2 calls", "--concurrency", 1)
    [done] = await runs("done")
    rerun_has_begun = []

    async def answer_after_the_rerun_has_begun(body):
        await until(lambda: rerun_has_begun)
        return "ok"

    server.says(answer_after_the_rerun_has_begun)
    command = [sys.executable, "-m", "coterie"]
    with subprocess.Popen([*command, *BATCH, "--budget", "5 calls", "--concurrency", "3"]):
        await until(lambda: len(server.requests) == 5)
        with subprocess.Popen([*command, "rerun", done, "--from", "b"]):
            async with asyncio.timeout(60):
                while f"{done}.v2" not in await runs():
                    await asyncio.sleep(0.05)
            rerun_has_begun.append(True)
    assert len(server.requests) == 5


async def test_a_batch_that_is_refused_stores_no_cap(server):
    options = {"task": "n", "model": server.says(lambda body: "ok").model(), "id": "b"}
    with pytest.raises(ConfigError, match="needs the price"):
        await batch(Agent("a"), ROWS, budget="$1", **options)
    assert (await batch(Agent("a"), ROWS, **options)).needs is None


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("way", ["run", "resume", "rerun", "batch", "chat"])
async def test_one_kind_of_cap_does_not_lift_another(server, coterie, way):
    with Path("team.yaml").open("a", encoding="utf-8") as file:
        file.write("budget: $0.005\n")
    Path("rows.csv").write_text("n\nGo.\n", encoding="utf-8")
    if way in ("resume", "rerun"):
        coterie("run", "team.yaml", "Go.", "--id", "r", "--budget", "0 calls")
    arguments = {"run": ("run", "team.yaml", "Go."), "batch": BATCH, "chat": ("chat", "team.yaml")}
    coterie(*arguments.get(way, (way, "r")), "--budget", "5 min, 9 calls", input="Go.\n")
    assert 0.004 <= server.output_tokens * 4 / 1e6 <= 0.005


async def test_a_batch_of_format_1_keeps_its_cap_and_its_spending(request):
    async with Engine(restore(request, "more")) as engine:
        short = await engine.open_account("short", None)
        whole = await engine.open_account("whole", None)
    assert (str(short.budget), short.spent.calls, short.spent.tokens) == ("7 calls", 7, 299)
    assert whole.spent.calls == 12
