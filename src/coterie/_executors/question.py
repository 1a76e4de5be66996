"""Asking people: questions wait here for their answers, and early answers for their questions.

An answer arrives in one of three ways. The caller passes it as `answers=`, another process leaves it in the
run's inbox, or an `InputHandler` gets it from a person while the run goes on.
"""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping
from hashlib import sha256
from typing import Any

from coterie._executors.changed_arguments import with_changed_arguments
from coterie._executors.live_run import LiveRun
from coterie._executors.pause import Blockers
from coterie._executors.step_questions import shows_same_values
from coterie._foundation.errors import ConfigError, Diverged
from coterie._foundation.redaction import redact_value
from coterie._journal.likeness import variant_of
from coterie._journal.recording import Recording
from coterie._journal.request_hash import PendingEffect
from coterie._journal.writer import JournalWriter
from coterie._store import InboxMessage
from coterie._types.answers import read_answer, read_typed_answer
from coterie._types.effects import Ask, Effect, Step
from coterie._types.events import Answered, Note, Question

# Asks a person there and then. It passes what they say to the callback, until that raises no `ConfigError`.
# It returns early if nobody is there.
InputHandler = Callable[[Question, Callable[[Any], None]], Awaitable[None]]


class Questions:
    """The questions of one run."""

    def __init__(
        self,
        live: LiveRun,
        journal: JournalWriter,
        blockers: Blockers,
        recording: Recording,
        input_handler: InputHandler | None,
    ) -> None:
        self._live = live
        self._journal = journal
        self._blockers = blockers
        self._record = recording.record
        self._step_events = recording.step_events
        self._asked = recording.asked
        self._input_handler = input_handler
        self._received_numbers: set[int] = set()
        # These three are keyed by the question's id.
        self._early_answers: dict[str, InboxMessage] = {}
        self._checked_answers: dict[str, Any] = {}
        self._receivers: dict[str, Callable[[InboxMessage], None]] = {}

    async def ask(self, ask: Ask, hash: str, step: Step | None = None) -> Any:
        """Return the answer to a question, as JSON, asking it if it has not been answered yet.

        `step` is the step that the question is about, if it is about one.
        """
        question = self._asked_before(ask, hash)
        if question and question.id in self._record.answers:
            return self._record.answers[question.id]
        is_open = question is not None and question.id in self._record.open_questions
        has_other_type = question is not None and ask.kind == "question" and question.hash != hash
        if question is None or not is_open or has_other_type:
            id = question.id if question else self._new_id(ask, hash)
            for outdated in self._asked.all_at((ask.path, hash)):
                if outdated.id != id and outdated.id in self._record.open_questions:
                    self._withdraw(outdated)
            now = self._live.now()
            question = Question(now, ask.path, hash, id, ask.text, ask.kind, ask.show, ask.schema)
            question.variant = variant_of(step) if step else ""
            self._asked.add((ask.path, hash), question)
            self._live.record(question)
        elif question.id not in self._early_answers:
            self._live.announce(question)
        return await self._wait_for_answer(question, step or ask)

    def standing_question(self, path: str, hash: str, kind: str) -> Question | None:
        """Return what a person has been asked about this try at a step, and may have refused."""
        question = self._asked.find((path, hash), kind)
        return None if question is None or question.id in self._record.withdrawn else question

    def receive(self, message: InboxMessage) -> None:
        """Take an answer. It is kept until team code comes to its question, if that is still open."""
        assert message.question
        if _is_stored(message):  # The store may pass a message twice, which must not be refused twice.
            if message.number in self._received_numbers:
                return
            self._received_numbers.add(message.number)
        if message.question in self._receivers:
            self._receivers[message.question](message)
        elif message.question in self._record.open_questions:
            self._early_answers[message.question] = message
        else:
            self._discard(message)

    def first_answer_time(self) -> float:
        """Return when the oldest unused answer was given, or infinity if there is none."""
        return min((message.at for message in self._early_answers.values()), default=math.inf)

    def check_callers_answers(
        self, pending: Mapping[str, PendingEffect], unreached: Mapping[str, Effect | None]
    ) -> None:
        """Raise `ConfigError` unless each answer that the caller passed fits its question's Python type.

        `unreached` has what each question that a changed team has not come to yet will be about, by its id.
        """
        for id, message in self._early_answers.items():
            waiting = self._waiting_for(id, pending)
            effect = waiting.effect if waiting else unreached.get(id)
            question = self._record.open_questions[id]
            if _is_stored(message):
                continue
            if isinstance(effect, Ask | Step):
                self._checked_answers[id] = _read_answer_for(effect, question, message.value)
                continue
            answer = read_answer(question, message.value)
            if question.kind == "approval" and not answer["approved"]:
                raise Diverged(
                    f"The answer refuses {id}, but the team no longer asks for that approval, and might make "
                    "the call all the same. Cancel the run, or resume it without this answer.",
                    path=question.path,
                )
            if id in unreached:
                self._checked_answers[id] = answer

    def record_unused_answers(self) -> None:
        """Record the caller's answers that the run has not come to, since it is about to pause."""
        for id, value in self._checked_answers.items():
            question = self._record.open_questions.get(id)
            if question and id in self._early_answers:
                self._live.record(Answered(self._live.now(), question.path, id, value))

    def withdraw_unwanted(self, pending: Mapping[str, PendingEffect]) -> None:
        """Close the questions that team code no longer waits for."""
        for question in self._record.questions:
            if self._asked.key_of(question.id) and self._waiting_for(question.id, pending) is None:
                self._withdraw(question)

    def withdraw_unreachable(self, unreached: Mapping[str, Effect | None]) -> None:
        """Close the questions from before a change of team that the changed team will not come to."""
        for id, effect in unreached.items():
            if effect is None:
                self._withdraw(self._record.open_questions[id])

    def withdraw_at(self, path: str) -> None:
        """Close any question at this path, since its step has got a result in another way."""
        for question in self._record.questions:
            if question.path == path:
                self._early_answers.pop(question.id, None)
                self._withdraw(question)

    def _waiting_for(self, id: str, pending: Mapping[str, PendingEffect]) -> PendingEffect | None:
        """Return the effect that a question is about, if team code is waiting for it."""
        path, hash = self._asked.key_of(id) or ("", "")
        waiting = pending.get(path)
        return waiting if waiting and waiting.hash == hash else None

    def _asked_before(self, ask: Ask, hash: str) -> Question | None:
        """Return the same question about the same try, unless it has been withdrawn."""
        question = self.standing_question(ask.path, hash, ask.kind)
        return question if question and shows_same_values(question.show, ask.show) else None

    def _new_id(self, ask: Ask, hash: str) -> str:
        """Return an id that no question of this run has had, so that no old answer can be taken for its."""
        id = f"{self._record.id} {ask.path} {hash}  {ask.kind} {self._step_events[ask.path]}"
        while True:
            id = "q" + sha256(id.encode()).hexdigest()[:8]
            if id not in self._record.asked:
                return id

    async def _wait_for_answer(self, question: Question, effect: Ask | Step) -> Any:
        answer = asyncio.get_running_loop().create_future()

        def accept(given: Any) -> None:
            value = _read_answer_for(effect, question, given)
            if not answer.done():
                if redact_value(value) is not value:
                    self._live.warn(question.path, f"A secret was removed from the answer to {question.id}.")
                self._record_answer(question, value)
                answer.set_result(value)
                self._blockers.unblock(effect.path)

        def accept_message(message: InboxMessage) -> None:
            try:
                accept(message.value)
            except ConfigError as error:
                self._reject(question, message, str(error))
            else:
                self._discard(message)

        if question.id in self._early_answers:
            accept_message(self._early_answers.pop(question.id))
        if answer.done():
            return answer.result()

        self._receivers[question.id] = accept_message
        asking = self._ask_in_person(question, effect.path, accept)
        try:
            with self._blockers.blocked(effect.path, question):
                self._journal.flush()  # Another process can answer the question only once it can see it.
                return await answer
        finally:
            del self._receivers[question.id]
            if asking:
                asking.cancel()

    def _ask_in_person(
        self, question: Question, path: str, accept: Callable[[Any], None]
    ) -> asyncio.Task[None] | None:
        handler = self._input_handler
        if handler is None:
            return None

        async def ask() -> None:
            try:
                await handler(question, accept)
            finally:
                self._blockers.stop_asking(path)

        self._blockers.start_asking(path)
        return asyncio.create_task(ask())

    def _record_answer(self, question: Question, value: Any, *, withdrawn: bool = False) -> None:
        now = self._live.now()
        waited = self._live.stopwatch.start()
        self._live.record(Answered(now, question.path, question.id, value, waited, withdrawn))

    def _withdraw(self, question: Question) -> None:
        self._record_answer(question, None, withdrawn=True)
        message = self._early_answers.pop(question.id, None)
        if message:
            self._reject(question, message, f"The answer to {question.id} came too late to be used.")

    def _reject(self, question: Question, message: InboxMessage, reason: str) -> None:
        self._discard(message)
        self._live.record(Note(self._live.now(), f"{question.path}/note#{message.number}", reason, "answer"))

    def _discard(self, message: InboxMessage) -> None:
        if _is_stored(message):
            self._journal.remove_from_inbox(message.number)


def _read_answer_for(effect: Ask | Step, question: Question, given: Any) -> Any:
    """Return an answer as it is stored, or raise `ConfigError` if the team's Python types refuse it."""
    if isinstance(effect, Ask):
        return read_typed_answer(question, effect.annotation, given)
    answer = read_typed_answer(question, effect.returns, given)
    if "arguments" in answer:
        try:
            with_changed_arguments(effect, answer["arguments"])
        except ValueError as error:
            raise ConfigError(
                f"The changed arguments for {question.id} are not valid: {error}", code="bad_answer"
            ) from None
    return answer


def _is_stored(message: InboxMessage) -> bool:
    """Return whether an answer came through the store's inbox, and was not passed by the caller."""
    return message.number != 0
