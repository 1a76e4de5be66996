"""`coterie runs`: list the runs in a store."""

from __future__ import annotations

import asyncio
import sys
from typing import Annotated, Any

import typer

from coterie._cli.options import MAX_LIMIT, JsonOption, StoreOption, parse_tags
from coterie._cli.output import format_count, format_time, print_message, write_json
from coterie._foundation.terminal import escape_for_terminal
from coterie._store import RunSummary, open_store
from coterie._store.listing import STATUSES
from coterie._store.warning_counts import WarningCounter
from coterie._trace.data import usage_data
from coterie._trace.formatting import format_dollars, make_console, make_table, one_line
from coterie._types.labels import check_labels

_TEAM_WIDTH = 16
_LABEL_WIDTH = 40
_LABEL_LINE_WIDTH = 24
# The task gets the width that the other columns leave.
_OTHER_COLUMNS_WIDTH = 68
_WARNINGS_WIDTH = 4
_MIN_TASK_WIDTH = 12


def runs(
    status: Annotated[
        str | None,
        typer.Option("--status", metavar="STATUS", help=f"Only runs that are one of: {', '.join(STATUSES)}."),
    ] = None,
    owner: Annotated[
        str | None, typer.Option("--owner", metavar="NAME", help="Only this owner's runs.")
    ] = None,
    account: Annotated[
        str | None, typer.Option("--account", metavar="NAME", help="Only runs that this account pays for.")
    ] = None,
    tags: Annotated[
        list[str] | None, typer.Option("--tag", metavar="K=V", help="Only runs with this tag; repeatable.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, max=MAX_LIMIT, metavar="N", help="How many to list.")] = 20,
    json: JsonOption = False,
    store: StoreOption = None,
) -> None:
    """List runs, newest first."""
    wanted_tags = parse_tags(tags)
    check_labels(owner, account, wanted_tags)
    filters = {"status": status, "owner": owner, "account": account, "tags": wanted_tags}
    # One more than the limit is read, to learn whether there are more.
    store_name, summaries, warning_counts = asyncio.run(_read_newest(store, limit + 1, filters))
    listed = summaries[:limit]
    if json:
        write_json([_summary_data(summary, warning_counts[summary.id]) for summary in listed], sys.stdout)
    elif listed:
        _print_table(listed, warning_counts)
    elif any(filters.values()):
        print_message(f"No run in {store_name} matches.")
    else:
        print_message(f"There are no runs in {store_name}.")
    if len(summaries) > limit:
        print_message(f"These are the newest {limit}. Raise --limit for more.")


async def _read_newest(
    store_name: str | None, limit: int, filters: dict[str, Any]
) -> tuple[str, list[RunSummary], dict[str, int]]:
    """Return the store's name as messages show it, its newest runs, and how many warnings each has."""
    async with open_store(store_name, create=False) as store:
        summaries = await store.list_runs(limit=limit, **filters)
        return store.name, summaries, await WarningCounter().count(store, summaries)


def _summary_data(summary: RunSummary, warning_count: int) -> dict[str, Any]:
    return {
        "id": summary.id,
        "status": summary.status,
        "warning_count": warning_count,
        "team": summary.team,
        "task": summary.task,
        "owner": summary.owner,
        "account": summary.account,
        "tags": summary.tags,
        "started": summary.started,
        "updated": summary.updated,
        "usage": usage_data(summary.usage),
    }


def _label_columns(summaries: list[RunSummary]) -> dict[str, list[str]]:
    """Return the cells of the columns owner, account and tags, leaving out any that no run has."""
    columns: dict[str, list[str]] = {"owner": [], "account": [], "tags": []}
    for summary in summaries:
        columns["owner"].append(one_line(summary.owner or "", _LABEL_WIDTH))
        columns["account"].append(one_line(summary.account or "", _LABEL_WIDTH))
        columns["tags"].append(one_line(", ".join(_written_tags(summary)), _LABEL_WIDTH))
    return {title: cells for title, cells in columns.items() if any(cells)}


def _label_lines(summary: RunSummary) -> list[str]:
    """Return a run's owner, account and tags as the lines to put under its id."""
    lines = []
    if summary.owner:
        lines.append(f"owner {summary.owner}")
    if summary.account:
        lines.append(f"account {summary.account}")
    lines += _written_tags(summary)
    return [f"  {one_line(line, _LABEL_LINE_WIDTH)}" for line in lines]


def _written_tags(summary: RunSummary) -> list[str]:
    return [f"{name}={value}" for name, value in summary.tags.items()]


def _print_table(summaries: list[RunSummary], warning_counts: dict[str, int]) -> None:
    console = make_console(sys.stdout)
    task_width = console.width - _OTHER_COLUMNS_WIDTH
    if any(warning_counts.values()):
        task_width -= _WARNINGS_WIDTH

    labels = _label_columns(summaries)
    labels_width = sum(max(map(len, [title, *cells])) + 1 for title, cells in labels.items())
    # If there is no room for their columns, a run's labels go under its id.
    has_room = task_width - labels_width >= _MIN_TASK_WIDTH
    if has_room:
        task_width -= labels_width
    else:
        labels = {}
    task_width = max(task_width, _MIN_TASK_WIDTH)

    table = make_table(
        "run", "status", "started", *labels, "team", "task", "calls", "cost", left=5 + len(labels)
    )
    table.padding = (0, 0)
    for column in table.columns[:3]:
        column.no_wrap = True
    for row, summary in enumerate(summaries):
        status = summary.status
        if warning_counts[summary.id]:
            status += f", {format_count(warning_counts[summary.id], 'warning')}"
        id_lines = [escape_for_terminal(summary.id)]
        if not has_room:
            id_lines += _label_lines(summary)
        table.add_row(
            "\n".join(id_lines),
            status,
            format_time(summary.started),
            *[cells[row] for cells in labels.values()],
            one_line(summary.team, _TEAM_WIDTH),
            one_line(summary.task, task_width),
            f"{summary.usage.calls:,}",
            format_dollars(summary.usage.cost),
        )
    console.print(table)
