"""Chats. Each turn is a run, which begins with the history of the turn before it.

Turns run one after another. A message waits while any turn of its chat is running, and then tries to create
the run with the next number. Only one process can, and the others go back to waiting. Within a process, the
messages of a chat queue, so they take their turns in the order in which they came.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from typing import Any
from weakref import WeakValueDictionary

from coterie._foundation.errors import ConfigError, StoreError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.redaction import same_but_for_secrets
from coterie._providers.recorded import model_from_json
from coterie._runtime.request import HostOptions, RunRequest
from coterie._runtime.start import callers_budget
from coterie._store import RunSummary, Store
from coterie._store.chats import Chat, chat_key_in, turn_number_in
from coterie._store.open import summary_of
from coterie._team.member import name_of
from coterie._team.step_resources import current_resources
from coterie._types.answers import bad_answer, stands_for
from coterie._types.budget import overlay_budget
from coterie._types.history.state import ChatState
from coterie._types.history.turns import history_after, with_late_answers
from coterie._types.record import RunRecord, start_of
from coterie._types.run import Run

# It starts or continues a turn. If told that the turn is new, it raises `TurnTaken` where the id is in use.
RunTurn = Callable[[RunRequest, bool], Awaitable[Run[Any]]]

_UNDER_WAY = ("running", "queued")
# A message that waits for another process looks again after this many seconds, and then less and less often.
_FIRST_POLL_INTERVAL = 0.005
_MAX_POLL_INTERVAL = 0.2
# An answer that no open turn waits for is looked for in this many of the latest turns.
_TURNS_TO_SEARCH = 20


class _Queue:
    """The messages to one chat that are under way in this process. The lock serves them in order."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.last: IncomingMessage | None = None


_queues: WeakValueDictionary[tuple[object, ...], _Queue] = WeakValueDictionary()


class TurnTaken(Exception):
    """Another process has begun a turn with the number that this message was to have."""


async def last_turn(store: Store, chat: Chat) -> RunRecord | None:
    """Return a chat's newest turn, or None if it has none."""
    newest = await store.list_runs(chat=chat, limit=1)
    return await _read(store, newest[0].id) if newest else None


class IncomingMessage:
    """One message to a chat, from when it arrives until its turn stops.

    Args:
        request: The message, with the name of its chat.
        host: What the host adds to it.
        store: The chat's store.
        inherits_settings: Whether a turn takes the model, budget and values of the turn before it. A server's
            do not, since it says what they are now.
    """

    def __init__(
        self, request: RunRequest, host: HostOptions, store: Store, *, inherits_settings: bool
    ) -> None:
        assert request.chat
        self._chat = Chat(request.chat, request.owner)
        self._request = request
        self._host = host
        self._store = store
        self._inherits_settings = inherits_settings
        self._team_name = name_of(request.team)
        self._task = to_jsonable(request.task)
        self._turn_id: str | None = None

    async def send(self, run_turn: RunTurn) -> Run[Any]:
        """Return the message's turn once it has stopped. It is a new one, unless the message is a repeat."""
        self._refuse_within_own_chat()
        if self._request.answers:
            return await self._continue(await self._turn_that_asked(), run_turn)
        queue = _queues.setdefault((asyncio.get_running_loop(), self._store, self._chat.key), _Queue())
        previous = queue.last
        queue.last = self
        # A message that repeats the one before it, while that has no answer, is taken for a retry.
        repeated = previous if previous and self._repeats(previous._team_name, previous._task) else None
        try:
            async with queue.lock:
                if repeated:
                    self._turn_id = repeated._turn_id
                elif previous is None:
                    self._turn_id = await self._same_message_under_way()
                if self._turn_id and await summary_of(self._store, self._turn_id):
                    return await self._continue(self._turn_id, run_turn)
                while True:
                    try:
                        return await self._take_turn(run_turn)
                    except TurnTaken:
                        self._turn_id = None
        finally:
            if queue.last is self:
                queue.last = None

    async def _take_turn(self, run_turn: RunTurn) -> Run[Any]:
        last, open_turns = await self._wait_for_other_turns()
        id = await self._turn_with_message_id()
        if (
            id is None
            and last
            and last.status != "done"
            and self._repeats(last.started.team, last.started.task)
        ):
            id = last.id
        if id:
            return await self._continue(id, run_turn)

        turn = copy(self._request)
        turn.id = await self._next_id(last)
        if last:
            finished = [await _read(self._store, each.id) for each in open_turns if each.status == "done"]
            self._follow(turn, last, [record for record in finished if record])
        self._announce(turn.id)
        return await run_turn(turn, True)

    async def _continue(self, id: str, run_turn: RunTurn) -> Run[Any]:
        """Continue a turn, or only return it if it is done, once no other process is driving it."""
        turn = copy(self._request)
        turn.id = id
        turn.history = None
        turn.messages = ()
        pause = _Pause(self._host)
        while True:
            summary = await summary_of(self._store, id)
            if summary is None or summary.status != "running":
                self._announce(id)
                try:
                    return await run_turn(turn, False)
                except StoreError as error:
                    if error.code != "run_busy":
                        raise
            await pause.wait()

    def _announce(self, turn_id: str) -> None:
        self._turn_id = turn_id
        if self._host.on_turn:
            self._host.on_turn(turn_id)

    # Which turn a message belongs to.

    def _repeats(self, team_name: str, task: Any) -> bool:
        """Return whether this message is the same as another. Messages with ids go by those instead."""
        if self._host.message_id:
            return False
        return team_name == self._team_name and same_but_for_secrets(task, self._task)

    async def _same_message_under_way(self) -> str | None:
        """Return the id of a turn that another process is running for this same message."""
        for newest in await self._store.list_runs(chat=self._chat, limit=1):
            events = await self._store.read(newest.id, stop=1) if newest.status in _UNDER_WAY else []
            if events and self._repeats(start_of(events).team, start_of(events).task):
                return newest.id
        return None

    async def _turn_with_message_id(self) -> str | None:
        if not self._host.message_id:
            return None
        found = await self._store.list_runs(chat=self._chat, message_id=self._host.message_id, limit=1)
        return found[0].id if found else None

    async def _turn_that_asked(self) -> str:
        """Return the id of the turn that the request's answers are for.

        Raises:
            ConfigError: If no turn waits for them.
        """
        name = str(next(iter(self._request.answers or {})))
        last = await last_turn(self._store, self._chat)
        if last is None:
            raise ConfigError(
                f"The chat {self._chat.name!r} has no turn to take answers.", code="no_such_run"
            )
        latest = [turn.id for turn in await self._store.list_runs(chat=self._chat, limit=_TURNS_TO_SEARCH)]
        answered_in = None
        for id in dict.fromkeys([*latest, *_open_turn_ids(last)]):
            record = await _read(self._store, id)
            if record is None or not any(stands_for(name, question) for question in record.asked):
                continue
            if record.status == "done":
                answered_in = answered_in or id
            elif same_but_for_secrets(record.started.task, self._task):
                return id
            else:
                raise bad_answer(
                    f"{name} was asked in the turn {id}, which has another message. Send that message "
                    "with the answer, or resume that run by its id."
                )
        if answered_in:
            raise bad_answer(f"{name} has already been answered, and its turn, {answered_in}, is done.")
        raise bad_answer(f"No turn of the chat {self._chat.name!r} waits for an answer to {name!r:.40}.")

    # Beginning a new turn.

    async def _wait_for_other_turns(self) -> tuple[RunRecord | None, list[RunSummary]]:
        """Wait until no turn is running. Return the last one, and the earlier ones that were open in it."""
        pause = _Pause(self._host)
        pause.stop_if_draining()
        while True:
            newest = await self._store.list_runs(chat=self._chat, limit=1)
            if not newest:
                return None, []
            last = None if newest[0].status in _UNDER_WAY else await _read(self._store, newest[0].id)
            if last:
                ids = _open_turn_ids(last)
                open_turns = await self._store.list_runs(chat=self._chat, ids=ids) if ids else []
                if not any(turn.status in _UNDER_WAY for turn in open_turns):
                    return last, open_turns
            await pause.wait()

    async def _next_id(self, last: RunRecord | None) -> str:
        """A number is passed over if a run that is no turn of this chat has that id."""
        number = turn_number_in(last.id) + 1 if last else 1
        while True:
            id = self._chat.turn_id(number)
            other = await summary_of(self._store, id)
            if other is None:
                return id
            if other.owner == self._chat.owner:
                newest = await self._store.list_runs(chat=self._chat, limit=1)
                if newest and (last is None or newest[0].id != last.id):
                    raise TurnTaken
            number += 1

    def _follow(self, turn: RunRequest, last: RunRecord, finished: Sequence[RunRecord]) -> None:
        """Give a new turn all that it takes from the chat so far."""
        history = history_after(last)
        if finished:
            history = with_late_answers(history, last, finished)
        turn.history = turn.messages = history
        if self._inherits_settings:
            turn.values = last.started.values | dict(turn.values or {})
            turn.model = turn.model or model_from_json(last.latest_start.model)
            turn.budget = overlay_budget(callers_budget(last, with_resumes=False), turn.budget)

    def _refuse_within_own_chat(self) -> None:
        resources = current_resources.get()
        if (
            resources
            and resources.store is self._store
            and chat_key_in(resources.started.id) == self._chat.key
        ):
            raise ConfigError(
                f"A step cannot send a message to its own chat, {self._chat.name!r}. The message would wait "
                "for the turn that the step is a part of."
            )


class _Pause:
    """The wait between two looks at a turn that another process is driving."""

    def __init__(self, host: HostOptions) -> None:
        self._draining = host.draining
        self._seconds = _FIRST_POLL_INTERVAL

    async def wait(self) -> None:
        await asyncio.sleep(self._seconds)
        self._seconds = min(self._seconds * 2, _MAX_POLL_INTERVAL)
        self.stop_if_draining()

    def stop_if_draining(self) -> None:
        """A host that is stopping begins no turn. It hears of that as if it had cancelled the run."""
        if self._draining and self._draining.is_set():
            raise asyncio.CancelledError(self._draining.reason)


def _open_turn_ids(last: RunRecord) -> list[str]:
    """Return the ids of the earlier turns that had not answered when this one began, newest first."""
    return list(reversed(ChatState.from_json(last.started.chat_state).open_turns))


async def _read(store: Store, id: str) -> RunRecord | None:
    events = await store.read(id)
    return RunRecord(events) if events else None
