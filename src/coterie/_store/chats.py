"""How the turns of a chat are named, and the columns by which a store finds them.

A turn is a run called CHAT.NUMBER. An owner's is called CHAT~HASH.NUMBER, with a hash of the owner, so that
many owners can use one name. Anyone could choose such an id for a run, though. A run is a turn only if it
also has the chat's owner.
"""

from __future__ import annotations

import re
from hashlib import sha256
from typing import NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._store.database import Database

# This leaves room in an id for the owner's hash and the turn's number.
MAX_OWNED_CHAT_NAME = 170
_OWNER_HASH_DIGITS = 12
_TURN_ID = re.compile(r"(?P<chat>.+)\.(?P<number>[1-9][0-9]*)")

_CREATE_TABLES = """
ALTER TABLE runs ADD COLUMN chat text;
ALTER TABLE runs ADD COLUMN message_id text;
CREATE INDEX runs_by_chat ON runs (chat, number) WHERE chat IS NOT NULL;
CREATE INDEX runs_by_message ON runs (message_id, number) WHERE message_id IS NOT NULL
"""
_SELECT_LATEST_TURNS = """
SELECT id, turns FROM runs JOIN (
    SELECT max(number) AS latest, count(*) AS turns FROM runs WHERE chat IS NOT NULL AND batch IS NULL
    GROUP BY chat, owner ORDER BY latest DESC LIMIT ? OFFSET ?
) AS chats ON number = latest ORDER BY latest DESC
"""


class Chat(NamedTuple):
    """A chat's name, and its owner if it has one."""

    name: str
    owner: str | None

    @property
    def key(self) -> str:
        """What comes before the number in the ids of its turns. The column `chat` holds this."""
        if self.owner is None:
            return self.name
        if len(self.name) > MAX_OWNED_CHAT_NAME:
            raise ConfigError(
                f"With an owner, a chat's name has at most {MAX_OWNED_CHAT_NAME} characters, "
                f"not {len(self.name)}."
            )
        return f"{self.name}~{sha256(self.owner.encode()).hexdigest()[:_OWNER_HASH_DIGITS]}"

    def turn_id(self, number: int) -> str:
        return f"{self.key}.{number}"


def chat_key_in(id: str) -> str | None:
    """Return the key of the chat whose turn would have this id, or None if no turn could."""
    match = _TURN_ID.fullmatch(id)
    return match["chat"] if match else None


def turn_number_in(id: str) -> int:
    """Return the number of a turn."""
    return int(id.rpartition(".")[2])


def chat_of(id: str, owner: str | None) -> Chat | None:
    """Return the chat whose turn a run with this id and this owner would be, or None if it could be none."""
    key = chat_key_in(id)
    if key is None:
        return None
    name = key.rpartition("~")[0] if owner else key
    if len(name) > MAX_OWNED_CHAT_NAME and owner:
        return None
    chat = Chat(name, owner)
    return chat if chat.key == key else None


def latest_turns(database: Database, limit: int, skip: int) -> list[tuple[str, int]]:
    """Return the id of each chat's latest turn, with the number of its turns. The newest come first."""
    return database.rows(_SELECT_LATEST_TURNS, limit, skip)


def migrate(database: Database) -> None:
    """Add what format 2 needs to find a chat's last turn without listing the others."""
    for statement in _CREATE_TABLES.split(";"):
        database.rows(statement)
    runs = [(chat_key_in(id), number) for id, number in database.rows("SELECT id, number FROM runs")]
    database.execute_many("UPDATE runs SET chat = ? WHERE number = ?", [run for run in runs if run[0]])
