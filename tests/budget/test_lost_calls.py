"""A call that gives no reply is charged its worst case to the run, and is an outage to its member."""

import asyncio
import subprocess
import sys
from contextlib import closing
from sqlite3 import connect

import pytest

from coterie import Agent, BudgetExceeded, ModelError, Parallel, run
from coterie._runtime import Drain, Engine, HostOptions, RunRequest, StopReason
from coterie._types.run import record_of
from coterie.testing import ScriptedModel
from tests.budget.samples import PRICE, a, hang, until
from tests.support.journals import recorded
from tests.support.model_server import Raw, Say

OUTPUT_ONLY = {"input": 0, "output": 4}
TEN = Parallel(*(Agent(f"a{number}", max_tokens=1000) for number in range(10)))
RUN_TEN = """
import sys
from coterie import Model, run_sync
from tests.budget.test_lost_calls import OUTPUT_ONLY, TEN
model = Model(api="openai-chat", name="mock", base_url=sys.argv[1], price=OUTPUT_ONLY)
run_sync(TEN, "Go.", model=model, id="r", store="s.db", budget=sys.argv[2] or None)
"""


async def kill_with_ten_in_flight(server, request, budget=""):
    server.says(hang)
    program = f"import sys; sys.path.append({str(request.config.rootpath)!r})\n{RUN_TEN}"
    with subprocess.Popen([sys.executable, "-c", program, server.url, budget]) as process:
        try:
            await until(lambda: len(server.requests) == 10)
        finally:
            process.kill()
    server.says(lambda body: "word " * 999)


async def resume_under_five_cents(server):
    done = await run(TEN, "Go.", id="r", store="s.db", budget="$0.05")
    billed = (10 * 1000 + server.output_tokens) * 4 / 1e6
    assert done.status == "out_of_budget"
    assert done.usage.cost == pytest.approx(billed)
    assert 0.04 < billed <= 0.05


@pytest.mark.parametrize("budget", ["", "100 calls"])
async def test_a_cap_that_is_set_after_a_kill_counts_the_calls_that_were_in_flight(server, request, budget):
    await kill_with_ten_in_flight(server, request, budget)
    await resume_under_five_cents(server)


async def test_a_crashed_run_of_format_1_is_charged_for_the_calls_that_it_never_recorded(server, request):
    await kill_with_ten_in_flight(server, request)
    with closing(connect("s.db")) as database, database:
        database.execute("DELETE FROM events WHERE position > 0")
        database.execute("UPDATE events SET data = json_remove(data, '$.defaults'), checksum = NULL")
    await resume_under_five_cents(server)


async def test_a_cut_stream_is_charged_its_worst_case_under_no_cap(server):
    model = server.says(Say("half", ended=False), "ok").model(price=OUTPUT_ONLY)
    done = await run(Agent("a", max_tokens=1000), "Go.", model=model)
    assert done.usage.cost == pytest.approx(1001 * 4 / 1e6)


async def interrupt(server, team, model):
    requests = len(server.requests)
    running = asyncio.create_task(run(team, "Go.", model=model, id="r"))
    await until(lambda: len(server.requests) > requests)
    running.cancel()
    await asyncio.wait([running])


async def test_an_interrupted_call_counts_against_the_run_and_not_against_its_member(server):
    model = server.says(hang, "ok").model(price=PRICE)
    team = Agent("a", budget="$0.015")
    await interrupt(server, team, model)
    assert (await run(team, "Go.", id="r", budget="$0.015")).status == "out_of_budget"
    done = await run(team, "Go.", id="r", budget="$1")
    assert done.output == "ok"
    assert done.usage.cost > 0.0149
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("budget", "failure"), [("$0.015", Say("half", ended=False)), ("1 call", Raw("Down.", 503, {}))]
)
async def test_a_members_budget_that_failed_requests_used_up_is_an_outage(server, budget, failure):
    model = server.says(failure, "ok").model(price=PRICE)
    team = Agent("a", budget=budget)
    with pytest.raises(ModelError, match="Resuming the run gives that share back") as caught:
        await run(team, "Go.", model=model, id="r")
    assert record_of(caught.value.run).failed_by_accident
    assert len(server.requests) == 1
    assert (await run(team, "Go.", id="r")).output == "ok"


async def test_a_resume_does_not_give_back_what_a_member_spent_on_a_reply_that_was_too_long(server):
    model = server.says(lambda body: "word " * 5000).model(price=PRICE)
    for _ in range(2):
        with pytest.raises(BudgetExceeded):
            await run(Agent("a", budget="$0.002"), "Go.", model=model, id="r")
    assert len(server.requests) == 1


async def test_a_member_gets_the_time_of_an_interrupted_call_again(server, monkeypatch):
    model = server.says(hang, Say("ok", delay=0.05)).model()
    team = Agent("a", budget="1 h")
    running = asyncio.create_task(run(team, "Go.", model=model, id="r"))
    await until(lambda: server.requests)
    reserved_at = next(event.at for event in recorded("r") if event.type == "reserved")
    with monkeypatch.context() as patch:
        patch.setattr("coterie._journal.clock.Clock.__call__", lambda self: reserved_at + 3600)
        running.cancel()
        await asyncio.wait([running])
    monkeypatch.setattr("time.time", lambda: reserved_at + 3601)
    assert (await run(team, "Go.", id="r")).output == "ok"


async def test_a_scripted_failure_is_a_rejected_request():
    with pytest.raises(ModelError) as caught:
        await run(a, "Go.", model=ScriptedModel(ModelError("Down.")), budget="5000 tokens")
    failed = caught.value.run
    assert (failed.usage.calls, failed.usage.tokens, failed.warnings) == (1, 0, [])


@pytest.mark.parametrize("waits_for", ["room", "a slot", "a retry"])
async def test_a_polite_stop_sends_no_call_that_was_waiting(server, waits_for):
    draining = Drain(StopReason.CANCELLED)

    async def answer_once_draining(body):
        await until(draining.is_set)
        return "ok"

    server.says(answer_once_draining)
    if waits_for == "a retry":
        server.says(Raw("Later.", 503, {"Retry-After": "100"}), answer_once_draining)
    model = server.model(concurrency=1 if waits_for == "a slot" else None)
    budget = "1500 tokens" if waits_for == "room" else None
    sent = 2 if waits_for == "a retry" else 1
    team = Parallel(Agent("a", max_tokens=1000), Agent("b", max_tokens=1000))
    async with Engine() as engine, asyncio.timeout(60):
        request = RunRequest(team, "Go.", model=model, budget=budget)
        running = asyncio.create_task(engine.run(request, HostOptions(draining=draining)))
        await until(lambda: len(server.requests) == sent)
        draining.set()
        stopped = await running
    assert stopped.status == "cancelled"
    assert len(stopped.outputs) == 1
    assert stopped.usage.calls == len(server.requests) == sent
    assert not stopped.usage.estimated
