"""The SQL that lists runs. `labels` has the indexes that it counts on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import islice
from typing import Any, NamedTuple, get_args

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.usage import Usage
from coterie._store.chats import Chat
from coterie._store.database import MAX_INTEGER, Database
from coterie._store.labels import read_tags
from coterie._store.records import RunSummary
from coterie._store.search import RunSearch
from coterie._types.events import Status

# These are all the statuses that a summary can show.
STATUSES: tuple[str, ...] = ("queued", *get_args(Status), "crashed")

_LAST_CODE_POINT = "\U0010ffff"
_COLUMNS = "id, status, holder, team, task, started, updated, calls, input_tokens, output_tokens, cost"
_LABEL_COLUMNS = "owner, account, tags"
_LABEL_COLUMNS_IN_FORMAT_1 = "NULL, NULL, NULL"
# The bound on `run` keeps PostgreSQL from reading a tag's newer runs on its way to a deep page.
_IS_TAG = "name = ? AND value = ? AND run < ?"
_HAS_TAG = f"EXISTS (SELECT 1 FROM tags WHERE {_IS_TAG} AND run = number)"
# How rare a filter's runs are is judged by how far back one must go to find this many.
_SAMPLE_SIZE = 500
# If too many rows turn out to have another status, this many times as many are read.
_GROWTH = 16

# It takes a run's id, the holder that its row names, and a function that says whether a holder is alive.
IsHeld = Callable[[str, str | None, Callable[[str], bool]], bool]


@dataclass(frozen=True, slots=True)
class RunQuery:
    """Which runs to list. The fields are the arguments of `Store.list_runs`."""

    limit: int
    skip: int = 0
    before: str | None = None
    prefix: str = ""
    search: str = ""
    status: str | None = None
    team: str | None = None
    owner: str | None = None
    account: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    chat: Chat | None = None
    message_id: str | None = None
    ids: Sequence[str] = ()
    only_turns: bool = False
    reuse: str | None = None
    since: float | None = None
    until: float | None = None

    def __post_init__(self) -> None:
        if self.status is not None and self.status not in STATUSES:
            hint = did_you_mean(str(self.status), STATUSES)
            raise ConfigError(f"There is no status {self.status!r:.60}. {hint}")

    @property
    def has_labels(self) -> bool:
        return self.owner is not None or self.account is not None or bool(self.tags or self.reuse)

    @property
    def is_about_chats(self) -> bool:
        return self.chat is not None or self.only_turns


class _Filter(NamedTuple):
    """A condition on the table `runs`, and the values of its parameters.

    Attributes:
        index_name: The index that finds its runs, if there is one. For a tag it is the table `tags`.
    """

    condition: str
    values: Sequence[Any] = ()
    index_name: str = ""


class Listing:
    """Lists the runs in a database, on the store's thread."""

    def __init__(self, database: Database, is_held: IsHeld) -> None:
        self._database = database
        self._is_held = is_held

    def list_runs(self, query: RunQuery) -> list[RunSummary]:
        """Return the summaries of the runs that match."""
        stored_format = self._database.stored_format()
        if stored_format == 1 and query.is_about_chats:
            with self._database.transaction():  # Format 1 has no column for chats, and this migrates it.
                stored_format = self._database.stored_format()
        end = self._end_of_page(query, stored_format)
        if stored_format == 0 or (stored_format == 1 and query.has_labels):
            return []
        select, values = self._select(query, end, stored_format)
        # Many runs may have the same holder, which is probed only once.
        is_alive = cache(self._database.is_alive)

        if query.status in ("queued", "running", "crashed"):
            rows = self._rows_by_holder(query, select, values, is_alive)
        else:
            rows = self._read(select, *values, query.limit, query.skip)
        return [_summary(row, self._shown_status(row, is_alive)) for row in rows]

    def _read(self, select: str, *values: Any) -> list[Any]:
        with self._database.reading_past_damage():
            return self._database.rows(select, *values)

    def _rows_by_holder(
        self, query: RunQuery, select: str, values: list[Any], is_alive: Callable[[str], bool]
    ) -> list[Any]:
        """Return a full page of a status that depends on whether a holder is alive, which no row says."""
        wanted = query.skip + query.limit
        limit = wanted
        while True:
            candidates = self._read(select, *values, limit, 0)
            passing = (row for row in candidates if self._shown_status(row, is_alive) == query.status)
            matches = list(islice(passing, wanted))
            if len(matches) == wanted or len(candidates) < limit:
                return matches[query.skip :]
            limit *= _GROWTH

    def _shown_status(self, row: Sequence[Any], is_alive: Callable[[str], bool]) -> str:
        """Return a row's status, corrected by whether anyone holds the run."""
        id, status, holder = row[:3]
        if status == "running" and not self._is_held(id, holder, is_alive):
            return "crashed"
        if status == "queued" and self._is_held(id, holder, is_alive):
            return "running"
        return str(status)

    def _end_of_page(self, query: RunQuery, stored_format: int) -> int:
        """Return the number below which the runs are to be listed."""
        if query.before is None:
            return MAX_INTEGER
        rows = []
        if stored_format:
            owner_column = "owner" if stored_format > 1 else "NULL"
            rows = self._database.rows(f"SELECT number, {owner_column} FROM runs WHERE id = ?", query.before)
        # Another owner's run counts as unknown, so that paging does not tell which ids exist.
        if not rows or query.owner not in (None, rows[0][1]):
            whose = "" if query.owner is None else f" of the owner {query.owner!r:.60}"
            raise ConfigError(
                f"before: there is no run {query.before!r:.80}{whose}. Give the whole id of the last run on "
                "the previous page. If that has been deleted, give the one above it.",
                code="no_such_run",
            )
        return int(rows[0][0])

    def _select(self, query: RunQuery, end: int, stored_format: int) -> tuple[str, list[Any]]:
        """Return the statement, and the values of all its parameters but LIMIT and OFFSET."""
        filters = self._filters(query, end)
        source = "runs"
        number = "number"
        # PostgreSQL chooses an index by its statistics. SQLite has none, so it is told which to use.
        indexed = [each for each in filters if each.index_name]
        if indexed and stored_format > 1 and not self._database.IS_SHARED:
            rarest = self._rarest(indexed, end)
            if rarest.index_name == "tags":
                # SQLite goes through the left table of a CROSS JOIN first.
                source = "tags CROSS JOIN runs ON number = run"
                number = "run"
                filters[filters.index(rarest)] = _Filter(_IS_TAG, rarest.values)
            else:
                source = f"runs INDEXED BY {rarest.index_name}"
        if query.before is not None and number == "number":
            filters.append(_Filter("number < ?", [end]))

        labels = _LABEL_COLUMNS if stored_format > 1 else _LABEL_COLUMNS_IN_FORMAT_1
        condition = " AND ".join(each.condition for each in filters) or "TRUE"
        order = "id" if query.prefix else f"{number} DESC"
        page = f"FROM {source} WHERE {condition} ORDER BY {order} LIMIT ? OFFSET ?"
        if indexed and self._database.IS_SHARED:
            # The numbers alone can be had from the indexes. If whole rows were asked for, PostgreSQL would go
            # through all runs for a common filter, counting on it to be common among the newest too.
            page = f"FROM runs WHERE number = ANY(ARRAY(SELECT number {page})) ORDER BY {order}"
        select = f"SELECT {_COLUMNS}, {labels} {page}"
        return select, [value for each in filters for value in each.values]

    def _filters(self, query: RunQuery, end: int) -> list[_Filter]:
        filters = []
        if query.prefix:
            filters.append(_Filter("id >= ? AND id < ?", [query.prefix, query.prefix + _LAST_CODE_POINT]))
        if query.chat:
            filters += _chat_filters(query.chat, query.message_id, query.ids)
        elif query.owner is not None:
            filters.append(_Filter("owner = ?", [query.owner], "runs_by_owner"))
        if query.only_turns:
            filters.append(_Filter("chat IS NOT NULL"))
        if query.account is not None:
            filters.append(_Filter("account = ?", [query.account], "runs_by_account"))
        if query.status == "running":
            # A queued run is running as soon as a worker holds it.
            filters.append(_Filter("status IN ('running', 'queued')", [], "runs_by_status"))
            filters.append(_Filter("holder IS NOT NULL"))
        elif query.status is not None:
            stored_status = "running" if query.status == "crashed" else query.status
            filters.append(_Filter("status = ?", [stored_status], "runs_by_status"))
        if query.team is not None:
            filters.append(_Filter("team = ?", [query.team]))
        for name, value in query.tags.items():
            filters.append(_Filter(_HAS_TAG, [name, value, end], "tags"))
        if query.reuse is not None:
            filters.append(_Filter("reuse = ?", [query.reuse], "runs_by_reuse"))
        if query.since is not None:
            filters.append(_Filter("started >= ?", [query.since]))
        if query.until is not None:
            filters.append(_Filter("started < ?", [query.until]))
        if query.search.strip():
            with self._database.reading():
                filters.append(_Filter(*RunSearch(self._database).condition(query.search)))
        return filters

    def _rarest(self, filters: Sequence[_Filter], end: int) -> _Filter:
        """Return the filter that the fewest recent runs pass, which leaves the fewest to test."""
        if len(filters) == 1:
            return filters[0]
        return min(filters, key=lambda each: self._sample(each, end))

    def _sample(self, indexed: _Filter, end: int) -> tuple[int, int]:
        """Return the size and the lowest number of a sample: the newest runs below `end` that pass."""
        if indexed.index_name == "tags":
            numbers = f"SELECT run AS number FROM tags WHERE {_IS_TAG}"
        else:
            numbers = f"SELECT number FROM runs INDEXED BY {indexed.index_name} WHERE {indexed.condition}"
        sample = f"{numbers} AND number < ? ORDER BY number DESC LIMIT {_SAMPLE_SIZE}"
        select = f"SELECT count(*), coalesce(min(number), 0) FROM ({sample})"
        [(count, oldest)] = self._database.rows(select, *indexed.values, end)
        return count, oldest


def _chat_filters(chat: Chat, message_id: str | None, ids: Sequence[str]) -> list[_Filter]:
    """Return the filters for a chat's turns. Only the one that leaves the fewest names an index."""
    filters = [_Filter("coalesce(owner, '') = ?", [chat.owner or ""])]
    if ids:
        # Such an expression keeps the database from going through the whole chat by its index.
        return [*filters, _Filter("chat || '' = ?", [chat.key]), _Filter(f"id IN ({_marks(ids)})", ids)]
    if message_id is not None:
        by_message = _Filter("message_id = ?", [message_id], "runs_by_message")
        return [*filters, _Filter("chat || '' = ?", [chat.key]), by_message]
    return [*filters, _Filter("chat = ?", [chat.key], "runs_by_chat")]


def _marks(values: Sequence[Any]) -> str:
    return ", ".join("?" for _ in values)


def _summary(row: Sequence[Any], status: str) -> RunSummary:
    id, _, _, team, task, started, updated, *usage, owner, account, tags = row
    return RunSummary(
        id, team, task, status, started, updated, Usage(*usage), owner, account, read_tags(tags)
    )
