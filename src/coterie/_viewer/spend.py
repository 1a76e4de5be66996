"""The page of spend over time, and of each account against its caps."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from coterie._operations.usage import Group, UsageQuery, read_usage
from coterie._store.accounts import Accounts, Balance, named_key
from coterie._store.database import MAX_INTEGER, Database
from coterie._store.ledger_entries import Amounts
from coterie._trace.costs import CapUse, cap_uses, shared_cap_uses
from coterie._trace.formatting import format_dollars
from coterie._trace.page import COLOUR_COUNT
from coterie._types.accounts import date_of, day_of
from coterie._viewer.reader import Reader
from coterie._viewer.responses import Paging, choice, page

ACCOUNTS_PER_PAGE = 25
MAX_GROUPS = 200
_PERIODS = ("7", "30", "90", "365")
_GROUPINGS = ("model", "team", "account", "owner", "agent")
_MEASURES: dict[str, Callable[[Amounts], float]] = {
    "dollars": lambda amounts: amounts.cost,
    "tokens": lambda amounts: amounts.input_tokens + amounts.output_tokens,
    "calls": lambda amounts: amounts.calls,
}
# The groups that have no colour of their own share the last.
_OTHERS = COLOUR_COUNT - 1


class GroupRow(NamedTuple):
    """What one model, team or account spent in the period. `name` is None for spend that has none."""

    name: str | None
    amounts: Amounts
    share: float
    colour: int


class Day(NamedTuple):
    """A column of the chart. `heights` has each colour's part of it, as a share of the tallest column."""

    date: str
    label: str
    heights: dict[int, float]


class AccountRow(NamedTuple):
    name: str
    balance: Balance
    caps: list[CapUse]


async def show_spend(reader: Reader, request: Request) -> Response:
    """Handle `GET /spend?days=N&by=GROUPING&unit=UNIT&page=N`. The page number is that of the accounts."""
    days = choice(request, "days", _PERIODS, default="30")
    by = choice(request, "by", _GROUPINGS, default="model")
    today = day_of(time.time())
    period = range(today - int(days) + 1, today + 1)
    paging = Paging.of(request, ACCOUNTS_PER_PAGE)
    async with reader.open() as store:
        sums = await read_usage(store, UsageQuery(("day", by), period.start, MAX_INTEGER, {}))
        accounts = await store.submit(_read_accounts, store.database, paging)

    total = reduce(Amounts.plus, sums.values(), Amounts())
    unit = choice(request, "unit", list(_MEASURES), default="dollars" if total.cost else "tokens")
    groups = _group_rows(sums, unit)
    chart, peak = _chart(sums, groups, unit, period)
    return await page(
        request,
        "spend.html",
        choices={"days": _PERIODS, "by": _GROUPINGS, "unit": list(_MEASURES)},
        chosen={"days": days, "by": by, "unit": unit},
        total=total,
        groups=groups[:MAX_GROUPS],
        unlisted=max(len(groups) - MAX_GROUPS, 0),
        chart=chart,
        peak=peak,
        accounts=accounts[: paging.size],
        page_links=paging.links(accounts),
    )


def _group_rows(sums: dict[Group, Amounts], unit: str) -> list[GroupRow]:
    totals: dict[str | None, Amounts] = defaultdict(Amounts)
    for (_, name), amounts in sums.items():
        totals[name] = totals[name].plus(amounts)
    measure = _MEASURES[unit]
    whole = sum(map(measure, totals.values())) or 1
    ranked = sorted(totals.items(), key=lambda item: (-measure(item[1]), -item[1].calls))
    return [
        GroupRow(name, amounts, measure(amounts) / whole, min(rank, _OTHERS))
        for rank, (name, amounts) in enumerate(ranked)
    ]


def _chart(
    sums: dict[Group, Amounts], groups: list[GroupRow], unit: str, period: range
) -> tuple[list[Day], str]:
    """Return a column for each day, and the amount that the tallest stands for."""
    colours = {group.name: group.colour for group in groups}
    parts: dict[str, dict[int, float]] = {date_of(day).isoformat(): defaultdict(float) for day in period}
    for (date, name), amounts in sums.items():
        if date in parts:  # Another host's clock may be ahead.
            parts[date][colours[name]] += _MEASURES[unit](amounts)
    peak = max(sum(day.values()) for day in parts.values())
    columns = [
        Day(
            date,
            _format(sum(day.values()), unit),
            {colour: day[colour] / peak for colour in sorted(day) if day[colour]},
        )
        for date, day in parts.items()
    ]
    return columns, _format(peak, unit)


def _format(amount: float, unit: str) -> str:
    return format_dollars(amount) if unit == "dollars" else f"{amount:,.0f} {unit}"


def _read_accounts(database: Database, paging: Paging) -> list[AccountRow]:
    """Return one page of the accounts, those that are nearest to a cap first."""
    tables = Accounts(database)
    with database.reading():
        fullness = {
            name: max(use.share for use in cap_uses(name, caps, spent))
            for name, caps, spent in tables.spending_of_named()
        }
        names = paging.window(sorted(fullness, key=lambda name: (-fullness[name], name)))
        # A balance also counts the calls that a crash has lost.
        balances = {name: tables.balance(named_key(name)) for name in names}
    return [AccountRow(name, balance, shared_cap_uses(name, balance)) for name, balance in balances.items()]
