"""The SQL for runs: holding one, appending to its journal, and reading it."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from coterie._foundation.errors import StoreError
from coterie._store.accounts import Accounts, account_keys
from coterie._store.chats import chat_key_in
from coterie._store.codec import Unpacker
from coterie._store.damage import DAMAGE_ERRORS, RunDamaged, check_rows, checksum
from coterie._store.database import MAX_INTEGER, Database
from coterie._store.labels import add_tags, labels_in
from coterie._store.ledger import add_entries
from coterie._store.ledger_entries import Entry
from coterie._store.records import Commit, Lease
from coterie._store.step_rows import unpack_steps
from coterie._types.events import Event, StepEnded

_FIRST_EPOCH = 1

_INSERT_RUN = """
INSERT INTO runs (
    id, team, task, epoch, holder, status, started, chat, batch, account, owner, tags, message_id, reuse
) VALUES (?, ?, ?, ?, ?, 'running', ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING
"""
_UPDATE_TOTALS = """
UPDATE runs SET updated = ?, calls = ?, input_tokens = ?, output_tokens = ?, cost = ?
WHERE number = ? AND epoch = ? AND id = ? AND holder = ? AND status = 'running'
"""
# A commit that ends a run also clears its holder. If that commit is in doubt and is sent again, the run has
# no holder to match, so it is matched by the `updated` time that the first sending wrote.
_UPDATE_TOTALS_AND_STATUS = """
UPDATE runs SET updated = ?, calls = ?, input_tokens = ?, output_tokens = ?, cost = ?, holder = ?, status = ?
WHERE number = ? AND epoch = ? AND id = ? AND (holder = ? OR updated = ?)
"""
_SELECT_EVENTS = """
SELECT run, position, type, data, {checksum} FROM events
WHERE run = (SELECT number FROM runs WHERE id = ?) AND position >= ? AND position < ? ORDER BY position
"""
_SELECT_LATER_STEPS = """
SELECT data FROM runs AS first
JOIN runs AS later ON later.team = first.team AND later.updated >= first.started AND later.id <> first.id
JOIN events ON run = later.number
WHERE first.id = ? AND type = 'step_ended' ORDER BY later.updated DESC, position DESC LIMIT ?
"""
_MAX_LATER_STEPS = 10_000


class Runs:
    """The runs in a database. Each method does the work of its namesake in `Store`, on the store's thread."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._token = database.holder_token
        self._held_epochs = database.held_epochs
        self._accounts = Accounts(database)
        # The keys of the accounts that each run that we hold spends from, if it has any.
        self._account_keys: dict[Lease, list[str]] = {}

    # Holding a run

    def create(self, id: str, team: str, task: str, first: Commit) -> Lease | None:
        """Add a run with its first events, and hold it. Return None if the id is taken."""
        database = self._database
        labels = labels_in(first)
        database.announce_holder()
        with database.transaction():
            row = (id, team, task, _FIRST_EPOCH, self._token, first.at, chat_key_in(id), *labels)
            number = database.insert(_INSERT_RUN, *row, key="number")
            if number is None:
                return None
            lease = Lease(id, number, _FIRST_EPOCH)
            if labels.batch:
                self._accounts.add(labels.batch)
            if labels.tags:
                add_tags(database, number, labels.tags)
            self._write([(lease, first)])
        self._note_held(lease, account_keys(labels.batch, labels.account))
        return lease

    def acquire(self, id: str, ticket: float | None) -> Lease:
        """Become the holder of a run, in its next epoch."""
        database = self._database
        database.announce_holder()
        with database.transaction():
            rows = database.rows(
                f"SELECT number, epoch, holder, batch, account FROM runs WHERE id = ? {database.LOCKING}", id
            )
            if not rows:
                raise StoreError(f"Run {id} is no longer in {database.name}.")
            number, epoch, holder, batch, account = rows[0]

            if ticket is None:
                may_take = not self.is_held(id, holder, database.is_alive)
            else:
                may_take = database.record_ticket(number, ticket)
            if not may_take:
                raise StoreError(
                    f"Run {id} is being run right now. Wait for it, or cancel it.", code="run_busy"
                )

            # Any request to cancel was meant for the previous holder.
            database.inbox.delete_cancellations(id)
            self.forget_previous_holder(holder)
            lease = Lease(id, number, epoch + 1)
            database.rows(
                "UPDATE runs SET epoch = ?, holder = ? WHERE number = ?", lease.epoch, self._token, number
            )
            keys = account_keys(batch, account)
            self._accounts.drop_unsent_holds(keys, number)
        self._note_held(lease, keys)
        return lease

    def _note_held(self, lease: Lease, keys: list[str]) -> None:
        self._held_epochs[lease.id] = lease.epoch
        if keys:
            self._account_keys[lease] = keys

    def release(self, lease: Lease) -> None:
        """Stop holding a run. Nothing changes if it has been taken again since the lease was granted."""
        if self._held_epochs.get(lease.id) == lease.epoch:
            del self._held_epochs[lease.id]
        self._account_keys.pop(lease, None)
        is_ours = "number = ? AND epoch = ? AND holder = ?"
        values = (lease.number, lease.epoch, self._token)
        # A run's last commit has usually cleared the holder, and looking is cheaper than a transaction.
        if self._database.rows(f"SELECT 1 FROM runs WHERE {is_ours}", *values):
            with self._database.transaction():
                self._database.rows(f"UPDATE runs SET holder = NULL WHERE {is_ours}", *values)

    def is_held(self, id: str, holder: str | None, is_alive: Callable[[str], bool]) -> bool:
        """Return whether the holder that a run's row names really holds it."""
        if not holder:
            return False
        if holder == self._token:
            return id in self._held_epochs
        return is_alive(holder)

    def forget_previous_holder(self, holder: str | None) -> None:
        """Tidy up after the process that held a run last, if it has died."""
        if holder and holder != self._token:
            self._database.forget_holder(holder)

    # Appending to journals

    def append(self, commits: Sequence[tuple[Lease, Commit]]) -> list[StoreError | None]:
        """Write the commits of any number of runs in one transaction.

        Returns:
            For each commit, None if it was written, or an error if its lease is out of date. Such an error
            does not affect the other commits.
        """
        with self._database.transaction():
            return self._write(commits)

    def _write(self, commits: Sequence[tuple[Lease, Commit]]) -> list[StoreError | None]:
        errors: list[StoreError | None] = []
        handled_messages: list[int] = []
        blobs: list[tuple[str, str]] = []
        events: list[tuple[int, int, str, str, int]] = []
        spending: list[Entry] = []
        shared_spending: list[tuple[list[str], Lease, list[tuple[int, str, str]]]] = []
        for lease, commit in commits:
            if not self._update_summary(lease, commit):
                errors.append(StoreError(f"Run {lease.id} was taken over or removed by another process."))
                continue
            errors.append(None)
            handled_messages += commit.handled_messages
            blobs += commit.blobs
            events += [(lease.number, *row, checksum(lease.number, *row)) for row in commit.rows]
            if commit.spending and not self._was_committed(lease, commit):
                spending += commit.spending
            if lease in self._account_keys:
                shared_spending.append((self._account_keys[lease], lease, commit.rows))

        database = self._database
        if shared_spending:
            self._accounts.follow_commits(shared_spending)
        if spending:
            add_entries(database, spending)
        if handled_messages:
            database.inbox.delete(handled_messages)
        # Blobs go in sorted order, or two writers of the same blobs could each wait for the other.
        if blobs:
            database.execute_many(database.INSERT_BLOB, sorted(blobs))
        # An event may be there already, since a commit that is in doubt is sent again.
        database.execute_many("INSERT INTO events VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING", events)
        return errors

    def _was_committed(self, lease: Lease, commit: Commit) -> bool:
        """Return whether a commit that was in doubt, and is being sent again, did get through."""
        if not self._database.is_trying_again:
            return False
        select = "SELECT 1 FROM events WHERE run = ? AND position = ?"
        return bool(self._database.rows(select, lease.number, commit.rows[0][0]))

    def _update_summary(self, lease: Lease, commit: Commit) -> bool:
        """Bring a run's row up to date. Return False, and change nothing, if the lease is out of date."""
        usage = commit.usage
        totals = (commit.at, usage.calls, usage.input_tokens, usage.output_tokens, usage.cost)
        ownership = (lease.number, lease.epoch, lease.id, self._token)
        next_holder = None
        if commit.status == "running":
            # Setting the status rewrites a page of its index even if it stays the same, so a run that is
            # still running leaves it alone.
            if self._database.update(_UPDATE_TOTALS, *totals, *ownership):
                return True
            next_holder = self._token
        changed = self._database.update(
            _UPDATE_TOTALS_AND_STATUS, *totals, next_holder, commit.status, *ownership, commit.at
        )
        return changed > 0

    # Reading

    def read(self, id: str, start: int, stop: int | None) -> list[Event]:
        """Return a run's events from position `start` up to `stop`, or to the end."""
        if not self._database.is_set_up():
            return []
        with self._database.reading():
            events = self._read_checked(id, start, stop)
            is_all_there_is = start == 0 and (stop is None or not events)
            if not is_all_there_is or _has_end(events) or not self._is_done(id):
                return events
            # On PostgreSQL, the run may have ended between two of these statements, or have been removed.
            whole = self._read_checked(id, 0, None)
            if not _has_end(whole) and self._is_done(id):
                raise self._damaged(id, "its last events are missing")
            return whole[:stop]

    def _read_checked(self, id: str, start: int, stop: int | None) -> list[Event]:
        database = self._database
        select = _SELECT_EVENTS.format(checksum="checksum" if database.stored_format() > 1 else "NULL")
        try:
            rows = database.rows(select, id, start, MAX_INTEGER if stop is None else stop)
            check_rows(rows, start)
            unpacker = Unpacker(database.blob_reader([data for *_, data, _ in rows]))
            return [unpacker.unpack(event_type, data) for *_, event_type, data, _ in rows]
        except UnicodeDecodeError:
            raise self._damaged(id, "some of its text is not as it was written") from None
        except DAMAGE_ERRORS as error:
            raise self._damaged(id, error) from None

    def _is_done(self, id: str) -> bool:
        return bool(self._database.rows("SELECT 1 FROM runs WHERE id = ? AND status = 'done'", id))

    def _damaged(self, id: str, cause: object) -> StoreError:
        return RunDamaged(
            f"Run {id} in {self._database.name} is damaged: {cause}. Restore the store from a backup, or "
            "delete the run with `coterie rm`."
        )

    def later_steps(self, id: str) -> list[StepEnded]:
        """Return the newest steps, without their results, of the other runs of a team since a run began."""
        database = self._database
        with database.reading():
            rows = database.rows(_SELECT_LATER_STEPS, id, _MAX_LATER_STEPS)
            return unpack_steps(database, [data for (data,) in rows])

    def is_restored(self, id: str) -> bool:
        """Return whether a run is unfinished, and was so when its store was restored from a backup."""
        if self._database.stored_format() < 2:
            return False
        select = "SELECT 1 FROM runs WHERE id = ? AND is_restored = 1 AND status <> 'done'"
        return bool(self._database.rows(select, id))


def _has_end(events: Sequence[Event]) -> bool:
    return any(event.type == "run_ended" for event in reversed(events))
