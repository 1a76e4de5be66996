"""coterie rm"""

from __future__ import annotations

from typing import Annotated

import typer

from coterie._cli.completing import run_names
from coterie._cli.shared import StoreOption, in_store, say
from coterie._foundation.errors import ConfigError
from coterie._store import Store
from coterie._store.open import find_run
from coterie._types.record import start_of


def rm(
    runs: Annotated[
        list[str],
        typer.Argument(metavar="RUN...", help="Ids, unique prefixes, or 'last'.", autocompletion=run_names),
    ],
    store: StoreOption = None,
) -> None:
    """Delete runs, and free their space."""

    async def remove(opened: Store) -> list[str]:
        ids = list(dict.fromkeys([(await find_run(opened, name)).id for name in runs]))
        for other in await opened.list_runs(limit=10**9):
            if other.status != "done" and other.id not in ids:
                parent = start_of(await opened.read(other.id, stop=1)).reuse
                if parent in ids:
                    raise ConfigError(
                        f"Run {other.id} is an unfinished rerun of {parent}, and would have to buy "
                        "its answers again. Finish it first, or remove both."
                    )
        await opened.remove(ids)
        return ids

    say(f"Removed {', '.join(in_store(store, remove))}.")
