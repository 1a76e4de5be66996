"""A run as JSON, for other programs."""

from __future__ import annotations

from dataclasses import asdict, fields
from typing import Any

from coterie._documents.attachment import Attachment
from coterie._foundation.jsonvalue import as_shown_json, to_json_text
from coterie._foundation.usage import Usage
from coterie._trace.sources import sources_data
from coterie._types.events import Event, Question
from coterie._types.messages import Message
from coterie._types.provider import Reply, Request
from coterie._types.record import RunRecord
from coterie._types.run import Run, record_of

# The fields of events and requests that hold a sequence of messages.
_MESSAGE_FIELDS = ("messages", "history")


def run_result(run: Run[Any] | None, error: str | None = None) -> dict[str, Any]:
    """Return what `--json` prints. It has the same keys whatever the status, and even if no run began.

    With an `error`, the result is a failure whatever the run's own status is.
    """
    if run is not None:
        return record_result(record_of(run), error)
    return {
        "id": None,
        "status": "failed",
        "output": None,
        "error": error or None,
        "warnings": [],
        "questions": [],
        "usage": usage_data(Usage()),
    }


def run_data(events: list[Event]) -> dict[str, Any]:
    """Return what `coterie show --format json` prints: a run's result, its details and every event."""
    record = RunRecord(events)
    return {
        **record_result(record),
        "task": record.started.task,
        "usage_by_agent": {agent: asdict(usage) for agent, usage in record.usage_by_agent.items()},
        "outputs": record.outputs,
        "needs": record.needs,
        "reused": record.reused,
        **sources_data(record),
        "events": [event_data(event) for event in events],
    }


def event_data(event: Event) -> dict[str, Any]:
    """Return an event's type and its fields."""
    return {"type": event.type, **_fields_data(event)}


def usage_data(usage: Usage) -> dict[str, Any]:
    """Return the four numbers of a usage that results report."""
    return {
        "calls": usage.calls,
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cost": usage.cost,
    }


def question_text(question: Question) -> str:
    """Return what a person is asked. For an approval, this includes the arguments that it is bound to."""
    if question.kind == "question":
        return question.text
    return f"{question.text} {to_json_text(question.show)}"


def record_result(record: RunRecord, error: str | None = None) -> dict[str, Any]:
    status = "failed" if error else record.status
    return {
        "id": record.id,
        "status": status,
        "output": as_shown_json(record.output) if status == "done" else None,
        "error": error or record.error,
        "warnings": [asdict(warning) for warning in record.warnings],
        "questions": [{"id": question.id, "text": question_text(question)} for question in record.questions],
        "usage": usage_data(record.usage),
    }


def _fields_data(instance: Event | Request | Reply) -> dict[str, Any]:
    data: dict[str, Any] = {}
    for field in fields(instance):
        # A field that takes no part in comparisons, such as `RunEnded.run`, is not part of the record.
        if not field.compare:
            continue
        value = getattr(instance, field.name)
        if field.name in _MESSAGE_FIELDS:
            data[field.name] = [_value_data(message) for message in value]
        else:
            data[field.name] = _value_data(value)
    return data


def _value_data(value: Any) -> Any:
    if isinstance(value, Request | Reply):
        return _fields_data(value)
    if isinstance(value, tuple):  # An attachment is given as its reference.
        return [str(each) if isinstance(each, Attachment) else each for each in value]
    if isinstance(value, Message):
        return {"role": value.role, "text": value.text, "calls": value.calls, "results": value.results}
    return value
