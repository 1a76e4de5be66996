"""A run as what happened, one thing after another."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Literal
from urllib.parse import unquote

from coterie._foundation.jsonvalue import as_text, encode_json
from coterie._foundation.usage import Usage
from coterie._trace.data import question_text
from coterie._trace.terminal import format_dollars, format_duration
from coterie._types.events import Event, StepStarted
from coterie._types.messages import Message

Kind = Literal["reply", "attempt", "step", "note", "handoff", "question", "answer", "resume"]


@dataclass(slots=True)
class Moment:
    position: int  # of its event
    event: Any
    kind: Kind
    who: str
    began: float
    is_bad: bool = False
    started: StepStarted | None = None

    @property
    def path(self) -> str:
        return getattr(self.event, "path", "")

    @property
    def is_reused(self) -> bool:
        return getattr(self.event, "reused", False)

    @property
    def title(self) -> str:
        event = self.event
        if self.kind == "step":
            return f"runs {_name(self.path)}"
        if self.kind == "reply" and event.reply and event.reply.message.calls:
            return f"calls {', '.join(dict.fromkeys(call.name for call in event.reply.message.calls))}"
        if event.type == "note" and event.kind in ("state", "message"):
            return "writes" if event.kind == "state" else "sends"
        return _TITLES[self.kind] if self.kind != "reply" or event.reply else "gets no reply"

    @property
    def given(self) -> str:
        """A step's arguments, or the last that a model was told."""
        if self.kind != "reply":
            return encode_json(self.started.arguments).decode() if self.started else ""
        last = self.event.request.messages[-1]
        return "\n\n".join([*(result.text for result in last.results), last.text]).strip()

    @property
    def text(self) -> str:
        event = self.event
        if self.kind in ("reply", "step") and getattr(event, "error", None):
            return str(event.error)
        if self.kind == "reply":
            return said(event.reply.message)
        if self.kind == "step":
            return as_text(event.result) if event.type == "step_ended" else "(No result yet.)"
        if self.kind == "question":
            shown = (
                f"\n\n{as_text(event.show)}" if event.kind == "question" and event.show is not None else ""
            )
            return question_text(event) + shown
        if self.kind == "answer":
            return "(No longer asked.)" if event.withdrawn else as_text(event.value)
        return "" if self.kind == "resume" else str(event.reason if self.kind == "attempt" else event.text)

    @property
    def figures(self) -> str:
        if self.is_reused:
            return "reused"
        if self.kind in ("reply", "attempt"):
            return figures(self.event.usage, self.event.usage.seconds)
        return format_duration(self.event.at - self.began) if self.kind == "step" else ""


_TITLES = {
    "reply": "replies",
    "attempt": "loses an attempt",
    "note": "notes",
    "handoff": "hands off",
    "question": "asks",
    "answer": "is answered",
    "resume": "goes on",
}


def said(message: Message) -> str:
    return "\n".join([message.text, *(f"{call.name}({call.arguments})" for call in message.calls)]).strip()


def figures(usage: Usage, seconds: float) -> str:
    tokens = f"{'~' * usage.estimated}{usage.tokens:,} tokens"
    return ", ".join(
        [format_duration(seconds), tokens, *([] if usage.cost is None else [format_dollars(usage.cost)])]
    )


def totals(usage: Usage, events: Sequence[Event]) -> str:
    return f"{usage.calls:,} call{'s' * (usage.calls != 1)}, {figures(usage, running_time(events))}"


def _name(path: str) -> str:
    return unquote(re.sub(r"#\d+$", "", path.rpartition("/")[2]))


def moments_of(events: Sequence[Event]) -> list[Moment]:
    names: dict[str, str] = {}
    moments: list[Moment] = []
    under_way: dict[str, Moment] = {}
    asked: set[str] = set()

    def add(kind: Kind, began: float | None = None, is_bad: object = False) -> Moment:
        path = getattr(event, "path", "")
        while path and path not in names:
            path = path.rpartition("/")[0]
        who = (
            getattr(event, "data", {}).get("by")
            if getattr(event, "kind", "") in ("state", "message")
            else None
        )
        moments.append(
            Moment(
                position, event, kind, str(who or names.get(path, "The run")), began or event.at, bool(is_bad)
            )
        )
        return moments[-1]

    for position, event in enumerate(events):
        if event.type == "member_started":
            names[event.path] = event.name
        elif event.type == "reply":
            add(
                "reply",
                event.at - event.usage.seconds * (not event.reused),
                event.error or (event.reply and event.reply.cut),
            )
        elif event.type == "abandoned":
            add("attempt", event.at - event.usage.seconds, True)
        elif event.type == "step_started":
            under_way[event.path] = add("step")
            under_way[event.path].started = event
        elif event.type == "step_ended" and (moment := under_way.pop(event.path, None)):
            moment.event, moment.is_bad = event, bool(event.error)
        elif event.type == "step_ended" and event.path not in asked:
            add("step", None, event.error)
        elif event.type == "note":
            add("handoff" if "handoff" in event.data else "note", None, event.is_warning)
        elif event.type == "untrusted":
            add("note")
        elif event.type == "question":
            asked |= {event.path} if event.kind == "question" else set()
            add("question")
        elif event.type == "answer":
            add("answer")
        elif event.type == "run_resumed" and not getattr(events[position - 1], "placed", None):
            add("resume")
    return moments


def running_time(events: Sequence[Event]) -> float:
    """Without the time between one process and the next."""
    return sum(
        max(event.at - before.at - getattr(event, "waited", 0), 0)
        for before, event in pairwise(events)
        if event.type != "run_resumed"
    )
