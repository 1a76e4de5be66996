"""`Budgets.reserve`: a call holds room in all its accounts, or in none."""

import asyncio

import pytest

from coterie import Budget, Usage
from coterie._budget.accounts import Budgets, RunAccount, SharedAccount
from coterie._budget.estimate import CallEstimate, Counted, OverrunTracker
from coterie._budget.ledger import Shortfall
from coterie._store import Lease
from coterie.testing import ScriptedModel

LEASE = Lease(id="r", number=1, epoch=1)
ESTIMATE = CallEstimate(
    provider=ScriptedModel(),
    member_limits=(),
    counted=Counted(calls=True, tokens=False, dollars=False),
    max_input=0,
    max_output=10,
    min_output=10,
)


def run_account(calls):
    return RunAccount(Budget(calls=calls), OverrunTracker())


async def make_a_call(*accounts):
    """Spend one call. A hold that was never given back would make this wait, so it has a time limit."""
    async with asyncio.timeout(5), Budgets(accounts, LEASE).reserve(ESTIMATE) as reservation:
        reservation.used = Usage(calls=1, input_tokens=1)


async def test_a_call_is_charged_to_every_account():
    own = run_account(calls=1)
    shared = SharedAccount(Budget(calls=1))
    await make_a_call(own, shared)

    for account in (own, shared):
        with pytest.raises(Shortfall) as caught:
            await make_a_call(account)
        assert caught.value.is_shared == (account is shared)


async def test_the_runs_hold_is_given_back_when_a_shared_account_refuses():
    own = run_account(calls=1)
    shared = SharedAccount(Budget(calls=0))
    with pytest.raises(Shortfall) as caught:
        await make_a_call(own, shared)
    assert caught.value is shared.first_shortfall

    await make_a_call(own)


async def test_the_runs_hold_is_given_back_when_the_wait_for_a_shared_account_is_cancelled():
    own = run_account(calls=1)
    shared = SharedAccount(Budget(calls=1))
    async with Budgets([shared], LEASE).reserve(ESTIMATE):
        waiting = asyncio.create_task(make_a_call(own, shared))
        await asyncio.sleep(0)
        waiting.cancel()
        await asyncio.wait([waiting])
    assert waiting.cancelled()

    await make_a_call(own, shared)
