"""A run's questions as AG-UI's interrupts, and the entries of a `resume` as their answers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from ag_ui.core import Interrupt, ResumeEntry
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from coterie._foundation.errors import ConfigError
from coterie._http.guard import HTTPError
from coterie._server.answers import (
    Answer,
    check_answer,
    find_open_question,
    give_answer,
    unanswered_questions,
)
from coterie._server.callers import Caller
from coterie._server.chats_api import interrupt_id
from coterie._server.service import Service
from coterie._store.chats import Chat, chat_key_in
from coterie._trace.data import question_text
from coterie._types.events import Question
from coterie._types.record import RunRecord


class _ApprovalPayload(BaseModel):
    """The payload that answers an approval."""

    model_config = ConfigDict(extra="forbid", strict=True)

    approved: bool
    reason: str | None = None
    edited_arguments: dict[str, Any] | None = Field(default=None, alias="editedArgs")


class Resumed(NamedTuple):
    """A turn that a `resume` names, and whether any interrupt that it names there was still open."""

    record: RunRecord
    was_open: bool


def as_interrupt(service: Service, record: RunRecord, question: Question) -> Interrupt:
    schema = question.schema
    if question.kind != "question":
        fields: dict[str, Any] = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}
        if "arguments" in question.schema and service.disclosure.is_for_operator:
            fields["editedArgs"] = question.schema["arguments"] | {"required": []}
        schema = {"type": "object", "properties": fields, "required": ["approved"]}
    return Interrupt(
        id=interrupt_id(record.id, question),
        reason="input_required" if question.kind == "question" else "confirmation",
        message=question_text(question),
        response_schema=schema,
        metadata={"run": record.id, "kind": question.kind, "text": question.text, "show": question.show},
    )


async def take_answers(
    service: Service, caller: Caller, chat: Chat, entries: Sequence[ResumeEntry]
) -> list[Resumed]:
    """Give the answers in a `resume`, and return their runs. If any is refused, none is given.

    Cancelling an approval refuses the call. Cancelling any other question cancels its run, and cancelling
    one that is no longer open does nothing, so a client whose stream broke can always get back to its thread.

    Raises:
        HTTPError: For an interrupt that is unknown or has been answered, or a payload that does not fit.
    """
    if len({entry.interrupt_id for entry in entries}) < len(entries):
        raise HTTPError(400, "invalid_request", "resume has two entries for one interrupt.")
    records: dict[str, RunRecord] = {}
    answers: list[Answer] = []
    to_cancel: set[str] = set()
    for entry in entries:
        record, question = await _find_interrupt(service, caller, chat, entry.interrupt_id)
        records[record.id] = record
        if entry.status == "resolved":
            await find_open_question(service, record, question.id)
            answers.append(check_answer(service, record, question, _read_payload(question, entry.payload)))
        elif question in await unanswered_questions(service, record):
            if question.kind == "approval":
                answers.append(Answer(record.id, question, False))
            else:
                to_cancel.add(record.id)

    for id in to_cancel:
        with suppress(ConfigError):  # It has just ended.
            await service.engine.cancel(id)
    for answer in answers:
        if answer.run_id not in to_cancel:
            await give_answer(service, answer)
    changed = {*to_cancel, *(answer.run_id for answer in answers)}
    return [Resumed(record, was_open=id in changed) for id, record in records.items()]


async def _find_interrupt(
    service: Service, caller: Caller, chat: Chat, id: str
) -> tuple[RunRecord, Question]:
    run_id, _, question_id = id.rpartition("/")
    if chat_key_in(run_id) == chat.key:
        with suppress(HTTPError):
            record = await service.read_run(caller, run_id)
            if question_id in record.asked:
                return record, record.asked[question_id]
    raise HTTPError(404, "unknown_interrupt", f"This thread has no interrupt {id!r:.100}.")


def _read_payload(question: Question, payload: Any) -> Any:
    """Return a payload as an answer. An approval also takes what /runs does, such as true or "no: REASON"."""
    if question.kind == "question" or not isinstance(payload, dict):
        return payload
    try:
        verdict = _ApprovalPayload.model_validate(payload)
    except ValidationError:
        expected = '{"approved": true or false}, with an optional "reason" or "editedArgs"'
        raise HTTPError(400, "invalid_answer", f"The payload of an approval is {expected}.") from None
    if not verdict.approved:
        return f"no: {verdict.reason or ''}"
    return verdict.edited_arguments or True
