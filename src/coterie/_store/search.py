"""Finding runs by the words of their id, team, task, values and answer.

The table `run_words` is an index of those words. Keeping it up to date would cost every commit, so it is
filled a part at a time, well behind the newest runs. A search reads the runs that the index lacks, and so
misses none. The column `runs.indexed` says how much of a run the index has.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from coterie._foundation.references import with_names_only
from coterie._foundation.words import search_terms
from coterie._store.database import Database, in_parts
from coterie._store.outlines import Outline, outlines_by_number

# The index is added to whenever this many more runs have begun.
RUNS_PER_PART = 100
# This many of the newest runs are left out of it. Most have ended by their turn, and are indexed only once.
LAG = 1000
# A part ends early once its runs have had this many terms, since other writers wait for it.
_MAX_TERMS_PER_PART = 50_000
# A term with fewer characters is only matched whole, since too many words begin with it.
_MIN_PREFIX_LENGTH = 3

# These are the values of `runs.indexed`, which is NULL for a run of which the index has nothing.
_WITHOUT_ANSWER = 1
_WITH_ANSWER = 2
_IS_BEHIND = f"(indexed IS NULL OR (indexed = {_WITHOUT_ANSWER} AND status = 'done'))"


class Condition(NamedTuple):
    """A piece of SQL, and the values of its parameters."""

    sql: str
    values: Sequence[Any] = ()


def migrate(database: Database) -> None:
    """Add what format 2 needs to search runs, and index those of format 1."""
    database.rows("ALTER TABLE runs ADD COLUMN indexed integer")
    database.rows(f"CREATE INDEX runs_to_index ON runs (number) WHERE {_IS_BEHIND}")
    if database.IS_SHARED:
        _PostgresWords(database).create()
    RunSearch(database).catch_up()


class RunSearch:
    """The index of a database's runs. Use it on the store's thread, within a transaction."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._words = _PostgresWords(database) if database.IS_SHARED else _SQLiteWords(database)

    def condition(self, query: str) -> Condition:
        """Return a condition on `runs` that holds for those which have every word of a query."""
        database = self._database
        terms = search_terms(query)
        if not terms:
            return Condition("FALSE")
        has_index = database.stored_format() > 1 and self._words.exists()
        unindexed = database.rows(f"SELECT number FROM runs WHERE {_IS_BEHIND if has_index else 'TRUE'}")
        outlines = outlines_by_number(database, [number for (number,) in unindexed])
        numbers = ", ".join(str(outline.number) for outline in outlines if _has_all(outline, terms))
        is_among_them = f"number IN ({numbers})" if numbers else "FALSE"
        if not has_index:
            return Condition(is_among_them)
        select, values = self._words.select(terms)
        return Condition(
            f"number IN ({select} UNION ALL SELECT number FROM runs WHERE {is_among_them})", values
        )

    def add_some(self) -> bool:
        """Index one part of the runs whose turn has come. Return whether there may be more."""
        database = self._database
        last = database.scalar("SELECT coalesce(max(number), 0) FROM runs") - LAG
        # A run that another process is writing to, or indexing, is left for later.
        locking = f"{database.LOCKING} SKIP LOCKED" if database.LOCKING else ""
        select = (
            f"SELECT number, indexed FROM runs WHERE {_IS_BEHIND} AND number <= ? ORDER BY number LIMIT ?"
        )
        states = dict(database.rows(f"{select} {locking}", last, RUNS_PER_PART))
        if not states or not self._words.ensure():
            return False

        database.allow_idling()
        added: dict[int, list[str]] = {}
        numbers_by_state: dict[int, list[int]] = {_WITHOUT_ANSWER: [], _WITH_ANSWER: []}
        size = 0
        for outline in outlines_by_number(database, list(states)):
            if not states[outline.number] or not outline.is_damaged:
                if states[outline.number]:
                    self._words.delete({outline.number: _terms_of(outline, _WITHOUT_ANSWER)})
                added[outline.number] = _terms_of(outline, _WITH_ANSWER)
                size += len(added[outline.number])
            numbers_by_state[_WITH_ANSWER if outline.status == "done" else _WITHOUT_ANSWER].append(
                outline.number
            )
            if size > _MAX_TERMS_PER_PART:
                break
        self._words.add(added)
        for state, numbers in numbers_by_state.items():
            for marks, some in in_parts(numbers):
                database.rows(f"UPDATE runs SET indexed = ? WHERE number IN {marks}", state, *some)
        return len(states) == RUNS_PER_PART or size > _MAX_TERMS_PER_PART

    def catch_up(self) -> None:
        while self.add_some():
            pass

    def remove(self, numbers: Sequence[int]) -> None:
        """Take runs out of the index, before their events are deleted."""
        database = self._database
        states: dict[int, int] = {}
        for marks, some in in_parts(numbers):
            select = f"SELECT number, indexed FROM runs WHERE indexed IS NOT NULL AND number IN {marks}"
            states |= dict(database.rows(select, *some))
        if not states:
            return
        if database.IS_SHARED:
            self._words.delete(dict.fromkeys(states, ()))
            return
        # SQLite's index keeps no copy of the terms, so it must be shown them again in order to delete them.
        for outline in outlines_by_number(database, list(states)):
            if outline.is_damaged:
                database.rows("DROP TABLE run_words")
                database.rows("UPDATE runs SET indexed = NULL")
                return
            self._words.delete({outline.number: _terms_of(outline, states[outline.number])})

    def erase_removed(self) -> None:
        """Leave nothing of the words of removed runs."""
        if not self._database.IS_SHARED and self._words.exists():
            # FTS5 only marks a text as deleted. Its words go when the whole index is merged.
            self._database.rows("INSERT INTO run_words (run_words) VALUES ('optimize')")


def searched_texts(outline: Outline) -> Iterator[str]:
    """Yield the texts within a run's task, its values and its answer."""
    pending = [outline.output, outline.values, outline.task]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += reversed([part for item in value.items() for part in item])
        elif isinstance(value, list):
            pending += reversed(value)
        elif value is not None:
            yield with_names_only(str(value))


def _terms_of(outline: Outline, state: int) -> list[str]:
    if state == _WITHOUT_ANSWER:
        outline = outline._replace(output=None)
    return search_terms(" ".join([outline.id, outline.team, *searched_texts(outline)]))


def _is_prefix(term: str) -> bool:
    """Return whether a term also finds the longer words that begin with it. 17 is not to find 170."""
    return len(term) >= _MIN_PREFIX_LENGTH and not term.isdigit()


def _has_all(outline: Outline, terms: Sequence[str]) -> bool:
    own_terms = f" {' '.join(_terms_of(outline, _WITH_ANSWER))} "
    return all((f" {term}" if _is_prefix(term) else f" {term} ") in own_terms for term in terms)


class _SQLiteWords:
    """An FTS5 table whose rowid is a run's number. It is made when it is first needed."""

    # The terms are already split. The tokenizer `ascii` parts them only at the spaces.
    _CREATE = """
    CREATE VIRTUAL TABLE IF NOT EXISTS run_words
    USING fts5(words, content='', columnsize=0, detail=none, tokenize='ascii')
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def exists(self) -> bool:
        return bool(self._database.rows("SELECT 1 FROM sqlite_master WHERE name = 'run_words'"))

    def ensure(self) -> bool:
        """Make the table, or return False if this SQLite cannot. A search then reads every run."""
        if not self._database.scalar("SELECT sqlite_compileoption_used('ENABLE_FTS5')"):
            return False
        self._database.rows(self._CREATE)
        return True

    def add(self, terms_by_run: dict[int, list[str]]) -> None:
        rows = [(number, " ".join(terms)) for number, terms in terms_by_run.items()]
        self._database.execute_many("INSERT INTO run_words (rowid, words) VALUES (?, ?)", rows)

    def delete(self, terms_by_run: dict[int, Sequence[str]]) -> None:
        rows = [(number, " ".join(terms)) for number, terms in terms_by_run.items()]
        self._database.execute_many(
            "INSERT INTO run_words (run_words, rowid, words) VALUES ('delete', ?, ?)", rows
        )

    def select(self, terms: Sequence[str]) -> Condition:
        # Each term is quoted, so that it is not taken for an operator.
        query = " ".join(f'"{term}"*' if _is_prefix(term) else f'"{term}"' for term in terms)
        return Condition("SELECT rowid FROM run_words WHERE run_words MATCH ?", [query])


class _PostgresWords:
    """A table of tsvectors. A run may have several, since one holds at most a megabyte."""

    _TERMS_PER_ROW = 1200
    _CREATE = """
    CREATE TABLE run_words (run bigint NOT NULL, words tsvector NOT NULL);
    CREATE INDEX run_words_by_run ON run_words (run);
    CREATE INDEX ON run_words USING gin (words)
    """

    def __init__(self, database: Database) -> None:
        self._database = database

    def create(self) -> None:
        self._database.rows(self._CREATE)

    def exists(self) -> bool:
        return True

    def ensure(self) -> bool:
        return True

    def add(self, terms_by_run: dict[int, list[str]]) -> None:
        rows = []
        for number, terms in terms_by_run.items():
            for start in range(0, len(terms), self._TERMS_PER_ROW):
                some = terms[start : start + self._TERMS_PER_ROW]
                rows.append((number, " ".join(f"'{term}'" for term in some)))
        self._database.execute_many("INSERT INTO run_words VALUES (?, ?::tsvector)", rows)

    def delete(self, terms_by_run: dict[int, Sequence[str]]) -> None:
        self._database.rows("DELETE FROM run_words WHERE run = ANY(?)", list(terms_by_run))

    def select(self, terms: Sequence[str]) -> Condition:
        selects = ["SELECT run FROM run_words WHERE words @@ ?::tsquery"] * len(terms)
        queries = [f"'{term}':*" if _is_prefix(term) else f"'{term}'" for term in terms]
        return Condition(" INTERSECT ".join(selects), queries)
