"""A run as JSON, for other programs."""

from __future__ import annotations

from dataclasses import asdict, fields
from typing import Any

from coterie._foundation.jsonvalue import dumps
from coterie._foundation.usage import Usage
from coterie._types.events import Event, Question
from coterie._types.messages import Message
from coterie._types.provider import Reply, Request
from coterie._types.record import RunRecord
from coterie._types.run import Run, record_of


def run_result(run: Run[Any] | None, error: str | None = None) -> dict[str, Any]:
    """What `--json` prints, whatever the status, and even if no run began."""
    return {
        "id": run.id if run else None,
        "status": run.status if run and not error else "failed",
        "output": run.output if run and run.status == "done" and not error else None,
        "error": error or (run.error if run else None),
        "questions": [
            {"id": each.id, "text": question_text(each)} for each in (run.questions if run else ())
        ],
        "usage": usage_data(run.usage if run else Usage()),
    }


def question_text(question: Question) -> str:
    """An approval's text includes the arguments that it is bound to."""
    return question.text if question.kind == "question" else f"{question.text} {dumps(question.show)}"


def usage_data(usage: Usage) -> dict[str, Any]:
    return {name: getattr(usage, name) for name in ("calls", "input_tokens", "output_tokens", "cost")}


def run_data(events: list[Event]) -> dict[str, Any]:
    run = Run(RunRecord(events))
    return {
        **run_result(run),
        "task": record_of(run).started.task,
        "usage_by_agent": {agent: asdict(usage) for agent, usage in run.usage_by_agent.items()},
        "outputs": run.outputs,
        "needs": run.needs,
        "reused": run.reused,
        "events": [*map(event_data, events)],
    }


def event_data(event: Event) -> dict[str, Any]:
    return {"type": event.type, **_fields(event)}


def _fields(value: Any) -> dict[str, Any]:
    return {each.name: _data(each.name, getattr(value, each.name)) for each in fields(value) if each.compare}


def _data(name: str, value: Any) -> Any:
    if isinstance(value, Request | Reply):
        return _fields(value)
    if isinstance(value, Message):
        return {"role": value.role, "text": value.text, "calls": value.calls, "results": value.results}
    return [_data("", message) for message in value] if name in ("messages", "history") else value
