"""Deleting runs, unless a run that is to stay still needs one of them."""

from __future__ import annotations

from collections.abc import Sequence

from coterie._foundation.errors import ConfigError
from coterie._store.damage import RunDamaged
from coterie._store.store import Store
from coterie._types.record import start_of

UNFINISHED = ("queued", "running", "crashed", "waiting", "out_of_budget", "failed", "cancelled")


async def remove_runs(store: Store, ids: Sequence[str], owner: str | None = None) -> None:
    """Delete runs, all or none. If all are one owner's, naming that owner shortens the search for reruns.

    Raises:
        ConfigError: If an unfinished run that is to stay reuses one of them.
    """
    for status in UNFINISHED:
        for other in await store.list_runs(status=status, owner=owner):
            try:
                events = await store.read(other.id, stop=1)  # Another process may have just removed it.
            except RunDamaged:
                continue  # It cannot be continued, and so needs no other run.
            reused_id = start_of(events).reuse if events else None
            if reused_id in ids and other.id not in ids:
                raise ConfigError(
                    f"Run {other.id} is an unfinished rerun of {reused_id}, and would have to buy "
                    "its answers again. Finish it first, or remove both."
                )
    await store.remove(ids)
