"""A run as plain text, with every prompt in full. Quoted lines begin with a bar, so none passes for ours."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from coterie._foundation.jsonvalue import as_text, encode_json
from coterie._foundation.terminal import escape_for_terminal
from coterie._trace.story import moments_of, totals
from coterie._trace.terminal import one_line
from coterie._trace.troubles import top_spender, troubles
from coterie._types.events import Event
from coterie._types.provider import Request
from coterie._types.record import RunRecord
from coterie._types.run import Run, record_of


def request_parts(request: Request) -> Iterator[tuple[str, str]]:
    """All that a model was sent, each piece under a heading."""
    options = {name: getattr(request, name) for name in ("max_tokens", "settings", "tools_off", "output")}
    if given := {name: value for name, value in options.items() if value}:
        yield "options", encode_json(given).decode()
    for tool in request.tools:
        yield f"tool {tool.name}", f"{tool.description}\n{encode_json(tool.parameters).decode()}".strip()
    if request.system:
        yield "system", request.system
    for message in request.messages:
        yield from (("tool error" if each.error else "tool result", each.text) for each in message.results)
        if message.text:
            yield message.role, message.text
        yield from (("tool call", f"{call.name}({call.arguments})") for call in message.calls)


def log_lines(events: list[Event], status: str) -> Iterator[str]:
    run = Run(RunRecord(events))
    yield f"Run {escape_for_terminal(run.id)}, {status}: {totals(run.usage, events)}"
    yield from (f"! {each}" for each in troubles(events))
    yield from filter(None, [top_spender(run)])
    yield _quoted("task", record_of(run).started.task)
    for moment in moments_of(events):
        model = moment.event.model if moment.kind == "reply" else ""
        facts = "; ".join(filter(None, [moment.path, model, moment.figures]))
        when = datetime.fromtimestamp(moment.began).isoformat(" ", "milliseconds")
        yield f"\n{when} {one_line(f'{moment.who} {moment.title}', 300)} [{one_line(facts, 1000)}]"
        if moment.kind == "reply":
            yield from (_quoted(*part) for part in request_parts(moment.event.request))
        elif moment.given:
            yield _quoted("arguments", moment.given)
        if moment.kind != "resume":
            heading = "result" if moment.kind == "step" else moment.kind
            yield _quoted("error" if getattr(moment.event, "error", None) else heading, moment.text)
    if run.status == "done" or run.error or run.needs:
        yield ""
        yield _quoted("answer" if run.status == "done" else run.status, run.error or run.needs or run.output)


def _quoted(heading: str, value: Any) -> str:
    return "\n".join(
        [
            f"  {one_line(heading, 100)}:",
            *(f"  | {line}" for line in escape_for_terminal(as_text(value)).splitlines()),
        ]
    )
