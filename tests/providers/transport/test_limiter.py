"""How many requests go to one server at once, and how fast."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from coterie import Agent, run, run_sync
from coterie._providers.transport import limiter
from tests.providers.weather import ANSWER, Narrow, crowd
from tests.support.journals import recorded


@pytest.mark.parametrize("headers", [{}, {"retry-after-ms": "20"}])
async def test_100_agents_get_through_a_server_that_takes_four(server, headers):
    narrow = Narrow(server, **headers)
    assert (await run(crowd, 100, model=server.model())).output == [ANSWER] * 100
    assert 0 < narrow.refused < 200


def test_one_cap_on_concurrency_holds_across_runs_and_threads(server):
    narrow = Narrow(server, room=99)
    model = server.model(concurrency=3)
    with ThreadPoolExecutor(3) as pool:
        assert len(list(pool.map(lambda _: run_sync(crowd, 8, model=model), range(3)))) == 3
    assert narrow.most == 3


async def test_requests_a_minute_are_spaced_out(server):
    await run(
        crowd, 4, model=server.says(lambda body: "ok").model(requests_per_minute=1200), budget="9 calls"
    )
    starts = [event.at for event in recorded("last", "reserved")]
    assert all(later - earlier >= 0.03 for earlier, later in pairwise(starts))


async def test_a_429_closes_the_endpoint_to_everyone_for_its_wait_and_the_limit_recovers(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(limiter, "time", type("Clock", (), {"monotonic": lambda: now[0]}))
    gate = limiter.RateLimiter()
    turns = []

    async def admitted():
        """Return how many turns can be held at once."""
        tasks = [asyncio.create_task(gate._acquire_slot()) for _ in range(20)]
        await asyncio.sleep(0)
        count = sum(task.done() for task in tasks)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        for _ in range(count):
            gate._release_slot()
        return count

    async with gate.slot(), gate.slot(), gate.slot():
        gate.record_throttling(5)
    assert gate._try_to_start() == 5
    turns.append(await admitted())
    for seconds, successes in ((6, 8), (6, 4), (60, 0)):
        now[0] += seconds
        for _ in range(successes):
            gate.record_success()
        turns.append(await admitted())
    assert turns == [2, 3, 7, 20]


async def test_the_lowest_cap_holds_while_its_model_is_in_use_and_no_longer(server):
    async def both(ctx, task):
        members = [Agent("a", model=server.model(concurrency=cap)) for cap in (1, 8)]
        await asyncio.gather(*(ctx.map(member, range(4)) for member in members))

    narrow = Narrow(server, room=99)
    await run(both, "Go.")
    assert narrow.most == 1
    await run(crowd, 8, model=server.model())
    assert narrow.most > 1


@pytest.mark.parametrize(("concurrency", "most"), [(None, 2), (5, 5)])
async def test_requests_at_once_have_a_bound_that_a_model_can_raise(server, monkeypatch, concurrency, most):
    monkeypatch.setattr(limiter, "DEFAULT_CONCURRENCY", 2)
    narrow = Narrow(server, room=99)
    await run(crowd, 20, model=server.model(concurrency=concurrency))
    assert narrow.most == most
