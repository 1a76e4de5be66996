"""`coterie runs`: list the runs in a store."""

from __future__ import annotations

import asyncio
import sys
from typing import Annotated, Any

import typer

from coterie._cli.options import MAX_LIMIT, JsonOption, StoreOption
from coterie._cli.output import format_count, format_time, print_message, write_json
from coterie._foundation.terminal import escape_for_terminal
from coterie._store import RunSummary, open_store
from coterie._store.warning_counts import WarningCounter
from coterie._trace.data import usage_data
from coterie._trace.formatting import format_dollars, make_console, make_table, one_line

_TEAM_WIDTH = 16
# The task gets the width that the other columns leave.
_OTHER_COLUMNS_WIDTH = 68
_WARNINGS_WIDTH = 4
_MIN_TASK_WIDTH = 12


def runs(
    limit: Annotated[int, typer.Option(min=1, max=MAX_LIMIT, metavar="N", help="How many to list.")] = 20,
    json: JsonOption = False,
    store: StoreOption = None,
) -> None:
    """List runs, newest first."""
    # One more than the limit is read, to learn whether there are more.
    store_name, summaries, warning_counts = asyncio.run(_read_newest(store, limit + 1))
    listed = summaries[:limit]
    if json:
        write_json([_summary_data(summary, warning_counts[summary.id]) for summary in listed], sys.stdout)
    elif listed:
        _print_table(listed, warning_counts)
    else:
        print_message(f"There are no runs in {store_name}.")
    if len(summaries) > limit:
        print_message(f"These are the newest {limit}. Raise --limit for more.")


async def _read_newest(store_name: str | None, limit: int) -> tuple[str, list[RunSummary], dict[str, int]]:
    """Return the store's name as messages show it, its newest runs, and how many warnings each has."""
    async with open_store(store_name, create=False) as store:
        summaries = await store.list_runs(limit=limit)
        return store.name, summaries, await WarningCounter().count(store, summaries)


def _summary_data(summary: RunSummary, warning_count: int) -> dict[str, Any]:
    return {
        "id": summary.id,
        "status": summary.status,
        "warning_count": warning_count,
        "team": summary.team,
        "task": summary.task,
        "started": summary.started,
        "updated": summary.updated,
        "usage": usage_data(summary.usage),
    }


def _print_table(summaries: list[RunSummary], warning_counts: dict[str, int]) -> None:
    console = make_console(sys.stdout)
    other_columns_width = _OTHER_COLUMNS_WIDTH
    if any(warning_counts.values()):
        other_columns_width += _WARNINGS_WIDTH
    task_width = max(console.width - other_columns_width, _MIN_TASK_WIDTH)
    table = make_table("run", "status", "started", "team", "task", "calls", "cost", left=5)
    table.padding = (0, 0)
    for column in table.columns[:3]:
        column.no_wrap = True
    for summary in summaries:
        status = summary.status
        if warning_counts[summary.id]:
            status += f", {format_count(warning_counts[summary.id], 'warning')}"
        table.add_row(
            escape_for_terminal(summary.id),
            status,
            format_time(summary.started),
            one_line(summary.team, _TEAM_WIDTH),
            one_line(summary.task, task_width),
            f"{summary.usage.calls:,}",
            format_dollars(summary.usage.cost),
        )
    console.print(table)
