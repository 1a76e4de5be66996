"""A run as plain text, with every prompt in full.

Each quoted line begins with a bar, so that nothing from a user, model or tool can pass for a line of the log.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from coterie._foundation.jsonvalue import as_text, encode_json
from coterie._foundation.terminal import escape_for_terminal
from coterie._trace.changes import WorkspaceCard
from coterie._trace.costs import describe_top_spender
from coterie._trace.entries import Entry, ReplyEntry, ResumeEntry, StepEntry, list_entries
from coterie._trace.formatting import format_status, one_line
from coterie._trace.problems import find_problems
from coterie._trace.sources import source_lines
from coterie._trace.summary import format_totals
from coterie._types.events import Event
from coterie._types.provider import Request
from coterie._types.record import RunRecord

_REQUEST_OPTIONS = ("max_tokens", "settings", "tools_off", "output")


class RequestPart(NamedTuple):
    """One piece of what a model was sent, such as the system prompt or a tool's result."""

    heading: str
    text: str


def log_lines(events: list[Event], status: str, workspaces: Sequence[WorkspaceCard] = ()) -> Iterator[str]:
    """Yield the log of a run. `status` is passed in because events cannot tell that a run has crashed."""
    record = RunRecord(events)
    yield f"Run {escape_for_terminal(record.id)}, {format_status(status, record)}: {format_totals(record)}"
    for problem in find_problems(record):
        yield f"! {problem}"
    top_spender = describe_top_spender(record)
    if top_spender:
        yield top_spender

    yield _quote("task", record.started.task)
    for heading, lines in source_lines(record).items():
        yield _quote(heading.lower(), "\n".join(lines))
    for entry in list_entries(events):
        yield f"\n{_entry_heading(entry)}"
        yield from _entry_body(entry)

    for workspace in workspaces:
        if workspace.diffs:
            yield "\n" + _quote(f"changes in {workspace.name}", workspace.patch())

    why_it_stopped = record.error or record.needs
    if record.status == "done":
        yield ""
        yield _quote("answer", record.output)
    elif why_it_stopped:
        yield ""
        yield _quote(record.status, why_it_stopped)


def request_parts(request: Request) -> Iterator[RequestPart]:
    """Yield everything that a model was sent, in order."""
    options = {name: getattr(request, name) for name in _REQUEST_OPTIONS if getattr(request, name)}
    if options:
        yield RequestPart("options", encode_json(options).decode())
    for tool in request.tools:
        schema = encode_json(tool.parameters).decode()
        yield RequestPart(f"tool {tool.name}", f"{tool.description}\n{schema}".strip())
    if request.system:
        yield RequestPart("system", request.system)
    for message in request.messages:
        for result in message.results:
            yield RequestPart("tool error" if result.error else "tool result", result.text)
        if message.text:
            yield RequestPart(message.role, message.text)
        for call in message.calls:
            yield RequestPart("tool call", f"{call.name}({call.arguments})")


def _entry_heading(entry: Entry) -> str:
    time = datetime.fromtimestamp(entry.started_at).isoformat(" ", "milliseconds")
    title = one_line(f"{entry.author} {entry.action}", 300)
    model = entry.event.model if isinstance(entry, ReplyEntry) else ""
    details = "; ".join(detail for detail in (entry.path, model, entry.stats) if detail)
    return f"{time} {title} [{one_line(details, 1000)}]"


def _entry_body(entry: Entry) -> Iterator[str]:
    if isinstance(entry, ResumeEntry):
        return

    if isinstance(entry, ReplyEntry):
        for part in request_parts(entry.event.request):
            yield _quote(part.heading, part.text)
    elif entry.input:
        yield _quote("arguments", entry.input)

    if entry.error:
        yield _quote("error", entry.text)
    elif isinstance(entry, StepEntry):
        yield _quote("result", entry.text)
    else:
        yield _quote(entry.kind, entry.text)


def _quote(heading: str, value: Any) -> str:
    text = escape_for_terminal(as_text(value))
    quoted_lines = [f"  | {line}" for line in text.splitlines()]
    return "\n".join([f"  {one_line(heading, 100)}:", *quoted_lines])
