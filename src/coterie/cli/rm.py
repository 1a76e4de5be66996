"""coterie rm"""

from __future__ import annotations

from typing import Annotated

import typer

from ..store import Store
from ..store.finding import find_run
from .shared import StoreOption, in_store, say


def rm(
    runs: Annotated[list[str], typer.Argument(metavar="RUN...", help="Ids, unique prefixes, or 'last'.")],
    store: StoreOption = None,
) -> None:
    """Delete runs, and free their space."""

    async def remove(opened: Store) -> list[str]:
        ids = list(dict.fromkeys([(await find_run(opened, name)).id for name in runs]))
        await opened.remove(ids)
        return ids

    say(f"Removed {', '.join(in_store(store, remove))}.")
