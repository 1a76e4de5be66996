"""`Budgets.reserve`: a call holds room in all its accounts, or in none."""

import asyncio

import pytest

from coterie import Budget, Usage
from coterie._budget.accounts import RunAccount, SharedAccount
from coterie._budget.estimate import CallEstimate, Counted, OverrunTracker
from coterie._budget.ledger import Shortfall
from coterie._budget.reservation import Budgets
from coterie._budget.servers import Servers
from coterie._store import Commit, open_store
from coterie.testing import ScriptedModel


@pytest.fixture
async def store():
    async with open_store(None) as store:
        yield store


@pytest.fixture
async def lease(store):
    return await store.create("r", "team", "task", Commit())


def run_account(calls):
    return RunAccount(Budget(calls=calls), OverrunTracker())


async def shared_account(store, calls):
    account = await SharedAccount.open(store, "shared", Budget(calls=calls))
    await account.save_caps()
    return account


def reserve(store, lease, own, shared=None, path="a/model#1"):
    counted = Counted(calls=True, tokens=False, dollars=False)
    estimate = CallEstimate(ScriptedModel(), path, (), counted, max_input=0, max_output=10, min_output=10)
    return Budgets(own, [shared] if shared else [], Servers(store), lease).reserve(estimate)


async def make_a_call(store, lease, *accounts):
    """Spend one call. A hold that was never given back would make this wait, so it has a time limit."""
    async with asyncio.timeout(20), reserve(store, lease, *accounts) as reservation:
        reservation.used = Usage(calls=1, input_tokens=1)
    return reservation


async def test_the_runs_hold_is_given_back_when_a_shared_account_refuses(store, lease):
    own = run_account(calls=1)
    shared = await shared_account(store, calls=0)
    with pytest.raises(Shortfall) as caught:
        await make_a_call(store, lease, own, shared)
    assert caught.value is shared.first_shortfall
    assert caught.value.is_shared

    await make_a_call(store, lease, own)
    with pytest.raises(Shortfall) as caught:
        await make_a_call(store, lease, own)
    assert not caught.value.is_shared


async def test_both_holds_are_given_back_when_the_wait_for_a_shared_account_is_cancelled(store, lease):
    own = run_account(calls=1)
    shared = await shared_account(store, calls=1)
    async with reserve(store, lease, run_account(calls=1), shared, path="b/model#1"):
        waiting = asyncio.create_task(make_a_call(store, lease, own, shared))
        await asyncio.sleep(0)
        waiting.cancel()
        await asyncio.wait([waiting])
    assert waiting.cancelled()

    assert (await make_a_call(store, lease, own, shared)).max_output == 10
