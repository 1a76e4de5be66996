"""`EventWriter`: turning a turn's feed into AG-UI's events, in an order that its clients accept."""

from __future__ import annotations

import secrets
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from ag_ui.core import (
    AssistantMessage,
    BaseEvent,
    CustomEvent,
    Interrupt,
    MessagesSnapshotEvent,
    RunAgentInput,
    RunFinishedCancelledOutcome,
    RunFinishedEvent,
    RunFinishedInterruptOutcome,
    RunFinishedSuccessOutcome,
    RunStartedEvent,
    StepFinishedEvent,
    StepStartedEvent,
    TextMessageContentEvent,
    TextMessageEndEvent,
    TextMessageStartEvent,
)

from coterie._server.feed import Piece, Update, Withdrawn, Working, rest_of
from coterie._types.record import RunRecord

# This event gives the id by which /runs knows a turn.
TURN_EVENT = "coterie.run"


class EventWriter:
    """Writes the events of one response. Each reply is a message, and each agent at work is a step."""

    def __init__(self, body: RunAgentInput) -> None:
        self._body = body
        # The messages that this response has added, and the present turn's by the path of its call.
        self._sent: list[AssistantMessage] = []
        self._turn: dict[str, AssistantMessage] = {}
        self._is_new_turn = True
        self._open: AssistantMessage | None = None
        self._working: Counter[str] = Counter()

    def started(self) -> BaseEvent:
        return RunStartedEvent(thread_id=self._body.thread_id, run_id=self._body.run_id)

    def begin_turn(self, *, is_new: bool, is_clients_last: bool) -> None:
        """What the client has of its last turn, from an earlier response, is not sent again."""
        self._turn = {}
        self._is_new_turn = is_new
        if is_clients_last:
            since_user = takewhile(lambda message: message.role != "user", reversed(self._body.messages))
            known = [each for each in since_user if isinstance(each, AssistantMessage) and each.content]
            self._turn = {message.id: message for message in reversed(known)}

    def turn(self, run_id: str) -> BaseEvent:
        return CustomEvent(name=TURN_EVENT, value={"id": run_id})

    def update(self, update: Update) -> Iterator[BaseEvent]:
        match update:
            case Piece():
                if self._open is None or self._open is not self._turn.get(update.path):
                    yield from self._begin_message(update.path, update.agent)
                yield self._add_text(update.text)
            case Withdrawn() if update.path in self._turn:
                yield from self._withdraw(update.path)
            case Working(has_ended=False):
                # A client refuses two open steps of one name.
                self._working[update.agent] += 1
                if self._working[update.agent] == 1:
                    yield StepStartedEvent(step_name=update.agent)
            case Working():
                self._working[update.agent] -= 1
                if not self._working[update.agent]:
                    yield StepFinishedEvent(step_name=update.agent)

    def end_turn(self, answer: str | None) -> Iterator[BaseEvent]:
        """Send whatever the client lacks of the turn's answer, if it has one, and close all that is open."""
        if answer is not None:
            rest = rest_of(answer, [message.content or "" for message in self._turn.values()])
            if rest.text and rest.continues_last_reply and self._open:
                yield self._add_text(rest.text)
            elif rest.precedes_last_reply:
                # In a turn that has paused, that part was sent before the pause.
                if self._is_new_turn:
                    yield from self._replace_turn(answer)
            elif rest.text.strip():
                yield from self._replace_or_add(rest.text, is_cut_short=rest.continues_last_reply)
        yield from self._end_message()
        for agent in +self._working:
            yield StepFinishedEvent(step_name=agent)
        self._working.clear()

    def finished(
        self, record: RunRecord, interrupts: list[Interrupt], warnings: list[dict[str, Any]]
    ) -> BaseEvent:
        event = RunFinishedEvent(
            thread_id=self._body.thread_id,
            run_id=self._body.run_id,
            outcome=RunFinishedSuccessOutcome(),
            metadata={"warnings": warnings},
        )
        if interrupts:
            event.outcome = RunFinishedInterruptOutcome(interrupts=interrupts)
        elif record.status != "done":
            event.outcome = RunFinishedCancelledOutcome()
        else:
            event.result = record.ended.output if record.ended else None
        return event

    def _replace_or_add(self, rest: str, *, is_cut_short: bool) -> Iterator[BaseEvent]:
        """Send the rest of an answer as a message. One that an earlier stream broke off in is sent whole."""
        if is_cut_short and not rest.startswith("\n\n"):
            path, last = list(self._turn.items())[-1]
            rest = f"{last.content}{rest}"
            yield from self._withdraw(path)
        yield from self._begin_message("", None)
        yield self._add_text(rest.removeprefix("\n\n"))

    def _replace_turn(self, answer: str) -> Iterator[BaseEvent]:
        for path in list(self._turn):
            yield from self._withdraw(path)
        yield from self._begin_message("", None)
        yield self._add_text(answer)

    def _withdraw(self, path: str) -> Iterator[BaseEvent]:
        """Take a message back, by telling the client all the messages that it should have."""
        yield from self._end_message()
        withdrawn = self._turn.pop(path)
        self._sent = [message for message in self._sent if message is not withdrawn]
        self._body.messages = [message for message in self._body.messages if message is not withdrawn]
        yield MessagesSnapshotEvent(messages=[*self._body.messages, *self._sent])

    def _begin_message(self, path: str, agent: str | None) -> Iterator[BaseEvent]:
        yield from self._end_message()
        self._open = AssistantMessage(id=secrets.token_hex(12), name=agent, content="")
        self._turn[path] = self._open
        self._sent.append(self._open)
        yield TextMessageStartEvent(message_id=self._open.id, role="assistant", name=agent)

    def _add_text(self, text: str) -> BaseEvent:
        assert self._open
        self._open.content = f"{self._open.content}{text}"
        return TextMessageContentEvent(message_id=self._open.id, delta=text)

    def _end_message(self) -> Iterator[BaseEvent]:
        if self._open:
            yield TextMessageEndEvent(message_id=self._open.id)
            self._open = None
