"""`coterie rm`: delete runs from a store."""

from __future__ import annotations

import asyncio
from typing import Annotated

import typer

from coterie._cli.completion import complete_run_name
from coterie._cli.options import MAX_LIMIT, StoreOption
from coterie._cli.output import print_message
from coterie._foundation.errors import ConfigError
from coterie._store import Store, open_store
from coterie._store.damage import RunDamaged
from coterie._store.open import find_run
from coterie._types.record import start_of


def rm(
    runs: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN...",
            help="Ids, the starts of random ids, or 'last'.",
            autocompletion=complete_run_name,
        ),
    ],
    store: StoreOption = None,
) -> None:
    """Delete runs, and free their space."""
    ids = asyncio.run(_remove(runs, store))
    print_message(f"Removed {', '.join(ids)}.")


async def _remove(run_names: list[str], store_name: str | None) -> list[str]:
    """Remove all of these runs or none of them, and return their ids."""
    async with open_store(store_name, create=False) as store:
        ids = []
        for name in run_names:
            summary = await find_run(store, name)
            if summary.id not in ids:
                ids.append(summary.id)
        await _check_no_rerun_needs(store, ids)
        await store.remove(ids)
    return ids


async def _check_no_rerun_needs(store: Store, ids: list[str]) -> None:
    """Raise `ConfigError` if an unfinished run that is to stay reuses one of these runs."""
    for other in await store.list_runs(limit=MAX_LIMIT):
        if other.status == "done" or other.id in ids:
            continue
        try:
            events = await store.read(other.id, stop=1)
        except RunDamaged:
            continue  # It cannot be continued, and so needs no other run.
        if not events:
            continue  # Another process has just removed it.
        reused_id = start_of(events).reuse
        if reused_id in ids:
            raise ConfigError(
                f"Run {other.id} is an unfinished rerun of {reused_id}, and would have to buy "
                "its answers again. Finish it first, or remove both."
            )
