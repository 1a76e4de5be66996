"""The SQL that takes a person out of what outlives runs: memories, batches, accounts and the ledger."""

from __future__ import annotations

import json
import secrets
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from coterie._foundation.names import mentions
from coterie._store.accounts import named_key
from coterie._store.database import Database, in_parts
from coterie._store.labels import read_tags

# This stands in the ledger for every owner who has been erased.
ERASED = "(erased)"

_SELECT_AUTHORED = "SELECT name, id, run, owner FROM memories JOIN scopes ON scope = number WHERE run NOTNULL"
_SELECT_SCOPES_OF_ONE_AUTHOR = """
SELECT name FROM scopes WHERE number IN (SELECT scope FROM memories WHERE owner = ?)
AND NOT EXISTS (SELECT 1 FROM memories WHERE scope = number AND coalesce(owner, '') <> ?)
"""
_SELECT_USERS_OF_ACCOUNT = """
SELECT owner FROM ledger WHERE account = ? UNION SELECT owner FROM runs WHERE account = ?
"""
_SELECT_BATCHES_OF_OWNER = """
SELECT id FROM batch_labels WHERE owner = ? UNION SELECT batch FROM batch_calls WHERE owner = ?
"""
_SELECT_CALLS_BY_TAGS = "SELECT tags, sum(calls) FROM ledger WHERE tags <> '' GROUP BY tags"

Tag = tuple[str, str]


class AuthoredMemory(NamedTuple):
    """A memory's scope and id, and the id and the owner of the run that wrote it."""

    scope: str
    id: int
    run: str
    owner: str | None


class PersonalRows:
    """Finds and erases a person's rows. Use it on the store's thread. Finding them writes nothing."""

    def __init__(self, database: Database) -> None:
        self._database = database

    # Finding

    def scope_names(self) -> list[str]:
        """Return the name of every scope, even of one whose memories have all been forgotten."""
        if not self._database.columns("scopes"):
            return []
        return [name for (name,) in self._database.rows("SELECT name FROM scopes ORDER BY name")]

    def memories_by_owner(self, owner: str) -> list[AuthoredMemory]:
        return self._authored("owner = ?", owner)

    def memories_in_scope(self, scope: str) -> list[AuthoredMemory]:
        return self._authored("name = ?", scope)

    def memories_by_runs(self, ids: Collection[str]) -> list[AuthoredMemory]:
        return [found for marks, some in in_parts(ids) for found in self._authored(f"run IN {marks}", *some)]

    def memories_by_runs_that_begin(self, beginning: str) -> list[AuthoredMemory]:
        return self._authored("substr(run, 1, ?) = ?", len(beginning), beginning)

    def _authored(self, condition: str, *values: Any) -> list[AuthoredMemory]:
        if "run" not in self._database.columns("memories"):
            return []
        rows = self._database.rows(f"{_SELECT_AUTHORED} AND {condition}", *values)
        return [AuthoredMemory(*row) for row in rows]

    def batches_of(self, owner: str) -> list[str]:
        if self._database.stored_format() < 2:
            return []
        return [id for (id,) in self._database.rows(_SELECT_BATCHES_OF_OWNER, owner, owner)]

    def scopes_written_only_by(self, owner: str) -> list[str]:
        if "owner" not in self._database.columns("memories"):
            return []
        return [name for (name,) in self._database.rows(_SELECT_SCOPES_OF_ONE_AUTHOR, owner, owner)]

    def accounts_of(self, owners: Sequence[str]) -> list[str]:
        """Return the accounts that only these owners have used, and that have one's name in their own."""
        database = self._database
        if not owners or database.stored_format() < 2:
            return []
        accounts = []
        for (key,) in database.rows("SELECT name FROM accounts ORDER BY name"):
            account = key.removeprefix(named_key(""))
            if account != key and any(mentions(account, owner) for owner in owners):
                users = {owner for (owner,) in database.rows(_SELECT_USERS_OF_ACCOUNT, account, account)}
                if users.issubset(owners) and (users or account in owners):
                    accounts.append(account)
        return accounts

    # Erasing

    def erase_scope(self, scope: str) -> None:
        """Forget a scope's memories, and its name."""
        # The row stays, since other processes keep a scope's vectors under its number.
        self._database.memories.forget(scope, None, new_name=_nameless())

    def erase_batch(self, id: str) -> None:
        """Delete all that is known of a batch whose runs are gone."""
        database = self._database
        with database.transaction():
            for table in ("batch_rows", "removed_rows", "batch_calls", "row_notes"):
                database.rows(f"DELETE FROM {table} WHERE batch = ?", id)
            database.rows("DELETE FROM claims WHERE substr(run, 1, ?) = ?", len(id) + 1, f"{id}.")
            database.rows("DELETE FROM spending WHERE account = ?", id)
            database.rows("DELETE FROM accounts WHERE name = ?", id)
            for table in ("batches", "batch_labels"):
                database.rows(f"DELETE FROM {table} WHERE id = ?", id)

    def erase_tags_of_runs(self, tags_by_number: dict[int, dict[str, str]]) -> None:
        """Take out of the ledger each tag under which only these runs have spent. They are about to go."""
        database = self._database
        with database.transaction():
            database.allow_idling()
            others_calls: Counter[Tag] = Counter()
            for column, calls in database.rows(_SELECT_CALLS_BY_TAGS):
                others_calls.update(dict.fromkeys(read_tags(column).items(), int(calls)))
            for number, tags in tags_by_number.items():
                for (calls,) in database.rows("SELECT calls FROM runs WHERE number = ?", number):
                    others_calls.subtract(dict.fromkeys(tags.items(), calls))
            own = {tag for tags in tags_by_number.values() for tag in tags.items()}
            self._drop_tags({tag for tag in own if others_calls[tag] <= 0}, "tags <> ''")

    def erase_tags_that_name(self, name: str, owner: str | None) -> None:
        """Take the tags that have a name in them out of one owner's spend, or out of that with no owner."""
        with self._database.transaction():
            self._database.allow_idling()
            tags = self._tags_in_ledger("owner = ?", owner or "")
            self._drop_tags({tag for tag in tags if mentions(tag[1], name)}, "owner = ?", owner or "")

    def erase_owners(self, owners: Sequence[str], accounts: Collection[str]) -> None:
        """Keep the spend of owners whose runs are gone, without what could tell whose it was."""
        with self._database.transaction():
            self._database.allow_idling()
            tags_by_owner = self._database.rows("SELECT DISTINCT owner, tags FROM ledger WHERE tags <> ''")
            others = {
                tag for owner, tags in tags_by_owner if owner not in owners for tag in read_tags(tags).items()
            }
            for account in accounts:
                self._rename_account(account)
            for owner in owners:
                own = self._tags_in_ledger("owner = ?", owner)
                private = {tag for tag in own if tag not in others or mentions(" ".join(tag), owner)}
                self._drop_tags(private, "owner = ?", owner)
                self._relabel("owner", ERASED, "owner = ?", owner)

    def _tags_in_ledger(self, condition: str, *values: Any) -> set[Tag]:
        rows = self._database.rows(f"SELECT DISTINCT tags FROM ledger WHERE {condition}", *values)
        return {tag for (column,) in rows for tag in read_tags(column).items()}

    def _drop_tags(self, private: set[Tag], condition: str, *values: Any) -> None:
        select = f"SELECT day, key, tags FROM ledger WHERE {condition}"
        for day, key, column in self._database.rows(select, *values):
            tags = read_tags(column)
            kept = dict(tag for tag in tags.items() if tag not in private)
            if kept != tags:
                self._relabel_row(day, key, "tags", json.dumps(kept, sort_keys=True) if kept else "")

    def _rename_account(self, account: str) -> None:
        keys = (named_key(_nameless()), named_key(account))
        self._database.rows("UPDATE accounts SET name = ? WHERE name = ?", *keys)
        self._database.rows("UPDATE spending SET account = ? WHERE account = ?", *keys)
        self._relabel("account", ERASED, "account = ?", account)

    def _relabel(self, column: str, label: str, condition: str, *values: Any) -> None:
        for day, key in self._database.rows(f"SELECT day, key FROM ledger WHERE {condition}", *values):
            self._relabel_row(day, key, column, label)

    def _relabel_row(self, day: int, key: str, column: str, label: str) -> None:
        # The key is a hash of the labels, against which a guess of the name could be tested.
        update = f"UPDATE ledger SET key = ?, {column} = ? WHERE day = ? AND key = ?"
        self._database.rows(update, secrets.token_hex(11), label, day, key)


def _nameless() -> str:
    return f"{ERASED} {secrets.token_hex(8)}"
