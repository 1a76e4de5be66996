"""coterie show"""

from __future__ import annotations

import asyncio
import sys
from typing import Annotated, Literal

import typer

from ..store.finding import read_run
from ..trace.data import dumps, everything
from ..trace.terminal import console
from ..trace.tree import print_tree
from .shared import RunName, StoreOption


def show(
    run: RunName,
    format: Annotated[
        Literal["text", "json"],
        typer.Option(case_sensitive=False, metavar="FORMAT", help="text, a tree; or json, every event."),
    ] = "text",
    store: StoreOption = None,
) -> None:
    """Show what happened in a run."""
    listing, events = asyncio.run(read_run(store, run))
    if format == "json":
        print(dumps(everything(events) | {"status": listing.status}, indent=2))
    else:
        print_tree(console(sys.stdout), events, listing.status)
