"""Chats. Each turn is a run called CHAT.NUMBER, which begins with the history of the turn before it."""

from __future__ import annotations

from copy import copy
from typing import NamedTuple

from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.redaction import same_but_for_secrets
from coterie._providers.registry import model_from_json
from coterie._runtime.request import RunRequest
from coterie._runtime.result import make_run
from coterie._runtime.start import callers_budget
from coterie._store import Store
from coterie._types.budget import overlay_budget
from coterie._types.record import RunRecord


class Turn(NamedTuple):
    number: int
    record: RunRecord


async def last_turn(store: Store, chat: str) -> Turn | None:
    """Return a chat's newest turn, or None if it has none."""
    prefix = f"{chat}."
    suffixes = [run.id.removeprefix(prefix) for run in await store.list_runs(prefix=prefix)]
    number = max((int(suffix) for suffix in suffixes if suffix.isascii() and suffix.isdigit()), default=0)
    events = await store.read(f"{prefix}{number}") if number else []
    return Turn(number, RunRecord(events)) if events else None


async def request_for_turn(request: RunRequest, store: Store) -> RunRequest:
    """Return a chat's request with the id and the history of its turn.

    The same message again continues a turn that is unfinished. Any other message begins the next turn.
    """
    assert request.chat
    turn = copy(request)
    last = await last_turn(store, request.chat)
    if last is None:
        turn.id = f"{request.chat}.1"
        return turn
    started = last.record.started
    if last.record.status != "done" and same_but_for_secrets(started.task, to_jsonable(request.task)):
        turn.id = started.id
        return turn

    turn.id = f"{request.chat}.{last.number + 1}"
    turn.messages = make_run(last.record).history
    turn.history = turn.messages
    turn.values = started.values | dict(request.values or {})
    turn.model = request.model or model_from_json(last.record.latest_start.model)
    turn.budget = overlay_budget(callers_budget(last.record, with_resumes=False), request.budget)
    return turn
