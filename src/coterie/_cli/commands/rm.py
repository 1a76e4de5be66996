"""`coterie rm`: delete runs from a store."""

from __future__ import annotations

import asyncio
from typing import Annotated

import typer

from coterie._cli.completion import complete_run_name
from coterie._cli.options import StoreOption
from coterie._cli.output import print_message
from coterie._store import open_store
from coterie._store.open import find_run
from coterie._store.removal import remove_runs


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
        await remove_runs(store, ids)
    return ids
