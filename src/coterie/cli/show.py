"""coterie show"""

from __future__ import annotations

import asyncio
import sys
from typing import Annotated, Literal

import typer

from ..record import start_of
from ..store.finding import read_run
from ..trace.data import dumps, everything
from ..trace.document import markdown
from ..trace.log import log
from ..trace.terminal import console
from ..trace.tree import print_tree
from .shared import RunName, StoreOption, in_store

_FORMATS = "text, a tree; md, step by step; log, every prompt; html, one file to send; json, every event."


def show(
    run: RunName,
    format: Annotated[
        Literal["text", "md", "log", "html", "json"],
        typer.Option(case_sensitive=False, metavar="FORMAT", help=_FORMATS),
    ] = "text",
    store: StoreOption = None,
) -> None:
    """Show what happened in a run."""
    listing, events = asyncio.run(read_run(store, run))
    if format == "json":
        print(dumps(everything(events) | {"status": listing.status}, indent=2))
    elif format == "html":
        from ..trace.page import RunPage

        parent = start_of(events).reuse
        earlier = in_store(store, lambda opened: opened.read(parent)) if parent else []
        print(RunPage(events, listing.status, earlier).render())
    elif format == "text":
        print_tree(console(sys.stdout), events, listing.status)
    else:
        for line in (markdown if format == "md" else log)(events, listing.status):
            print(line)
