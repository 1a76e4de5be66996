import asyncio
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from itertools import pairwise

import pytest

from coterie import Agent, ConfigError, ModelError, ModelRefused, load, run, run_sync
from coterie._providers import retry
from coterie._providers.transport import limiter
from coterie._runtime import calls
from tests.providers.weather import ANSWER, Narrow, busy, crowd, stormy_runs
from tests.support.journals import notes, recorded
from tests.support.model_server import Raw, Server, delta, events

agent = Agent("a")


@pytest.fixture
def waits(monkeypatch):
    """The delays between attempts, which are not waited for."""
    seen = []

    class Instant:
        Future = asyncio.Future

        async def sleep(seconds):
            seen.append(seconds)

    monkeypatch.setattr(calls, "asyncio", Instant)
    monkeypatch.setattr(retry, "FIRST_DELAY", 0.5)
    monkeypatch.setattr(retry, "MAX_DELAY", 8)
    return seen


async def test_nearly_every_run_finishes_whole_when_three_requests_in_ten_fail(vendor):
    assert await stormy_runs(vendor, random.Random(1)) >= 198


@pytest.mark.parametrize("headers", [{}, {"retry-after-ms": "20"}])
async def test_100_agents_get_through_a_server_that_takes_four(server, headers):
    narrow = Narrow(server, **headers)
    assert (await run(crowd, 100, model=server.model())).output == [ANSWER] * 100
    assert 0 < narrow.refused < 200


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


@pytest.mark.parametrize("keepalive", ["", ": still here\n\n", 'data: {"type": "ping"}\n\n'])
async def test_a_server_that_says_nothing_times_out(server, keepalive):
    server.says(lambda body: Raw([keepalive, lambda: asyncio.sleep(0.01)] * 60_000))
    with pytest.raises(ModelError, match=r"sent nothing of a reply for 0\.05 s\. Gave up after 3"):
        await run(agent, "Go.", model=server.model(idle_timeout=0.05))


@pytest.mark.parametrize(
    "piece", [events(delta(content="x" * 9000), done=False), "x" * 9000, "{" * 9000], ids=range(3)
)
async def test_an_endless_response_is_cut_off(server, piece):
    with pytest.raises(ModelError, match=r"openai-chat:mock at .* sent over 1 MiB without ending"):
        await run(Agent("a", max_tokens=10), "Go.", model=server.says(Raw([piece] * 10**6)).model())


def test_one_cap_on_concurrency_holds_across_runs_and_threads(server):
    narrow, model = Narrow(server, room=99), server.model(concurrency=3)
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
    gate, turns = limiter.RateLimiter(), []

    async def admitted():
        """How many turns can be held at once."""
        tasks = [asyncio.create_task(gate._acquire_slot()) for _ in range(20)]
        await asyncio.sleep(0)
        count = sum(task.done() for task in tasks)
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        for _ in range(count):
            gate._release_slot()
        return count

    async with gate.turn(), gate.turn(), gate.turn():
        gate.record_throttling(5)
    assert gate._try_to_start() == 5
    turns.append(await admitted())
    for passed, successes in ((6, 8), (6, 4), (60, 0)):
        now[0] += passed
        for _ in range(successes):
            gate.record_success()
        turns.append(await admitted())
    assert turns == [2, 3, 7, 20]


async def test_a_fallback_takes_over_with_its_own_settings_and_price(server):
    with Server() as other:
        spare = other.says("From the spare.").model(name="spare", price={"input": 0, "output": 1e6})
        model = server.says(lambda body: busy(500)).model(fallback=spare, settings={"seed": 1})
        done = await run(agent, "Go.", model=model, id="r")
        assert (done.output, done.usage.calls, done.usage.cost) == ("From the spare.", 4, 3)
        assert "seed" not in other.requests[0]
        assert notes() == [("warning", "openai-chat:mock failed, so openai-chat:spare is used in its place.")]
        assert (await run(agent, "Go.", id="r")).output == done.output
        with pytest.raises(ModelRefused):
            server.says(Raw(events(delta("stop", refusal="No."))))
            await run(agent, "Go.", model=model)


async def test_a_fallback_is_checked_before_any_call(server, tmp_path):
    priced = {"price": {"input": 1, "output": 1}}
    for fallback, message in (
        ("anthropic:x", "ANTHROPIC_API_KEY is not set"),
        (server.model(name="u"), "needs the price"),
    ):
        with pytest.raises(ConfigError, match=message):
            await run(
                agent,
                "Go.",
                model=server.model(fallback=fallback, **priced),
                budget="$1" * (fallback != "anthropic:x") or None,
            )
    models = {"a": {"name": "a", "fallback": "b"}, "b": {"name": "b", "fallback": "a"}}
    (tmp_path / "t.yaml").write_text(json.dumps({"models": models, "agents": {"x": "Hi"}}), encoding="utf-8")
    with pytest.raises(ConfigError, match=r"t\.yaml:1: these fallbacks are circular.*a > b > a"):
        load("t.yaml")
    assert server.requests == []


async def test_a_model_that_is_turned_away_does_not_hold_up_its_fallback_at_the_same_address(server):
    server.says(lambda body: busy(**{"Retry-After": "100"}) if body["model"] == "mock" else "Cheap.")
    model = server.model(retries=0, fallback=server.model(name="cheap"))
    assert (await run(agent, "Go.", model=model)).output == "Cheap."


async def test_the_lowest_cap_holds_while_its_model_is_in_use_and_no_longer(server):
    async def both(ctx, task):
        members = [Agent("a", model=server.model(concurrency=cap)) for cap in (1, 8)]
        await asyncio.gather(*(ctx.map(member, range(4)) for member in members))

    narrow = Narrow(server, room=99)
    await run(both, "Go.")
    assert narrow.most == 1
    await run(crowd, 8, model=server.model())
    assert narrow.most > 1


@pytest.mark.parametrize(("given", "most"), [(None, 2), (5, 5)])
async def test_requests_at_once_have_a_bound_that_a_model_can_raise(server, monkeypatch, given, most):
    monkeypatch.setattr(limiter, "DEFAULT_CONCURRENCY", 2)
    narrow = Narrow(server, room=99)
    await run(crowd, 20, model=server.model(concurrency=given))
    assert narrow.most == most
