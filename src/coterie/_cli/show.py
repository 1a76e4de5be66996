"""coterie show"""

from __future__ import annotations

import asyncio
import sys
from typing import Annotated, Literal

import typer

from coterie._cli.shared import RunName, StoreOption, in_store
from coterie._foundation.jsonvalue import dumps
from coterie._store.open import read_run
from coterie._trace.data import run_data
from coterie._trace.document import markdown_lines
from coterie._trace.log import log_lines
from coterie._trace.terminal import make_console
from coterie._trace.tree import print_tree
from coterie._types.record import start_of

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
        print(dumps(run_data(events) | {"status": listing.status}, indent=2))
    elif format == "html":
        from coterie._trace.page import RunPage

        parent = start_of(events).reuse
        earlier = in_store(store, lambda opened: opened.read(parent)) if parent else []
        print(RunPage(events, listing.status, earlier).render())
    elif format == "text":
        print_tree(make_console(sys.stdout), events, listing.status)
    else:
        for line in (markdown_lines if format == "md" else log_lines)(events, listing.status):
            print(line)
