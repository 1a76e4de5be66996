"""coterie runs"""

from __future__ import annotations

import sys
from datetime import datetime
from typing import Annotated

import typer

from coterie._cli.shared import JsonOption, StoreOption, in_store, say
from coterie._foundation.jsonvalue import dumps
from coterie._foundation.terminal import escape_for_terminal
from coterie._store import RunSummary, Store
from coterie._trace.data import usage_data
from coterie._trace.terminal import format_dollars, make_console, make_table, one_line


def runs(
    limit: Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="How many to list.")] = 20,
    json: JsonOption = False,
    store: StoreOption = None,
) -> None:
    """List runs, newest first."""

    async def read(opened: Store) -> tuple[str, list[RunSummary]]:
        return opened.name, await opened.list_runs(limit=limit + 1)

    name, found = in_store(store, read)
    if json:
        print(dumps([{**_named(each), "usage": usage_data(each.usage)} for each in found[:limit]]))
    elif found:
        _print(found[:limit])
    else:
        say(f"There are no runs in {name}.")
    if len(found) > limit:
        say(f"These are the newest {limit}. Raise --limit for more.")


def _named(listing: RunSummary) -> dict[str, object]:
    return {name: getattr(listing, name) for name in ("id", "status", "team", "task", "started", "updated")}


def _print(found: list[RunSummary]) -> None:
    out = make_console(sys.stdout)
    listed = make_table("run", "status", "started", "team", "task", "calls", "cost", left=5)
    listed.columns[0].no_wrap = listed.columns[1].no_wrap = listed.columns[2].no_wrap = True
    listed.padding = (0, 0)
    for each in found:
        listed.add_row(
            escape_for_terminal(each.id),
            each.status,
            f"{datetime.fromtimestamp(each.started):%b %d %H:%M}",
            one_line(each.team, 16),
            one_line(each.task, max(out.width - 68, 12)),
            f"{each.usage.calls:,}",
            format_dollars(each.usage.cost),
        )
    out.print(listed)
