"""Removing secrets at the two ways out of a run: an event for the journal, and a request for a model.

An effect's hash is taken before either, so what is known to be secret has no bearing on a replay.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from coterie._foundation.file_copy import hide_in_copy
from coterie._foundation.redaction import knows_secrets, redact, redact_error, redact_value
from coterie._types.events import Event, Failure, RunStarted
from coterie._types.messages import Message, Part, ToolCall, ToolResult
from coterie._types.provider import Request, ToolSchema

# These fields hold JSON from users, models or tools, by the type of their event. A new reply, its request and
# a recorded wording are not listed, since they were redacted before they were used.
_CONTENT_FIELDS = {
    "run_ended": ("output",),
    "member_started": ("input",),
    "member_ended": ("output",),
    "note": ("text", "data"),
    "carried": ("value",),
    "chat_note": ("value",),
    "question": ("text", "show", "schema"),
    "answer": ("value",),
    "step_started": ("arguments", "changes"),
    "step_ended": ("result", "exact", "changes", "reads", "writes", "carried", "memory_uses"),
}


def redact_event(event: Event) -> None:
    """Remove the known secrets from an event, in place, so team code and listeners see what is stored."""
    if not knows_secrets():
        return
    for name in _CONTENT_FIELDS.get(event.type, ()):
        setattr(event, name, redact_value(getattr(event, name)))
    failure: Failure | None = getattr(event, "error", None)
    if failure:
        message = redact_error(failure.message)
        redacted = replace(failure, message=message, traceback=redact_error(failure.traceback))
        setattr(event, "error", redacted)  # noqa: B010
    if event.type == "run_started":
        _redact_start(event)
    elif event.type == "team_changed" and "text" in event.origin:
        event.origin = hide_in_copy(event.origin, redact)
    elif event.type == "reply" and event.reused:  # The run that it comes from may have known fewer secrets.
        event.request = redact_request(event.request)
        if event.reply:
            event.reply = replace(event.reply, message=_redact_message(event.reply.message))


def redact_request(request: Request) -> Request:
    """Return a request without the known secrets. If it holds none, return the same object."""
    if not knows_secrets():
        return request
    system = redact(request.system)
    messages = redact_messages(request.messages)
    tools = tuple(map(_redact_tool, request.tools))
    if system == request.system and messages is request.messages and tools == tuple(request.tools):
        return request
    return replace(request, system=system, messages=messages, tools=tools)


def redact_messages(messages: Sequence[Message]) -> Sequence[Message]:
    """Return a conversation without the known secrets. If it holds none, return the same object."""
    # One search of all the text is much quicker than one for each part.
    text = "\n".join([_text_of(part) for message in messages for part in message.parts])
    if redact(text) == text:
        return messages
    return tuple(map(_redact_message, messages))


def _redact_start(started: RunStarted) -> None:
    """Redact what a run was given, and list in `started.redacted` what the team will get changed."""
    task = redact_value(started.task)
    exact_task = redact_value(started.exact_task)  # It may have fields that the task's JSON lacks.
    if task is not started.task or exact_task is not started.exact_task:
        started.task = task
        started.exact_task = exact_task
        started.redacted.append("task")
    values = redact_value(started.values)
    if values is not started.values:
        started.values = values
        started.redacted.append("values")
    history = redact_messages(started.history)
    if history is not started.history:
        started.history = tuple(history)
        started.redacted.append("history")
    started.overrides = redact_value(started.overrides)
    started.tags = redact_value(started.tags)
    started.carried = redact_value(started.carried)
    started.chat_state = redact_value(started.chat_state)
    if "text" in started.origin:
        started.origin = hide_in_copy(started.origin, redact)


def _redact_tool(tool: ToolSchema) -> ToolSchema:
    description = redact(tool.description)
    parameters = redact_value(tool.parameters)  # A parameter's default may have come from the environment.
    if description == tool.description and parameters is tool.parameters:
        return tool
    return ToolSchema(tool.name, description, parameters)


def _redact_message(message: Message) -> Message:
    parts = tuple(map(_redact_part, message.parts))
    if parts == message.parts:
        return message
    # A model's own form of its message would repeat the secret.
    return replace(message, parts=parts, opaque=None)


def _redact_part(part: Part) -> Part:
    if isinstance(part, str):
        return redact(part)
    if isinstance(part, ToolCall):
        return replace(part, arguments=redact(part.arguments))
    if isinstance(part, ToolResult):
        return replace(part, text=redact(part.text))
    return part


def _text_of(part: Part) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, ToolCall):
        return part.arguments
    return part.text if isinstance(part, ToolResult) else ""
