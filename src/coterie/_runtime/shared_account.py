"""Opening an account that many runs share, from what the journals of its earlier runs say."""

from __future__ import annotations

from collections.abc import Sequence

from coterie._budget.accounts import SharedAccount
from coterie._budget.estimate import OverrunTracker
from coterie._budget.postgres_account import PostgresAccount
from coterie._foundation.usage import Usage
from coterie._journal.recording import Recording
from coterie._store import RunSummary, Store
from coterie._types.budget import Budget


async def open_account(
    store: Store, name: str, budget: Budget | None, runs: Sequence[RunSummary]
) -> SharedAccount:
    """Return the account called `name`, charged with what its earlier `runs` have used."""
    account = PostgresAccount(name, budget, store) if store.is_shared else SharedAccount(budget)
    spent = Usage()
    in_flight = Usage()
    for run in runs:
        spent += run.usage
        if run.status in ("crashed", "running"):
            for call in Recording(await store.read(run.id)).unsettled.values():
                in_flight += call.usage
    running = sum(run.status == "running" for run in runs)
    await account.open(spent, in_flight, runs=len(runs), running=running)

    if budget:
        replies = []
        for id in _likeliest_overruns(runs):
            replies += Recording(await store.read(id)).replies
        account.overruns = OverrunTracker(replies)
    return account


def _likeliest_overruns(runs: Sequence[RunSummary]) -> set[str]:
    """Return the ids of the few runs in which a server's overrun would show, so that not all are read.

    They are the runs with the largest calls, and the run with the smallest input. Tokens that a server adds
    to a prompt stand out most against a small input.
    """
    billed = [run for run in runs if run.usage.calls and run.usage.input_tokens]
    if not billed:
        return set()
    return {
        min(billed, key=lambda run: run.usage.input_tokens / run.usage.calls).id,
        max(billed, key=lambda run: run.usage.input_tokens / run.usage.calls).id,
        max(billed, key=lambda run: run.usage.output_tokens / run.usage.calls).id,
    }
