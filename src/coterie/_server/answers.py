"""Taking a client's answers to the questions of a run."""

from __future__ import annotations

from typing import Any, NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._http.guard import HTTPError
from coterie._server.service import Service
from coterie._types.answers import find_question, read_answer, refuse_if_withdrawn, stands_for
from coterie._types.events import Question
from coterie._types.record import RunRecord


class Answer(NamedTuple):
    """An answer that fits its question, and has yet to be given."""

    run_id: str
    question: Question
    value: Any


async def unanswered_questions(service: Service, record: RunRecord) -> list[Question]:
    """Return the questions that a client may answer, without those whose answer waits in the run's inbox."""
    questions = service.disclosure.questions(record)
    if not questions:
        return []
    answered = {message.question for message in await service.store.read_inbox(record.id)}
    return [question for question in questions if question.id not in answered]


async def find_open_question(service: Service, record: RunRecord, name: str | None) -> Question:
    """Return the question that a client names. With no name, there must be only one.

    Raises:
        HTTPError: If no such question waits.
    """
    questions = await unanswered_questions(service, record)
    answered = {*record.answers, *(question.id for question in service.disclosure.questions(record))}
    try:
        refuse_if_withdrawn(record, name)
        return find_question(name, questions)
    except ConfigError as error:
        for id in answered - {question.id for question in questions}:
            if (name is None and not questions) or (name is not None and stands_for(name, id)):
                raise _already_answered(name) from None
        raise HTTPError(400 if questions else 409, "invalid_answer", str(error)) from None


def check_answer(service: Service, record: RunRecord, question: Question, value: Any) -> Answer:
    """Return an answer. Raise `HTTPError` if it does not fit, or is not the client's to give."""
    try:
        stored = read_answer(question, value)
    except ConfigError as error:
        raise HTTPError(400, "invalid_answer", str(error)) from None
    if question.kind == "approval" and "arguments" in stored and not service.disclosure.is_for_operator:
        # A caller could otherwise use any tool that asks for approval with arguments of its own.
        raise HTTPError(403, "forbidden", "A call can be approved or refused here, but not changed.")
    return Answer(record.id, question, value)


async def give_answer(service: Service, answer: Answer) -> None:
    """Leave an answer for its run. Raises `HTTPError` if another has just been left."""
    try:
        await service.engine.answer(*answer)
    except ConfigError:
        raise _already_answered(answer.question.id) from None


def _already_answered(name: str | None) -> HTTPError:
    return HTTPError(409, "invalid_answer", f"{name or 'The question'} has already been answered.")
