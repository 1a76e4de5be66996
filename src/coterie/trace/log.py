"""A run as plain text, with every prompt in full. Quoted lines begin with a bar, so none passes for ours."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from ..display import safe
from ..events import Event
from ..jsonvalue import as_text, encode
from ..model import Request
from ..record import summarise
from .story import story, totals
from .terminal import one_line
from .troubles import top_spender, troubles


def request_parts(request: Request) -> Iterator[tuple[str, str]]:
    """All that a model was sent, each piece under a heading."""
    options = {name: getattr(request, name) for name in ("max_tokens", "settings", "tools_off", "output")}
    if given := {name: value for name, value in options.items() if value}:
        yield "options", encode(given).decode()
    for tool in request.tools:
        yield f"tool {tool.name}", f"{tool.description}\n{encode(tool.parameters).decode()}".strip()
    if request.system:
        yield "system", request.system
    for message in request.messages:
        yield from (("tool error" if each.error else "tool result", each.text) for each in message.results)
        if message.text:
            yield message.role, message.text
        yield from (("tool call", f"{call.name}({call.arguments})") for call in message.calls)


def log(events: list[Event], status: str) -> Iterator[str]:
    run = summarise(events)
    yield f"Run {safe(run.id)}, {status}: {totals(run.usage, events)}"
    yield from (f"! {each}" for each in troubles(events))
    yield from filter(None, [top_spender(run)])
    yield _quoted("task", run._started.task)
    for moment in story(events):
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
        [f"  {one_line(heading, 100)}:", *(f"  | {line}" for line in safe(as_text(value)).splitlines())]
    )
