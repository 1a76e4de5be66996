"""A named account caps all the runs that name it, in each of its periods and in every process."""

import asyncio
import subprocess
import sys
import time
from datetime import UTC, datetime
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Runner, Unfinished, batch
from coterie._store import open_store
from coterie._store.accounts import Accounts
from coterie.testing import ScriptedModel
from tests.budget.samples import PRICE, a, bill, chain, hang, until
from tests.budget.spender import spender
from tests.support.model_server import Say

SPENDER = [sys.executable, str(Path(__file__).with_name("spender.py"))]


@pytest.fixture
def model():
    return ScriptedModel(lambda request: "ok")


@pytest.fixture
async def runner(model):
    async with Runner(model=model) as runner:
        yield runner


@pytest.fixture
def set_clock(monkeypatch):
    """A function that sets the wall clock to a time in UTC, from which it runs on."""
    real_time = time.time

    def set_to(text):
        ahead = datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp() - real_time()
        monkeypatch.setattr(time, "time", lambda: real_time() + ahead)

    return set_to


async def test_runs_share_an_account_and_a_pause_says_when_its_period_ends(runner, model, set_clock):
    set_clock("2031-03-04 12:00")
    await runner.set_budget("acme", "3 calls", per="day")
    await runner.run(chain(2), "Go.", account="acme")
    paused = await runner.run(chain(2), "Go.", account="acme", budget="100 calls")

    assert (paused.status, len(model.requests)) == ("out_of_budget", 3)
    assert paused.needs.startswith("Account 'acme' has no room: 3 of 3 calls a day used")
    assert paused.needs.endswith("The day ends at 2031-03-05 00:00 UTC.")
    with pytest.raises(Unfinished, match=r"once the account has room.*set_budget\('acme'") as caught:
        _ = paused.output
    assert "budget=" not in str(caught.value)
    assert (await runner.run(chain(2), "Go.")).status == "done"


@pytest.mark.parametrize(
    ("per", "still", "next_period"),
    [("day", "2031-12-01 23:59", "2031-12-02 00:00"), ("month", "2031-12-31 23:59", "2032-01-01 00:00")],
)
async def test_a_new_period_restores_the_money(runner, model, set_clock, per, still, next_period):
    set_clock("2031-12-01 00:00")
    await runner.set_budget("acme", "2 calls", per=per)
    paused = await runner.run(chain(3), "Go.", account="acme")
    set_clock(still)
    assert next_period in (await runner.resume(chain(3), paused.id)).needs

    set_clock(next_period)
    assert (await runner.spent("acme")).calls == 0
    assert (await runner.resume(chain(3), paused.id)).status == "done"
    assert ((await runner.spent("acme")).calls, len(model.requests)) == (1, 3)


async def test_changing_the_period_or_deleting_runs_gives_nothing_back(runner, set_clock):
    set_clock("2031-02-28 12:00")
    await runner.set_budget("acme", "9 calls", per="day")
    for day in ("02-28", "03-01", "03-02"):
        set_clock(f"2031-{day} 12:00")
        await runner.delete((await runner.run(a, "Go.", account="acme")).id)
    for per, calls in (("month", 2), ("day", 1), (None, 3), ("month", 2)):
        await runner.set_budget("acme", "9 calls", per=per)
        assert (await runner.spent("acme")).calls == calls


async def test_a_cap_of_one_kind_leaves_the_others(runner):
    await runner.set_budget("acme", "1 call", per=None)
    await runner.set_budget("acme", "$5", per=None)
    paused = await runner.run(chain(2), "Go.", account="acme")
    assert "1 of 1 call used" in paused.needs
    assert paused.needs.endswith("Its caps are for all time.")


async def test_a_call_in_flight_at_midnight_takes_room_in_the_new_day_too(server, set_clock):
    may_answer = []

    async def answer_when_allowed(body):
        await until(lambda: may_answer)
        return "ok"

    set_clock("2031-03-04 23:58")
    async with Runner(model=server.says(answer_when_allowed).model()) as runner:
        await runner.set_budget("acme", "2 calls", per="day")
        runs = [asyncio.create_task(runner.run(a, "Go.", account="acme"))]
        await until(lambda: server.requests)
        set_clock("2031-03-05 00:00")
        runs += [asyncio.create_task(runner.run(a, "Go.", account="acme")) for _ in range(2)]
        await until(lambda: len(server.requests) == 2)
        may_answer.append(True)
        statuses = sorted(run.status for run in await asyncio.gather(*runs))
        assert statuses == ["done", "done", "out_of_budget"]
        assert (await runner.spent("acme")).calls == len(server.requests) == 2


async def test_a_call_lost_in_a_crash_is_charged_to_its_own_day_only(server, runner, later):
    server.says(hang)
    await runner.set_budget("acme", "3 calls", per="day")
    with subprocess.Popen([*SPENDER, server.url, "p"]) as process:
        try:
            await until(lambda: len(server.requests) == 3)
        finally:
            process.kill()
    assert (await runner.run(a, "Go.", account="acme")).status == "out_of_budget"

    later(days=1)
    server.says(lambda body: "ok")
    await runner.delete("p-0")
    assert (await runner.spent("acme")).calls == 0
    resumed = await runner.resume(spender, "p-1", model=server.model(price=PRICE))
    assert (resumed.usage.calls, len(server.requests)) == (1 + 3, 3 + 3)
    await runner.set_budget("acme", "3 calls", per=None)
    assert (await runner.spent("acme")).calls == 6


async def test_a_cap_that_another_process_lowers_stops_the_very_next_call(runner):
    async def lower_the_cap_at_the_third(request):
        if len(model.requests) == 3:
            await runner.set_budget("acme", "3 calls", per="day")
        return "ok"

    model = ScriptedModel(lower_the_cap_at_the_third)
    await runner.set_budget("acme", "1000 calls", per="day")
    async with Runner(model=model) as other:
        paused = await other.run(chain(5), "Go.", account="acme")
    assert (paused.status, paused.usage.calls, len(model.requests)) == ("out_of_budget", 3, 3)
    assert (await runner.spent("acme")).calls == 3


async def test_room_that_another_process_has_taken_meanwhile_is_not_used(runner, model):
    async def let_the_other_spend(request):
        await runner.run(chain(30), "Go.", account="acme")
        return "ok"

    slow_model = ScriptedModel(let_the_other_spend)
    await runner.set_budget("acme", "31 calls", per="day")
    async with Runner(model=slow_model) as other:
        paused = await other.run(chain(2), "Go.", account="acme")
    assert (paused.status, len(slow_model.requests), len(model.requests)) == ("out_of_budget", 1, 30)


async def test_far_from_its_caps_an_account_is_asked_for_room_only_once(runner, monkeypatch):
    grants = []
    is_current = Accounts.is_current
    monkeypatch.setattr(Accounts, "is_current", lambda *given: grants.append(1) or is_current(*given))
    await runner.set_budget("acme", "1000 calls", per="day")
    await runner.run(chain(10), "Go.", account="acme")
    assert (len(grants), (await runner.spent("acme")).calls) == (1, 10)


@pytest.mark.parametrize(("in_batch", "in_account"), [(5, 50), (50, 5)])
async def test_a_batch_and_an_account_of_one_name_each_keep_their_cap(runner, model, in_batch, in_account):
    await runner.set_budget("same", f"{in_account} calls", per="day")
    await runner.run(a, "Go.", account="same")
    rows = [{"n": str(number)} for number in range(20)]
    options = {"task": "n", "id": "same", "account": "same", "model": model, "concurrency": 8}
    done = await batch(chain(2), rows, budget=f"{in_batch} calls", **options)

    assert done.usage.calls == min(in_batch, in_account - 1)
    assert (await runner.spent("same")).calls == len(model.requests) == done.usage.calls + 1
    assert ("batch" in done.needs) == ("larger total" in done.needs) == (in_batch < in_account)


async def test_an_unpriced_model_under_a_cap_in_dollars_is_refused_before_any_call(runner, server):
    server.says(lambda body: "ok")
    await runner.set_budget("acme", "$1", per="day")
    team = Agent("a", model=server.model(price=PRICE), tools=[Agent("b", "Help.", model=server.model())])
    with pytest.raises(ConfigError, match="price"):
        await runner.run(team, "Go.", account="acme")
    assert (server.requests, await runner.list_runs()) == ([], [])


async def test_a_period_whose_cost_is_unknown_cannot_be_capped_in_dollars(runner, server, later):
    await runner.set_budget("acme", "9 calls", per="day")
    await runner.run(Agent("a", model=server.says("ok").model()), "Go.", account="acme")
    assert (await runner.spent("acme")).cost is None
    with pytest.raises(ConfigError, match="this day is not known"):
        await runner.set_budget("acme", "$1", per="day")

    later(days=1)
    await runner.set_budget("acme", "$1", per="day")
    with pytest.raises(ConfigError, match="so far is not known"):
        await runner.set_budget("acme", "9 calls", per=None)
    assert (await runner.spent("acme")).calls == 0


@pytest.mark.parametrize(
    ("name", "budget", "per", "cause"),
    [
        ("acme", "$1, 5 min", "day", "not time"),
        ("acme", "lots", "day", "not a budget"),
        ("acme", None, "day", "needs a budget"),
        ("acme", "$1", "week", "'day', 'month', or None"),
        ("", "$1", "day", "name"),
        ("a\nb", "$1", "day", "name"),
    ],
)
async def test_a_budget_that_makes_no_sense_makes_no_account(runner, name, budget, per, cause):
    with pytest.raises(ConfigError, match=cause):
        await runner.set_budget(name, budget, per=per)
    with pytest.raises(ConfigError, match=r"no account 'acme'.*coterie account acme --budget"):
        await runner.spent("acme")


async def test_a_run_with_an_unknown_account_is_not_stored(runner, model):
    with pytest.raises(ConfigError, match="no account 'nobody'"):
        await runner.run(a, "Go.", account="nobody")
    async with open_store(None) as store:
        assert (model.requests, await store.list_runs()) == ([], [])


async def test_four_processes_use_nearly_all_of_an_account_and_never_more_though_killed(server, runner):
    may_answer = []

    async def answer(body):
        await until(lambda: may_answer)
        return Say("word " * 40, delay=0.02)

    def start():
        return [subprocess.Popen([*SPENDER, server.url, f"p{number}"]) for number in range(4)]

    async def finish(processes, *, is_fatal):
        # Each process has all its calls in flight before any is answered, so that the four do overlap.
        in_flight = len(server.requests) + 12
        try:
            await until(lambda: len(server.requests) >= in_flight)
            may_answer.append(True)
            if is_fatal:
                for number, process in enumerate(processes[:3], start=1):
                    await until(lambda number=number: len(server.requests) >= in_flight + 12 * number)
                    process.kill()
            await until(lambda: all(process.poll() is not None for process in processes))
        finally:
            may_answer.clear()
            for process in processes:
                process.kill()
        return [process.wait() for process in processes]

    await runner.set_budget("acme", "$0.02", per=None)
    # The first call to a server that the store has not seen goes alone, so it is made here.
    known = Agent("a", model=server.says("ok", answer).model(price=PRICE), max_tokens=50)
    await runner.run(known, "Go.", account="acme")

    assert (await finish(start(), is_fatal=True))[3] == 0
    assert bill(server) <= (await runner.spent("acme")).cost <= 0.02

    billed = bill(server)
    await runner.set_budget("acme", "$0.04", per=None)
    assert await finish(start(), is_fatal=False) == [0] * 4
    assert bill(server) <= (await runner.spent("acme")).cost <= 0.04
    assert bill(server) - billed >= 0.9 * 0.02
