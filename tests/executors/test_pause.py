"""`stop_reason`: reading why a run stopped from what its store holds."""

import asyncio

import pytest

from coterie import Agent, Budget, Context, Human, ModelError, run
from coterie._runtime import Engine, HostOptions, RunRequest, StopReason, stop_reason
from coterie._types.record import RunRecord
from coterie.testing import ScriptedModel
from tests.support.journals import recorded

agent = Agent("a")


def stored_reason():
    """Return why the run "r" stopped, going by its journal alone."""
    return stop_reason(RunRecord(recorded("r")).ended)


async def start_a_call_that_never_ends():
    """Start the run "r", and return its task once its model has been asked."""
    asked = asyncio.Event()

    async def never_reply(request):
        asked.set()
        await asyncio.Event().wait()

    running = asyncio.create_task(run(agent, "Go.", model=ScriptedModel(never_reply), id="r"))
    await asked.wait()
    return running


async def test_a_run_that_is_done_has_no_stop_reason():
    await run(agent, "Go.", model=ScriptedModel("Done."), id="r")
    assert stored_reason() is None


async def test_a_run_that_failed_has_no_stop_reason():
    with pytest.raises(ModelError):
        await run(agent, "Go.", model=ScriptedModel(ModelError("down")), id="r")
    assert stored_reason() is None


async def test_a_run_stops_for_a_question():
    await run(Human("desk"), "Help.", id="r")
    assert stored_reason() is StopReason.QUESTION


async def test_a_run_stops_for_a_timer():
    async def team(ctx: Context, task):
        await asyncio.sleep(3600)

    await run(team, "Go.", id="r")
    assert stored_reason() is StopReason.TIMER


@pytest.mark.parametrize("budget", ["0 calls", "1 token", "0.05 s"])
async def test_a_run_stops_for_its_own_budget(budget):
    model = ScriptedModel(lambda request: asyncio.sleep(600))
    await run(agent, "Go.", model=model, budget=budget, id="r")
    assert stored_reason() is StopReason.OWN_BUDGET


async def test_a_run_stops_for_a_budget_that_it_shares():
    request = RunRequest(agent, "Go.", model=ScriptedModel(), id="r")
    async with Engine() as engine:
        batch_cap = await engine.open_account("shared", Budget(calls=0))
        await engine.run(request, HostOptions(batch_cap=batch_cap))
    assert stored_reason() is StopReason.SHARED_BUDGET


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (None, StopReason.CANCELLED),
        ("Any other message.", StopReason.CANCELLED),
        (StopReason.SUSPENDED, StopReason.SUSPENDED),
    ],
)
async def test_a_run_whose_task_is_cancelled_stops_for_the_reason_that_it_is_given(message, reason):
    running = await start_a_call_that_never_ends()
    running.cancel(message)
    await asyncio.wait([running])
    assert stored_reason() is reason


async def test_a_run_that_is_handed_over_has_not_stopped():
    running = await start_a_call_that_never_ends()
    running.cancel(StopReason.HANDED_OVER)
    await asyncio.wait([running])
    assert recorded("r", "run_ended") == []
    assert stored_reason() is None
