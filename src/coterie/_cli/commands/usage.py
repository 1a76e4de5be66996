"""`coterie usage`: report what has been spent."""

from __future__ import annotations

import asyncio
import sys
from functools import reduce
from typing import Annotated

import typer

from coterie._cli.options import JsonOption, StoreOption
from coterie._cli.output import format_count, print_json, print_message
from coterie._foundation.terminal import escape_for_terminal
from coterie._operations.usage import DEFAULT_GROUPING, Group, UsageQuery, as_data, read_usage
from coterie._store import open_store
from coterie._store.database import MAX_INTEGER
from coterie._store.ledger_entries import Amounts
from coterie._trace.formatting import format_dollars, make_console, make_table
from coterie._types.accounts import date_of

# A longer table would take long to draw, and nobody would read it.
_MAX_TABLE_ROWS = 1000


def usage(
    by: Annotated[
        list[str] | None,
        typer.Option(
            "--by",
            metavar="A,B,...",
            help="Any of day, model, team, agent, owner, account and tag:NAME; by default model.",
        ),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="AGE", help="The first day, as an age such as 30d or a date.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="AGE", help="The last day, which is included.")] = None,
    owner: Annotated[
        str | None, typer.Option("--owner", metavar="NAME", help="Count only this owner's runs.")
    ] = None,
    account: Annotated[
        str | None, typer.Option("--account", metavar="NAME", help="Count only what this account paid for.")
    ] = None,
    json: JsonOption = False,
    store: StoreOption = None,
) -> None:
    """Report what has been spent, and what reuse and caching saved.

    It counts whole days in UTC, and includes the runs that have been removed or erased.
    """
    query = UsageQuery.of(",".join(by or [DEFAULT_GROUPING]), since, until, owner, account)
    store_name, sums = asyncio.run(_read(store, query))
    if json:
        print_json(as_data(query.keys, sums))
    elif sums:
        _print_table(query, sums)
    else:
        print_message(f"No calls are recorded in {store_name}{_describe_days(query)}.")


async def _read(store_name: str | None, query: UsageQuery) -> tuple[str, dict[Group, Amounts]]:
    async with open_store(store_name, create=False) as store:
        return store.name, await read_usage(store, query)


def _print_table(query: UsageQuery, sums: dict[Group, Amounts]) -> None:
    total = reduce(Amounts.plus, sums.values())
    has_savings = bool(total.saved_by_cache or total.saved_by_reuse)
    titles = [escape_for_terminal(key) for key in query.keys] + ["calls", "tokens in", "tokens out", "cost"]
    if has_savings:
        titles.append("saved")
    table = make_table(*titles, left=len(query.keys))
    for column in table.columns[len(query.keys) :]:
        column.no_wrap = True

    for group in list(sums)[:_MAX_TABLE_ROWS]:
        names = ["(none)" if name is None else escape_for_terminal(name) for name in group]
        table.add_row(*names, *_cells(sums[group], has_savings=has_savings))
    if len(sums) > 1:
        blanks = [""] * (len(query.keys) - 1)
        table.add_row("total", *blanks, *_cells(total, has_savings=has_savings), style="bold")
    make_console(sys.stdout).print(table)

    if len(sums) > _MAX_TABLE_ROWS:
        print_message(
            f"These are the first {_MAX_TABLE_ROWS:,} rows of {len(sums):,}. --json prints them all."
        )
    if _describe_days(query):
        print_message(f"This counts whole days in UTC{_describe_days(query)}.")
    _print_notes(total)


def _cells(amounts: Amounts, *, has_savings: bool) -> list[str]:
    mark = "~" if amounts.estimated_calls else ""
    cost = format_dollars(None if amounts.is_unpriced else amounts.cost)
    if amounts.cost:
        cost = mark + cost + ("+" if amounts.unpriced_calls else "")
    cells = [
        f"{amounts.calls:,}",
        f"{mark}{amounts.input_tokens:,}",
        f"{mark}{amounts.output_tokens:,}",
        cost,
    ]
    if has_savings:
        cells.append(_signed_dollars(amounts.saved_by_cache + amounts.saved_by_reuse))
    return cells


def _print_notes(total: Amounts) -> None:
    if total.reused_calls:
        saving = f", which saved {format_dollars(total.saved_by_reuse)}" if total.saved_by_reuse else ""
        print_message(f"Reruns and retries reused {format_count(total.reused_calls, 'call')}{saving}.")
    if total.cached_tokens or total.saved_by_cache:
        saving = f", which saved {_signed_dollars(total.saved_by_cache)}" if total.saved_by_cache else ""
        print_message(f"Providers' caches served {format_count(total.cached_tokens, 'token')}{saving}.")
    if total.estimated_calls:
        cost = f" and {format_dollars(total.estimated_cost)}" if total.estimated_cost else ""
        print_message(
            f"~ includes an estimate of {format_count(total.estimated_tokens, 'token')}{cost}, for "
            f"{format_count(total.estimated_calls, 'call')} whose usage never arrived."
        )
    if total.unpriced_calls and not total.is_unpriced:
        print_message(f"+ leaves out {format_count(total.unpriced_calls, 'call')} with no known price.")


def _signed_dollars(amount: float) -> str:
    """Writing to a cache costs more than plain input, so a saving may be negative."""
    return ("-" if amount < 0 else "") + format_dollars(abs(amount))


def _describe_days(query: UsageQuery) -> str:
    since = f" from {date_of(query.first_day)}" if query.first_day else ""
    until = f" up to {date_of(query.end_day - 1)}" if query.end_day < MAX_INTEGER else ""
    return since + until
