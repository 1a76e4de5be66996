"""Chats. Each turn is a run called CHAT.NUMBER, which begins with the history of the turn before it.

An owner's turns are called CHAT~HASH.NUMBER, with a hash of the owner, so that many owners can use one name.
Anyone could choose such an id for a run, though. A run is a turn only if it also has the chat's owner.
"""

from __future__ import annotations

import re
from copy import copy
from hashlib import sha256
from typing import NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.redaction import same_but_for_secrets
from coterie._providers.registry import model_from_json
from coterie._runtime.request import RunRequest
from coterie._runtime.result import make_run
from coterie._runtime.start import callers_budget
from coterie._store import Store
from coterie._types.budget import overlay_budget
from coterie._types.record import RunRecord

# This leaves room in an id for the owner's hash and the turn's number.
MAX_OWNED_CHAT_NAME = 170
_OWNER_HASH_DIGITS = 12
_TURN_NUMBER = re.compile("[1-9][0-9]*")


class Turn(NamedTuple):
    number: int
    record: RunRecord


async def last_turn(store: Store, chat: str, owner: str | None = None) -> Turn | None:
    """Return the newest turn of an owner's chat, or of a chat with no owner. Return None if it has none."""
    prefix = _id_prefix(chat, owner)
    return await _newest_of(store, prefix, owner, await _owners_by_number(store, prefix))


async def request_for_turn(request: RunRequest, store: Store) -> RunRequest:
    """Return a chat's request with the id and the history of its turn.

    The same message again continues a turn that is unfinished. Any other message begins the next turn.
    """
    assert request.chat
    prefix = _id_prefix(request.chat, request.owner)
    owners = await _owners_by_number(store, prefix)
    last = await _newest_of(store, prefix, request.owner, owners)

    # A number is passed over if someone else's run has that id.
    number = last.number + 1 if last else 1
    while number in owners:
        number += 1
    turn = copy(request)
    turn.id = f"{prefix}{number}"
    if last is None:
        return turn

    started = last.record.started
    if last.record.status != "done" and same_but_for_secrets(started.task, to_jsonable(request.task)):
        turn.id = started.id
        return turn

    turn.messages = make_run(last.record).history
    turn.history = turn.messages
    turn.values = started.values | dict(request.values or {})
    turn.model = request.model or model_from_json(last.record.latest_start.model)
    turn.budget = overlay_budget(callers_budget(last.record, with_resumes=False), request.budget)
    return turn


def _id_prefix(chat: str, owner: str | None) -> str:
    """Return what comes before the number in the ids of a chat's turns."""
    if owner is None:
        return f"{chat}."
    if len(chat) > MAX_OWNED_CHAT_NAME:
        raise ConfigError(
            f"With an owner, a chat's name has at most {MAX_OWNED_CHAT_NAME} characters, not {len(chat)}."
        )
    owner_hash = sha256(owner.encode()).hexdigest()[:_OWNER_HASH_DIGITS]
    return f"{chat}~{owner_hash}."


async def _owners_by_number(store: Store, prefix: str) -> dict[int, str | None]:
    """Return the owner of each run whose id is this prefix and a number."""
    owners = {}
    for run in await store.list_runs(prefix=prefix):
        suffix = run.id.removeprefix(prefix)
        if _TURN_NUMBER.fullmatch(suffix):
            owners[int(suffix)] = run.owner
    return owners


async def _newest_of(
    store: Store, prefix: str, owner: str | None, owners: dict[int, str | None]
) -> Turn | None:
    numbers = [number for number in owners if owners[number] == owner]
    if not numbers:
        return None
    number = max(numbers)
    events = await store.read(f"{prefix}{number}")
    return Turn(number, RunRecord(events)) if events else None
