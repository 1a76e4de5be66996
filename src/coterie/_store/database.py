"""What a store needs of a database. `SQLite` and `Postgres` provide it.

Both databases have these tables. Their names and columns are part of the stored format, so a few differ from
the words that the Python uses.

- `runs` has a row for each run: its holder and epoch (a `Lease`), and its status and totals (a `RunSummary`).
- `tags` has a row for each tag of each run. See `labels`.
- `run_words` has the words by which runs are found. See `search`.
- `events` has the journals, one row for each event.
- `blobs` has the long texts that events refer to by hash. All runs share them.
- `letters` has the inbox messages (`InboxMessage`).
- `scopes`, `memories`, `words` and `pending_vectors` have the long-term memories.
- `batches`, `batch_labels`, `batch_rows` and `removed_rows` say which batch is which. See `batches`.
- `batch_calls` and `row_notes` have what the viewer shows of batches. See `batch_notes`.
- `accounts`, `spending` and `holds` have the budgets that runs share, their spending by day, and their
  reservations.
- `ledger` has what has been spent, by day and by label. It outlives the runs.
- `servers` has how far each model's server has billed past what was reserved.
- `locks`, in PostgreSQL only, has the holder of each named lock.
- `heartbeats`, in PostgreSQL only, says until when each holder behind a pooler counts as alive.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from coterie._foundation.errors import StoreError
from coterie._store.records import FORMAT_VERSION

if TYPE_CHECKING:
    from coterie._store.accounts import BalanceCheck
    from coterie._store.inbox import Inbox
    from coterie._store.memories import Memories

T = TypeVar("T")

# This is above any id or position, and still fits the 64-bit integers of both databases.
MAX_INTEGER = 2**62
_VALUES_PER_STATEMENT = 500


def in_parts(values: Iterable[T]) -> Iterator[tuple[str, list[T]]]:
    """Yield as many values at a time as one statement takes, after their marks, such as "(?, ?, ?)"."""
    remaining = iter(values)
    while part := list(islice(remaining, _VALUES_PER_STATEMENT)):
        yield f"({', '.join('?' * len(part))})", part


class Database(ABC):
    """One connection to a database. It is used only on its store's thread.

    Statements mark their parameters with `?`, whatever the database. Those that SQLite runs may use
    nothing that is newer than its version 3.34, such as RETURNING.

    Attributes:
        name: The path or URL to show to a user. It holds no password.
        holder_token: The random text that stands for this connection in the `holder` column of `runs`.
        held_epochs: The epoch of each run that this connection holds, by the run's id.
        balance_checks: The calls that wait to see their account's balance, by its key, their run's number and
            their path. Any thread may add and remove them.
        inbox: The messages that wait for runs.
        memories: The long-term memories.
    """

    # Whether processes on several hosts can use the database.
    IS_SHARED: ClassVar[bool] = False
    # The clause that makes a SELECT lock its rows until the transaction ends, where one is needed.
    LOCKING: ClassVar[str] = ""
    # What follows the columns of a table that is only reached by its primary key, to keep it in one tree.
    KEYED_TABLE: ClassVar[str] = ""
    # What comes before VALUES in an INSERT that gives a number which the database would otherwise assign.
    OWN_NUMBERS: ClassVar[str] = ""
    # The statement that adds a blob. It mends a damaged one, or each new run with that text would be damaged.
    INSERT_BLOB: ClassVar[str]

    def __init__(self, name: str, holder_token: str, inbox: Inbox, memories: Memories) -> None:
        self.name = name
        self.holder_token = holder_token
        self.held_epochs: dict[str, int] = {}
        self.balance_checks: dict[tuple[str, int, str], BalanceCheck] = {}
        self.inbox = inbox
        self.memories = memories

    @property
    def folder(self) -> Path | None:
        """The folder of the database's file, or None if it has no file."""
        if self.IS_SHARED or self.name == ":memory:":
            return None
        return Path(self.name).resolve().parent

    # Statements

    @abstractmethod
    def execute(self, statement: str, *values: Any) -> Iterable[Any]:
        """Run a statement, and return its rows. They may be fetched only as they are iterated."""

    def rows(self, statement: str, *values: Any) -> list[Any]:
        """Run a statement to its end, and return all of its rows."""
        return list(self.execute(statement, *values))

    def scalar(self, statement: str, *values: Any) -> Any:
        """Run a statement that gives one row of one column, and return that value."""
        return self.rows(statement, *values)[0][0]

    @abstractmethod
    def update(self, statement: str, *values: Any) -> int:
        """Run an INSERT, an UPDATE or a DELETE, and return how many rows it changed."""

    @abstractmethod
    def insert(self, statement: str, *values: Any, key: str) -> int | None:
        """Run an INSERT of one row. Return the number that its column `key` got, or None on a conflict."""

    @abstractmethod
    def execute_many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        """Run a statement for each row of values."""

    def reading_past_damage(self) -> AbstractContextManager[None]:
        """Return a block in which stored bytes that are no text are read as U+FFFD, and raise nothing."""
        return nullcontext()

    # Transactions

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Return a transaction for writing. The first one creates the tables, or migrates them."""

    @abstractmethod
    def reading(self) -> AbstractContextManager[None]:
        """Return a transaction for reading, which leaves an empty database empty."""

    def snapshot(self) -> AbstractContextManager[None]:
        """Return a transaction for reading, whose statements all see the database as it was at one time."""
        return self.reading()

    def stream(self, select: str, rows_per_fetch: int) -> Iterable[Any]:
        """Return a query's rows without holding them all in memory. Call it within a transaction."""
        return self.execute(select)

    def allow_idling(self) -> None:  # noqa: B027
        """Relax the time-out for this transaction, which has long work to do between its statements."""

    def attempt(self, work: Callable[[], T]) -> T:
        """Call `work` and return its result. A database may call it again after a failure that passes."""
        return work()

    @property
    def is_trying_again(self) -> bool:
        """Whether `attempt` has called the present work before, so that it may have been committed."""
        return False

    @abstractmethod
    def exclusive(self, name: str) -> AbstractContextManager[object]:
        """Return a lock across processes. Entering it raises `TimeoutError` at once if another has it."""

    def has_lost(self, name: str) -> bool:
        """Return whether another process has taken an `exclusive` lock of ours while we were cut off."""
        return False

    # The database as a whole

    @abstractmethod
    def stored_format(self) -> int:
        """Return the format that the database is in, or 0 if it is empty. This writes nothing.

        Raises:
            StoreError: It belongs to another program, or to a newer Coterie.
        """

    @abstractmethod
    def set_format(self, version: int) -> None:
        """Record the format that the database is in, as part of the present transaction."""

    def is_set_up(self) -> bool:
        """Return whether the database has Coterie's tables, in any format. It raises as `stored_format`."""
        return self.stored_format() > 0

    @abstractmethod
    def columns(self, table: str) -> list[str]:
        """Return the names of a table's columns. There are none if there is no such table."""

    @abstractmethod
    def last_number(self, table: str, column: str) -> int:
        """Return the highest number that a column has been given, if that outlasts its row, or else 0."""

    @abstractmethod
    def set_last_number(self, table: str, column: str, number: int) -> None:
        """Have the numbers of a table's new rows go on from this one."""

    @abstractmethod
    def connect_again(self) -> Database | None:
        """Return another connection, for use on another thread, or None if the database is in memory."""

    def _check_version(self, version: int) -> None:
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self.name} was written by a newer Coterie (format {version}; this one reads up to "
                f"{FORMAT_VERSION}), and was left as it is. Upgrade Coterie to open it."
            )

    @abstractmethod
    def explain(self, error: Exception) -> str:
        """Return what an error from the driver means, in sentences for a user."""

    @abstractmethod
    def close(self) -> None:
        """Close the connection, after which others see that this holder is gone."""

    # The holders of runs

    @abstractmethod
    def is_alive(self, holder: str) -> bool:
        """Return whether the connection that has this holder token is still open, in any process."""

    @abstractmethod
    def announce_holder(self) -> None:
        """Make `is_alive` true of our own token while we hold anything. Call it outside a transaction."""

    def keep_alive(self) -> None:  # noqa: B027
        """Keep `is_alive` true of our own token. Call it between jobs, several times a second."""

    def heartbeat_of_run(self, id: str) -> float | None:
        """Return a number that changes with each heartbeat of another process that holds a run.

        It is None if there is no such holder, if its heartbeat has expired, or if it needs none.
        """
        return None

    def heartbeat_of_lock(self, name: str) -> float | None:
        """Do as `heartbeat_of_run`, for the holder of an `exclusive` lock."""
        return None

    def forget_holder(self, holder: str) -> None:  # noqa: B027
        """Remove whatever a holder that is gone had set up to announce itself."""

    def record_ticket(self, run_number: int, ticket: float) -> bool:
        """Record a worker's ticket on a run. Return False, and change nothing, if the run has a newer one."""
        raise StoreError(f"Workers need a PostgreSQL store, and {self.name} is none.")

    # Blobs

    def read_blob(self, blob_hash: str) -> str:
        """Return the text of a blob, or raise `LookupError`."""
        rows = self.rows("SELECT text FROM blobs WHERE hash = ?", blob_hash)
        if not rows:
            raise LookupError(f"no blob {blob_hash}")
        return str(rows[0][0])

    def blob_reader(self, packed_events: list[str]) -> Callable[[str], str]:
        """Return a function like `read_blob`, for which these events' blobs may have been fetched ahead."""
        return self.read_blob

    def keep_writers_out(self) -> None:  # noqa: B027
        """Wait for the transactions that write to runs, and let no other begin until this one ends."""

    # What has been deleted

    def shrink(self) -> None:  # noqa: B027
        """Give the space of removed runs back to the system, if that is quick and is left to us."""

    def may_purge(self) -> bool:
        """Return whether we have the right to `purge`."""
        return True

    @abstractmethod
    def purge(self, tables: Sequence[str]) -> bool:
        """Rewrite the files of these tables, to leave no deleted bytes. Return False if that is prevented."""
