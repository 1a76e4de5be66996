"""Which failed requests are sent again, and after how long."""

import asyncio
import random
import time
from email.utils import formatdate

import pytest

from coterie import Agent, ModelError, run
from coterie._executors import model_call
from coterie._providers import retry
from tests.providers.weather import busy, stormy_runs
from tests.support.journals import recorded
from tests.support.model_server import Raw, delta, events

agent = Agent("a")


@pytest.fixture
def waits(monkeypatch):
    """The delays between attempts, which are not waited for."""
    seen = []

    class Instant:
        Future = asyncio.Future

        async def sleep(seconds):
            seen.append(seconds)

    monkeypatch.setattr(model_call, "asyncio", Instant)
    monkeypatch.setattr(retry, "FIRST_DELAY", 0.5)
    monkeypatch.setattr(retry, "MAX_DELAY", 8)
    return seen


async def test_nearly_every_run_finishes_whole_when_three_requests_in_ten_fail(vendor):
    assert await stormy_runs(vendor, random.Random(1)) >= 198


async def test_delays_grow_with_jitter_and_every_attempt_is_in_the_trace(server, waits):
    with pytest.raises(ModelError, match=r"answered 500: Busy\. Gave up after 8 attempts") as caught:
        await run(agent, "Go.", model=server.says(lambda body: busy(500)).model())
    ceilings = [0.5, 1, 2, 4, 8, 8, 8]
    assert all(ceiling / 2 <= wait <= ceiling for wait, ceiling in zip(waits, ceilings, strict=True))
    assert len(set(waits)) == len(recorded("last", "abandoned")) == 7
    assert caught.value.run.usage.calls == len(server.requests) == 8


@pytest.mark.parametrize(
    ("headers", "least"),
    [({"Retry-After": "30"}, 30), ({"retry-after-ms": "1500", "Retry-After": "9"}, 1.5), (None, 50)],
)
async def test_retry_after_is_obeyed(server, waits, headers, least):
    headers = headers or {"Retry-After": formatdate(time.time() + 60, usegmt=True)}
    await run(agent, "Go.", model=server.says(busy(503, **headers), "ok").model())
    assert least <= waits[0] <= least * 1.5


@pytest.mark.parametrize(
    ("line", "attempts", "message"),
    [
        (
            Raw('{"error": {"type": "insufficient_quota", "message": "Quota"}}', 429),
            1,
            "waiting will not help",
        ),
        (
            Raw('{"error": {"details": {"error_code": "enforced_spend_limit_reached"}}}', 429),
            1,
            "out of credit",
        ),
        (Raw('[{"error": {"message": "Pay up"}}]', 402), 1, "Pay up. The account"),
        (busy(**{"Retry-After": "3600"}), 1, "asks for a wait of 3,600 s"),
        (busy(500, **{"x-should-retry": "false"}), 1, "answered 500"),
        (busy(400, **{"x-should-retry": "true"}), 4, "answered 400"),
        (busy(400), 1, "answered 400"),
        (busy(408), 4, "answered 408"),
        (busy(429), 4, "answered 429"),
        (
            Raw('event: error\ndata: {"type": "error", "error": {"type": "overloaded_error"}}\n\n'),
            4,
            "overloaded",
        ),
        (Raw(events({"error": {"code": 400, "message": "Bad"}})), 1, "reported an error: Bad"),
        (Raw(events(delta(content="Half"))), 4, "ended its stream"),
    ],
)
async def test_only_what_may_pass_is_retried(server, line, attempts, message):
    with pytest.raises(ModelError, match=message):
        await run(agent, "Go.", model=server.says(lambda body: line).model(retries=3))
    assert len(server.requests) == attempts


async def test_retries_stop_at_the_budget(server):
    paused = await run(agent, "Go.", model=server.says(lambda body: busy(500)).model(), budget="3 calls")
    assert (paused.status, len(server.requests)) == ("out_of_budget", 3)
