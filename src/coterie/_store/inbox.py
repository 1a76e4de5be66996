"""The SQL for inboxes, in which anyone can leave a run an answer or a request to cancel."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from coterie._foundation.redaction import redact_value, register_environment, register_pasted
from coterie._store.database import Database, in_parts
from coterie._store.records import InboxMessage

_INSERT = "INSERT INTO letters (run, at, question, value) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
_SELECT_QUESTIONS = """
SELECT type, data FROM events WHERE run = (SELECT number FROM runs WHERE id = ?)
AND type IN ('question', 'answer') AND data LIKE ? ORDER BY position DESC
"""


class AddressedMessage(NamedTuple):
    """An inbox message, with the id of the run that it is for."""

    run_id: str
    message: InboxMessage


class Inbox:
    """The messages that wait for any run in a database. It is used only on the store's thread.

    A message stays until the run commits the events that deal with it.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._last_polled_number = 0

    def add(self, run_id: str, message: InboxMessage) -> bool:
        """Add a message. Return False, and add nothing, if its question already has an answer."""
        register_environment()
        register_pasted(message.value)
        answer = redact_value(message.value)
        if answer is not message.value:
            logging.getLogger("coterie").warning(
                "A secret was removed from the answer to %s.", message.question
            )
        with self._database.transaction():
            value = json.dumps(answer)
            if not self._database.update(_INSERT, run_id, message.at, message.question, value):
                return False
            # This comes after the insert, which waits for any commit that is taking an earlier answer.
            if message.question and self._is_closed(run_id, message.question):
                self._database.rows(
                    "DELETE FROM letters WHERE run = ? AND question = ?", run_id, message.question
                )
                return False
            return True

    def _is_closed(self, run_id: str, question_id: str) -> bool:
        """Return whether a run has taken an answer to a question, or has withdrawn it."""
        for event_type, data in self._database.rows(_SELECT_QUESTIONS, run_id, f'%"{question_id}"%'):
            if json.loads(data)["id"] == question_id:
                return bool(event_type == "answer")
        return False

    def read(self, run_id: str) -> list[InboxMessage]:
        """Return the messages that wait for a run, oldest first."""
        return [message for _, message in self._select("run = ?", run_id)]

    def runs_with_answers(self) -> dict[str, int]:
        """Return the number of the newest waiting answer, by the id of each run that has any."""
        return {run_id: message.number for run_id, message in self._select("question IS NOT NULL")}

    def poll(self, run_ids: Sequence[str]) -> list[AddressedMessage]:
        """Return the messages that are new since the last poll. Some may be for runs other than these."""
        arrived = self._select("number > ?", self._last_polled_number)
        if arrived:
            self._last_polled_number = arrived[-1].message.number
        return arrived

    def delete(self, numbers: Iterable[int]) -> None:
        """Delete messages by number, within the caller's transaction."""
        self._database.execute_many("DELETE FROM letters WHERE number = ?", [(number,) for number in numbers])

    def delete_cancellations(self, run_id: str) -> None:
        """Delete the requests to cancel a run, within the caller's transaction."""
        self._database.rows("DELETE FROM letters WHERE run = ? AND question IS NULL", run_id)

    def delete_all(self, run_ids: Iterable[str]) -> None:
        """Delete every message for these runs, within the caller's transaction."""
        for marks, some_ids in in_parts(run_ids):
            self._database.rows(f"DELETE FROM letters WHERE run IN {marks}", *some_ids)

    def _select(self, condition: str, *values: Any) -> list[AddressedMessage]:
        if not self._database.is_set_up():
            return []
        select = f"SELECT run, at, question, value, number FROM letters WHERE {condition} ORDER BY number"
        messages = []
        for run_id, at, question, value, number in self._database.rows(select, *values):
            message = InboxMessage(at, question, json.loads(value), number)
            messages.append(AddressedMessage(run_id, message))
        return messages


class PostgresInbox(Inbox):
    """The inbox of a PostgreSQL store, where a message may be committed after one with a higher number."""

    def __init__(self, database: Database) -> None:
        super().__init__(database)
        self._polled_numbers: set[int] = set()

    def poll(self, run_ids: Sequence[str]) -> list[AddressedMessage]:
        """Return the messages for these runs that the last poll did not see, whatever their numbers."""
        waiting = self._select("run = ANY(?)", list(run_ids))
        arrived = [entry for entry in waiting if entry.message.number not in self._polled_numbers]
        self._polled_numbers = {entry.message.number for entry in waiting}
        return arrived
