"""A run as an A2A task."""

from __future__ import annotations

from a2a.types import a2a_pb2 as a2a

from coterie._foundation.redaction import redact
from coterie._http.guard import HTTPError
from coterie._remote.parts import parts_of
from coterie._runtime import StopReason, stop_reason
from coterie._server.answers import unanswered_questions
from coterie._server.service import Service
from coterie._store.chats import chat_key_in
from coterie._trace.data import question_text
from coterie._types.answers import expected_answer
from coterie._types.events import Question
from coterie._types.record import RunRecord

ARTIFACT_ID = "answer"


def context_of(run_id: str) -> str:
    """Return the name of a run's chat, or the id of one that another route began without a chat."""
    return (chat_key_in(run_id) or run_id).partition("~")[0]


async def task_of(service: Service, record: RunRecord) -> a2a.Task:
    """Return a run with no more than its caller may see: its state, its question and its answer."""
    task = a2a.Task(id=record.id, context_id=context_of(record.id))
    task.status.state = a2a.TASK_STATE_WORKING
    if record.status == "done":
        task.status.state = a2a.TASK_STATE_COMPLETED
        parts = parts_of(record.output, record.attachments.named_in(record.output))
        task.artifacts.add(artifact_id=ARTIFACT_ID, parts=parts)
        warnings = service.disclosure.warnings(record)
        if warnings:
            say(task, "warnings", "\n".join(f"Warning: {warning['text']}" for warning in warnings))
    elif record.status == "waiting":
        for question in (await unanswered_questions(service, record))[:1]:
            _ask(task, question)
    elif record.status != "running" and stop_reason(record.ended) is not StopReason.SUSPENDED:
        _explain_end(service, task, record)
    return task


def say(task: a2a.Task, message_id: str, text: str) -> None:
    """Give a task's status a message."""
    message = a2a.Message(message_id=message_id, role=a2a.ROLE_AGENT, parts=[a2a.Part(text=text)])
    message.task_id = task.id
    message.context_id = task.context_id
    task.status.message.CopyFrom(message)


def _ask(task: a2a.Task, question: Question) -> None:
    task.status.state = a2a.TASK_STATE_INPUT_REQUIRED
    text = question_text(question)
    if question.kind != "question":
        text += "\nAnswer yes, no, or 'no: REASON'."
    elif question.schema != {"type": "string"}:
        text += f"\nAnswer with {expected_answer(question)}."
    say(task, question.id, text)
    task.status.message.metadata["question"] = question.id
    task.status.timestamp.FromMilliseconds(round(1000 * question.at))


def _explain_end(service: Service, task: a2a.Task, record: RunRecord) -> None:
    try:
        service.disclosure.output_text(record)
    except HTTPError as error:
        states = {"cancelled": a2a.TASK_STATE_CANCELED, "input_refused": a2a.TASK_STATE_REJECTED}
        task.status.state = states.get(error.code, a2a.TASK_STATE_FAILED)
        say(task, error.code, redact(error.message))
