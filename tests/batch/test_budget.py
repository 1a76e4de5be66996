"""One budget over all the rows of a batch."""

import asyncio
import json
from pathlib import Path

import pytest

from coterie import Agent, Pipeline, batch, load
from coterie.testing import ScriptedModel
from tests.batch.shouting import agent, rows, shouting, write_table
from tests.support.model_server import Say, prompt


@pytest.mark.parametrize("cap", ["13 calls", "3000 tokens", "$0.004"])
async def test_one_budget_holds_over_all_rows_and_over_every_time_that_it_is_run(server, cap):
    server.says(lambda body: Say("word " * 40, delay=0.002))
    team = Pipeline(*(Agent(name, max_tokens=50) for name in "ab"))
    data = rows(*(f"row {number}" for number in range(60)))
    model = server.model(price={"input": 1, "output": 4})
    for _ in range(2):
        done = await batch(team, data, task="text", budget=cap, model=model, concurrency=20)
        tokens = server.input_tokens + server.output_tokens
        cost = (server.input_tokens + 4 * server.output_tokens) / 1e6
        shares = {"13 calls": len(server.requests) / 13, "3000 tokens": tokens / 3000, "$0.004": cost / 0.004}
        assert 0.8 < shares[cap] <= 1
        assert done.usage.calls == len(server.requests)
        assert done.rows[-1].id is None
        assert done.rows[-1].status == "out_of_budget"
        assert "a larger total" in done.needs
    done = await batch(team, data, task="text", budget="1000 calls, 1m tokens, $1", model=model)
    assert {row.status for row in done.rows} == {"done"}
    assert done.needs is None
    assert len(server.requests) <= 120 + 2  # a reply that the cap cut short is bought again


def billing(read, written, delay=0):
    return Say("ok", usage={"prompt_tokens": read, "completion_tokens": written}, delay=delay)


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("unit", ["tokens", "usd"])
@pytest.mark.parametrize(("read", "written"), [(1000, 10), (10, 1000), (1000, 1000)])
async def test_what_one_row_was_billed_past_its_reservation_is_reserved_for_the_rest(
    server, caplog, concurrency, unit, read, written
):
    server.says(lambda body: billing(read, written))
    each = read + written if unit == "tokens" else (read + 4 * written) / 1000
    options = {
        "model": server.model(price={"input": 1000, "output": 4000}),
        "budget": f"{round(20.9 * each, 2 if unit == 'usd' else None)} {unit}",
        "concurrency": concurrency,
    }
    data = rows(*("x" * length for length in range(1, 41)))
    for _ in range(2):  # continuing it must not forget
        caplog.clear()
        done = await batch(Agent("a", max_tokens=300), data, task="text", **options)
        assert len(server.requests) == sum(row.status == "done" for row in done.rows) == 20
        assert sum("billed more than was reserved" in message for message in caplog.messages) == 1


async def test_calls_that_waited_for_room_allow_for_an_excess_that_was_learned_meanwhile(server):
    """Nine fit at first. The first of those is billed in excess, as are all that had to wait."""
    server.says(
        lambda body: billing(20, 80, 0.3) if 1 < len(server.requests) <= 9 else billing(20, 6000, 0.2)
    )
    options = {"model": server.model(), "budget": "20000 tokens", "concurrency": 30}
    await batch(Agent("a", max_tokens=2000), rows(*"x" * 30), task="text", **options)
    assert 16_000 <= server.input_tokens + server.output_tokens <= 20_000


async def test_one_token_past_a_small_output_cap_leaves_a_large_one_free_to_be_lowered(server):
    server.says(lambda body: billing(20, 17 if "Classify" in str(body) else 80))
    team = Pipeline(Agent("classifier", "Classify.", max_tokens=16), agent)
    await batch(team, rows(*"x" * 60), task="text", model=server.model(), budget="5000 tokens")
    assert 4000 <= server.input_tokens + server.output_tokens <= 5000


async def test_one_rows_excess_does_not_count_against_the_other_rows_own_caps(server):
    server.says(lambda body: billing(20, 3000 if prompt(body) == "b" else 80))
    options = {"model": server.model(), "budget": "100000 tokens", "concurrency": 1}
    done = await batch(
        Agent("a", max_tokens=300, budget="2000 tokens"), rows(*"abcd"), task="text", **options
    )
    assert [row.status for row in done.rows] == ["done"] * 4


async def test_a_time_budget_stops_what_is_under_way():
    async def hang(request):
        await asyncio.Future()

    done = await batch(
        agent, rows(*"abc"), task="text", budget="0.3 s", concurrency=2, model=ScriptedModel(hang)
    )
    assert [row.status for row in done.rows] == ["out_of_budget"] * 3
    assert done.needs == "Its 0.3 s are up."
    done = await batch(agent, rows(*"abc"), task="text", budget="1 h", model=shouting())
    assert [row.output for row in done.rows] == [*"ABC"]


PRICED_TEAM = """
model: mock
models: {mock: {name: mock, base_url: "URL", price: {input: 100, output: 100}, max_tokens: 10}}
agents: {a: First., b: Second.}
team: {pipeline: [a, b]}
"""


def test_a_cap_binds_every_way_of_going_on_until_it_is_raised(server, coterie):
    server.says(lambda body: billing(20, 10))
    Path("team.yaml").write_text(PRICED_TEAM.replace("URL", server.url), encoding="utf-8")
    data = write_table("in.csv", *(f"row {number}" for number in range(30)))

    def go_on(*options):
        done = coterie("batch", "team.yaml", data, "--task", "text", "--out", "o.csv", "--json", *options)
        summary = json.loads(done.stdout)
        assert summary["usage"]["calls"] == len(server.requests)
        return summary, done.stderr

    first, _ = go_on("--budget", "$0.05")
    for options in ([], ["--budget", "5 min"]):
        assert "keeps its earlier caps, and so is capped at $0.05" in go_on(*options)[1]
    stopped = next(row["id"] for row in first["rows"] if row["id"] and row["status"] != "done")
    assert coterie("resume", stopped).returncode == 3
    assert coterie("rm", *(row["id"] for row in go_on()[0]["rows"] if row["id"])).returncode == 0
    go_on()
    assert 0.03 < (server.input_tokens + server.output_tokens) * 100 / 1e6 <= 0.05
    assert go_on("--budget", "$1")[0]["statuses"] == {"done": 30}


@pytest.mark.parametrize(("budget", "calls"), [("5 min", 4), ("100 calls", 4), ("3 calls", 3)])
async def test_the_team_files_cap_on_each_row_and_the_batchs_cap_both_hold(server, budget, calls):
    server.says(lambda body: "Fine.")
    Path("team.yaml").write_text(PRICED_TEAM.replace("URL", server.url) + "budget: 1 call", encoding="utf-8")
    for _ in range(2):
        done = await batch(load("team.yaml"), rows(*"abcd"), task="text", budget=budget)
        assert {row.status for row in done.rows} == {"out_of_budget"}
        assert len(server.requests) == calls
