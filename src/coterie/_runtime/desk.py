"""Where questions wait for people, and answers for their questions."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from hashlib import sha256
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import from_jsonable, to_jsonable
from coterie._runtime.stage import Stage
from coterie._runtime.work import Work
from coterie._store import InboxMessage
from coterie._types.answers import read_answer
from coterie._types.effects import Ask, Step
from coterie._types.events import Answered, Note, Question
from coterie._types.run import Run, record_of

# Asks a person there and then, and hands what they say to the callback until that raises no `ConfigError`.
# It returns early if nobody is there.
Attendant = Callable[[Question, Callable[[Any], None]], Awaitable[None]]


class Desk:
    def __init__(self, stage: Stage, run: Run[Any], attendant: Attendant | None) -> None:
        self._stage = stage
        self._run = run
        self._attendant = attendant
        self._letters: dict[str, InboxMessage] = {}
        self._earlier = {question.path: question for question in run.questions}
        self._vetted: dict[str, Any] = {}
        self._waiting: dict[str, Callable[[InboxMessage], None]] = {}

    def receive(self, letter: InboxMessage) -> None:
        assert letter.question
        if take := self._waiting.get(letter.question):
            take(letter)
        elif letter.question in record_of(self._run).open_questions:
            self._letters[letter.question] = letter
        else:
            self._stage.journal.strike(letter.number)

    def earliest(self) -> float:
        """When the first of the answers that have come, and are not yet used, was given."""
        return min((each.at for each in self._letters.values()), default=float("inf"))

    def vet(self, wanted: Mapping[str, Work]) -> None:
        """Raise `ConfigError` unless each answer that the caller passed is of its question's real type."""
        for id, letter in self._letters.items():
            question = record_of(self._run).open_questions[id]
            if (
                not letter.number
                and (work := wanted.get(question.path))
                and isinstance(work.effect, Ask | Step)
            ):
                kind = work.effect.annotation if isinstance(work.effect, Ask) else work.effect.returns
                self._vetted[id] = _read(question, kind, letter.value)

    def keep_unused(self) -> None:
        """Record the caller's answers, if the run pauses before it has come to them."""
        for id, value in self._vetted.items():
            if id in self._letters and (question := record_of(self._run).open_questions.get(id)):
                self._stage.record(Answered(self._stage.now(), question.path, id, value))

    def withdraw(self, wanted: Mapping[str, Work]) -> None:
        """Close the questions that team code no longer waits for."""
        for question in self._run.questions:
            if (work := wanted.get(question.path)) is None or work.hash != question.hash:
                self._close(question)

    def _close(self, question: Question) -> None:
        stage = self._stage
        stage.record(Answered(stage.now(), question.path, question.id, None, stage.stopwatch.start(), True))
        if letter := self._letters.pop(question.id, None):
            self._reject(question, letter, f"The answer to {question.id} came too late to be used.")

    def _reject(self, question: Question, letter: InboxMessage, why: str) -> None:
        self._stage.journal.strike(letter.number)
        self._stage.record(Note(self._stage.now(), f"{question.path}/note#{letter.number}", why, "answer"))

    async def ask(self, ask: Ask, hash: str, bound: str = "") -> Any:
        stage = self._stage
        # Each try at a step is approved on its own, so the tries so far are part of the id.
        seed = f"{self._run.id} {ask.path} {hash} {bound} {ask.kind} {stage.past.tries[ask.path]}"
        id = "q" + sha256(seed.encode()).hexdigest()[:8]
        if id in stage.past.answers:
            return stage.past.answers[id]
        question = record_of(self._run).open_questions.get(id)
        if question is None:
            if (stale := self._earlier.pop(ask.path, None)) and stale.id in record_of(
                self._run
            ).open_questions:
                self._close(stale)
            question = Question(stage.now(), ask.path, hash, id, ask.text, ask.kind, ask.show, ask.schema)
            stage.record(question)
        elif id not in self._letters:
            stage.announce(question)
        return await self._wait(question, ask.annotation)

    async def _wait(self, question: Question, annotation: Any) -> Any:
        stage = self._stage
        answer = asyncio.get_running_loop().create_future()

        def accept(given: Any) -> None:
            value = _read(question, annotation, given)
            if not answer.done():
                stage.record(
                    Answered(stage.now(), question.path, question.id, value, stage.stopwatch.start())
                )
                answer.set_result(value)
                stage.clear(question.path)

        def take(letter: InboxMessage) -> None:
            try:
                accept(letter.value)
                stage.journal.strike(letter.number)
            except ConfigError as error:
                self._reject(question, letter, str(error))

        if letter := self._letters.pop(question.id, None):
            take(letter)
        if answer.done():
            return answer.result()
        self._waiting[question.id] = take
        attending = self._attendant and asyncio.create_task(self._attend(self._attendant, question, accept))
        if attending:
            stage.attended.add(question.path)
        try:
            with stage.held_up(question.path, question):
                stage.journal.when_durable(lambda: None)  # so that another process can see it, and answer
                return await answer
        finally:
            del self._waiting[question.id]
            if attending:
                attending.cancel()

    async def _attend(self, attendant: Attendant, question: Question, accept: Callable[[Any], None]) -> None:
        try:
            await attendant(question, accept)
        finally:
            self._stage.attended.discard(question.path)
            asyncio.get_running_loop().call_soon(self._stage.on_holdup)


def _read(question: Question, annotation: Any, given: Any) -> Any:
    value = read_answer(question, given)
    try:
        if question.kind == "question":
            return to_jsonable(
                from_jsonable(value, annotation)
            )  # with its defaults, which may differ next time
        return value | {"result": _as_result(value["result"], annotation)} if "result" in value else value
    except ValueError as error:
        raise ConfigError(f"{given!r:.80} does not answer {question.id}: {error}.") from None


def _as_result(text: str, returns: Any) -> Any:
    """What a person says that a step returned, read as its return annotation would have it."""
    with suppress(ValueError, RecursionError):
        if returns is not str:
            return to_jsonable(from_jsonable(json.loads(text or "null"), returns))
    return to_jsonable(from_jsonable(text, returns))
