"""Reports of what has been spent, from the ledger."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._operations.moments import Moment, read_moment
from coterie._store import Store
from coterie._store.database import MAX_INTEGER, Database
from coterie._store.labels import read_tags
from coterie._store.ledger import entries_of_format_1, entries_of_lost_calls, read_sums
from coterie._store.ledger_entries import Amounts, Entry
from coterie._types.accounts import date_of, day_of
from coterie._types.labels import check_labels

DEFAULT_GROUPING = "model"
_KEYS = ("day", "model", "team", "agent", "owner", "account")
_TAG_PREFIX = "tag:"
# Sums are rounded to this many decimals, to hide the error of floating point.
_DECIMALS = 9

Group = tuple[Any, ...]


@dataclass(frozen=True, slots=True)
class UsageQuery:
    """What a report is to show.

    Attributes:
        keys: What it is grouped by, such as "day" and "tag:plan".
        first_day: The number of the first day that counts.
        end_day: That of the first day after it that does not.
        labels: The owner and the account whose spend counts, if any is named, by their column.
    """

    keys: tuple[str, ...]
    first_day: int
    end_day: int
    labels: dict[str, str]

    @classmethod
    def of(
        cls,
        by: str | Sequence[str],
        since: Moment | None = None,
        until: Moment | None = None,
        owner: str | None = None,
        account: str | None = None,
    ) -> UsageQuery:
        """Read a user's options, or raise `ConfigError`."""
        check_labels(owner, account, None)
        first_day = 0 if since is None else day_of(read_moment("since", since))
        end_day = MAX_INTEGER if until is None else day_of(read_moment("until", until)) + 1
        if end_day <= first_day:
            raise ConfigError(f"since is {date_of(first_day)}, which is after until, {date_of(end_day - 1)}.")
        labels = {column: name for column, name in (("owner", owner), ("account", account)) if name}
        return cls(_read_keys(by), first_day, end_day, labels)

    @property
    def columns(self) -> list[str]:
        """The ledger's column for each key."""
        return ["tags" if key.startswith(_TAG_PREFIX) else key for key in self.keys]


def _read_keys(by: str | Sequence[str]) -> tuple[str, ...]:
    given = by.split(",") if isinstance(by, str) else by
    if not isinstance(given, Sequence) or not all(isinstance(key, str) for key in given):
        raise ConfigError(f'by is a list of names, such as ["day", "model"], and not {by!r:.60}.')
    keys = []
    for written in given:
        kind, colon, tag = written.strip().partition(":")
        key = kind.lower() + colon + tag
        if key not in _KEYS and not (key.startswith(_TAG_PREFIX) and tag):
            hint = did_you_mean(key, [*_KEYS, f"{_TAG_PREFIX}NAME"])
            raise ConfigError(f"Usage cannot be grouped by {written!r:.60}. {hint}")
        keys.append(key)
    return tuple(dict.fromkeys(keys))


async def read_usage(store: Store, query: UsageQuery) -> dict[Group, Amounts]:
    """Return the amounts of each group: by day if the query has days, and then the dearest first."""
    crashed = [run.id for run in await store.list_runs(status="crashed")]
    sums = await store.submit(_add_up, store.database, query, crashed)
    day_index = query.keys.index("day") if "day" in query.keys else None

    def order(item: tuple[Group, Amounts]) -> tuple[str, float, int]:
        group, amounts = item
        day = "" if day_index is None else group[day_index]
        return day, -amounts.cost, -amounts.input_tokens - amounts.output_tokens

    return dict(sorted(sums.items(), key=order))


def as_data(keys: Sequence[str], sums: dict[Group, Amounts]) -> list[dict[str, Any]]:
    """Return a report as `Runner.usage` does."""
    rows = []
    for group, amounts in sums.items():
        row = dict(zip((*keys, *Amounts._fields), (*group, *amounts), strict=True))
        for name in ("cost", "estimated_cost", "saved_by_cache", "saved_by_reuse"):
            row[name] = round(row[name], _DECIMALS) if row[name] else 0.0
        if amounts.is_unpriced:
            row["cost"] = None
        row["estimated"] = amounts.estimated_calls > 0
        rows.append(row)
    return rows


def _add_up(database: Database, query: UsageQuery, crashed_ids: Sequence[str]) -> dict[Group, Amounts]:
    if not database.is_set_up():
        return {}
    readers = [_reader_of(key) for key in query.keys]
    # A report of the total alone is made of the days' sums.
    columns = query.columns or ["day"]
    sums: dict[Group, Amounts] = {}
    with database.snapshot():
        rows: Iterable[Sequence[Any]]
        if database.stored_format() > 1:
            rows = read_sums(database, columns, query.first_day, query.end_day, query.labels)
        else:
            rows = _as_rows(entries_of_format_1(database), columns, query)
        lost_calls = _as_rows(_lost_calls(database, crashed_ids), columns, query)
        for row in chain(rows, lost_calls):
            group = tuple([read(value) for read, value in zip(readers, row, strict=False)])
            amounts = Amounts._make(row[len(columns) :])
            sums[group] = sums[group].plus(amounts) if group in sums else amounts
    return sums


def _reader_of(key: str) -> Callable[[Any], str | None]:
    """Return the function that turns a column's value into what a report shows for a key."""
    if key == "day":
        return cache(lambda day: date_of(day).isoformat())
    if key.startswith(_TAG_PREFIX):
        return cache(lambda tags: read_tags(tags or None).get(key.removeprefix(_TAG_PREFIX)))
    return lambda name: name or None


def _lost_calls(database: Database, run_ids: Sequence[str]) -> Iterator[Entry]:
    for id in run_ids:
        for (number,) in database.rows("SELECT number FROM runs WHERE id = ?", id):
            yield from entries_of_lost_calls(database, number)


def _as_rows(entries: Iterable[Entry], columns: Sequence[str], query: UsageQuery) -> Iterator[Sequence[Any]]:
    """Do as `read_sums`, for entries that are not in the ledger."""
    for entry in entries:
        names = entry._asdict() | entry.spender._asdict()
        if query.first_day <= entry.day < query.end_day and query.labels.items() <= names.items():
            yield (*(names[column] for column in columns), *entry.amounts)
