"""The file in which `testing.recording` keeps a test's model calls. It reads well in a diff."""

from __future__ import annotations

import difflib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError
from typing_extensions import TypedDict

from coterie._documents.attachment import content_in
from coterie._foundation.errors import ERRORS_BY_KIND, ConfigError, ModelError, stored_kind
from coterie._foundation.redaction import redact_value
from coterie._foundation.textfile import MIB, read_text
from coterie._foundation.usage import Usage
from coterie._types.messages import Message, ToolCall
from coterie._types.provider import Reply, Request

MAX_BYTES = 64 * MIB
_MAX_DIFFERENT_LINES = 40
_MAX_LINE_SHOWN = 300


class RecordedTool(TypedDict):
    name: str
    arguments: str


class _Asked(TypedDict):
    agent: str
    request: list[str]


class RecordedCall(_Asked, total=False):
    """One call. It has `error`, which is the kind and the message of a refusal, or else `reply`."""

    reply: list[str]
    tool_calls: list[RecordedTool]
    cut: bool
    error: tuple[str, str]
    usage: dict[str, int | float | None]


def describe_request(model: str, request: Request) -> RecordedCall:
    """The cap on the reply is left out, since what is left of a budget may lower it."""
    return RecordedCall(agent=request.agent, request=redact_value(list(_lines_of(model, request))))


def _lines_of(model: str, request: Request) -> Iterator[str]:
    yield f"model: {model}"
    for name in ("settings", "output", "tools_off"):
        if getattr(request, name):
            yield f"{name}: {json.dumps(getattr(request, name), ensure_ascii=False, sort_keys=True)}"
    for tool in request.tools:
        yield f"tool {tool.name}: {tool.description}"
        yield f"tool {tool.name} takes: {json.dumps(tool.parameters, ensure_ascii=False, sort_keys=True)}"
    yield from _with_label("system", request.system)
    for message in request.messages:
        for result in message.results:
            yield from _with_label("error" if result.error else "result", result.text)
        yield from _with_label(message.role, message.text)
        for call in message.calls:
            yield f"call: {call.name}({call.arguments})"
        in_results = [each for result in message.results for each in result.attachments]
        for attachment in (*message.attachments, *in_results):
            yield f"file: {content_in(attachment).id}"


def _with_label(label: str, text: str) -> list[str]:
    return [f"{label}: {line}" for line in text.split("\n")] if text else []


def with_outcome(asked: RecordedCall, outcome: Reply | ModelError, usage: Usage | None) -> RecordedCall:
    call = asked.copy()
    if isinstance(outcome, ModelError):
        call["error"] = (stored_kind(outcome), outcome.message)
    else:
        call["reply"] = outcome.message.text.split("\n")
        if outcome.message.calls:
            call["tool_calls"] = [
                RecordedTool(name=each.name, arguments=each.arguments) for each in outcome.message.calls
            ]
        if outcome.cut:
            call["cut"] = True
    if usage:
        call["usage"] = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cost": usage.cost,
        }
    redacted: RecordedCall = redact_value(call)
    return redacted


def outcome_of(call: RecordedCall) -> tuple[Reply, Usage | None]:
    """Return a call's reply and its usage, or raise its error."""
    counts: dict[str, Any] = call.get("usage", {})
    usage = (
        Usage(1, counts.get("input_tokens", 0), counts.get("output_tokens", 0), cost=counts.get("cost"))
        if counts
        else None
    )
    if "error" in call:
        kind, message = call["error"]
        error = ERRORS_BY_KIND.get(kind, ModelError)(message)
        if isinstance(error, ModelError):
            error.usage = usage
        raise error
    text = "\n".join(call.get("reply", []))
    turn = len(call["request"])
    tool_calls = [
        ToolCall(f"call_{turn}_{number}", **each) for number, each in enumerate(call.get("tool_calls", []))
    ]
    return Reply(
        Message("assistant", (*([text] if text else []), *tool_calls)), call.get("cut", False)
    ), usage


def read_calls(path: Path) -> list[RecordedCall]:
    try:
        return TypeAdapter(list[RecordedCall]).validate_json(read_text(path, MAX_BYTES))
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
        raise ConfigError(f"{path} is not a recording: {problem}. To record it anew, delete it.") from None


def write_calls(path: Path, calls: list[RecordedCall]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.new")
    scratch.write_bytes(
        json.dumps(calls, ensure_ascii=False, indent=2).encode(errors="backslashreplace") + b"\n"
    )
    scratch.replace(path)


def difference_from(asked: RecordedCall, unused: list[RecordedCall]) -> str:
    """Return how a request differs from the most like one that is left."""
    if not unused:
        return "Every recorded call has been used."

    def likeness(call: RecordedCall) -> tuple[bool, float]:
        ratio = difflib.SequenceMatcher(a=call["request"], b=asked["request"]).quick_ratio()
        return call["agent"] == asked["agent"], ratio

    nearest = max(unused, key=likeness)
    lines = difflib.unified_diff(nearest["request"], asked["request"], "recorded", "now", lineterm="", n=1)
    return "\n".join(line[:_MAX_LINE_SHOWN] for line in list(lines)[:_MAX_DIFFERENT_LINES])
