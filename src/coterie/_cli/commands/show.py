"""`coterie show`: print a recorded run in one of the formats of `_trace`."""

from __future__ import annotations

import asyncio
import sys
from typing import Annotated, Literal

import typer

from coterie._cli.options import RunArgument, StoreOption
from coterie._cli.output import write_json
from coterie._foundation.private_files import make_private_if_new
from coterie._store import open_store
from coterie._store.open import read_run
from coterie._trace.changes import WorkspaceCard, workspace_cards
from coterie._trace.data import run_data
from coterie._trace.formatting import make_console
from coterie._trace.log import log_lines
from coterie._trace.markdown import markdown_lines
from coterie._trace.surroundings import read_surroundings
from coterie._trace.tree import print_tree
from coterie._types.events import Event
from coterie._types.record import start_of

_FORMAT_HELP = "text, a tree; md, step by step; log, every prompt; html, one file to send; json, every event."


def show(
    run: RunArgument,
    format: Annotated[
        Literal["text", "md", "log", "html", "json"],
        typer.Option(case_sensitive=False, metavar="FORMAT", help=_FORMAT_HELP),
    ] = "text",
    store: StoreOption = None,
) -> None:
    """Show what happened in a run."""
    summary, events = asyncio.run(read_run(store, run, any_prefix=True))
    # The store's status is used, since the events alone cannot tell a running run from a crashed one.
    status = summary.status

    make_private_if_new(sys.stdout)
    if format == "html":
        print(asyncio.run(_render_page(events, status, store)))
        return
    if format == "json":
        write_json(run_data(events) | {"status": status}, sys.stdout, indent=2)
        return
    workspaces = asyncio.run(_read_workspaces(events, store))
    if format == "text":
        print_tree(make_console(sys.stdout), events, status, workspaces)
    else:
        lines_of = markdown_lines if format == "md" else log_lines
        for line in lines_of(events, status, workspaces):
            print(line)


async def _read_workspaces(events: list[Event], store_name: str | None) -> list[WorkspaceCard]:
    async with open_store(store_name, create=False) as store:
        return await workspace_cards(store, events)


async def _render_page(events: list[Event], status: str, store_name: str | None) -> str:
    from coterie._trace.page import RunPage  # It brings in jinja2, which no other format needs.

    reused_id = start_of(events).reuse
    async with open_store(store_name, create=False) as store:
        parent = await store.read(reused_id) if reused_id else []
        around = await read_surroundings(store, events, status, parent)
    return RunPage(events, around).render()
