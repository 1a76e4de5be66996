"""A run as Markdown. Whatever users, models and tools wrote is fenced or escaped, and so stays text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..display import safe
from ..events import Event
from ..jsonvalue import as_text
from ..record import summarise
from .data import full_text
from .story import figures, story, totals
from .terminal import one_line
from .troubles import top_spender, troubles

MOST_ARROWS, MOST_GIVEN = 120, 600


def markdown(events: list[Event], status: str) -> Iterator[str]:
    run = summarise(events)
    yield f"# Run {_inline(run.id)}\n"
    yield f"{_inline(run._started.team)}, {status.replace('_', ' ')}: {totals(run.usage, events)}.\n"
    waiting = [
        *(f"Waiting: {full_text(each)}" for each in run.questions),
        *[run.needs] * (status == "waiting"),
    ]
    if points := [*filter(None, [*troubles(events), *waiting, top_spender(run)])]:
        yield "## Worth knowing\n"
        yield "".join(f"- {_inline(str(each))}\n" for each in points)
    yield f"## Task\n\n{_fenced(run._started.task)}"
    yield "## Who did what\n\n```mermaid\n" + "\n".join(_diagram(events)) + "\n```\n\n## Steps\n"
    for number, moment in enumerate(story(events), 1):
        yield f"### {number}. {_inline(moment.who)} {_inline(moment.title)}\n"
        if facts := "; ".join(filter(None, [moment.path, moment.figures])):
            yield f"{_inline(facts)}\n"
        if given := moment.given:
            cut = given if len(given) <= MOST_GIVEN else f"{given[:MOST_GIVEN]} [... the log has the rest]"
            gave = "Failed" if getattr(moment.event, "error", None) else "Gave"
            yield f"Given:\n\n{_fenced(cut)}\n{gave}:\n"
        if moment.text or given:
            yield _fenced(moment.text)
    if run.usage_by_agent:
        yield "## Cost\n\n| Agent | Calls | Used |\n|---|---|---|"
        for agent, usage in run.usage_by_agent.items():
            yield f"| {_inline(agent)} | {usage.calls:,} | {figures(usage, usage.seconds)} |"
        yield ""
    if run.status == "done" or run.error:
        yield f"## {'Error' if run.error else 'Answer'}\n\n{_fenced(run.error or run.output)}"


def _fenced(value: Any) -> str:
    text = safe(as_text(value))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}\n"


def _inline(text: str) -> str:
    return re.sub(
        r"[\\`*\[\]<>&|~$!]|(?<!\w)_|_(?!\w)|^[-+#]|:(?=//)|(?<=www)\.", r"\\\g<0>", one_line(text, 1000)
    )


def _diagram(events: Sequence[Event]) -> Iterator[str]:
    """Each member's task and result, between it and the member that ran it."""
    ids, names, arrows = {"you": "p0"}, {"": "you"}, []
    for event in events:
        if event.type == "member_started":
            names[event.path] = event.name
        if event.type in ("member_started", "member_ended") and event.path in names:
            child, parent = (
                ids.setdefault(names.get(path, "you"), f"p{len(ids)}")
                for path in (event.path, event.path.rpartition("/")[0])
            )
            if event.type == "member_started":
                arrows.append(f"{parent}->>{child}: {_label(event.input)}")
            elif event.type == "member_ended":
                way, said = ("--x", "failed") if event.error else ("-->>", event.output)
                arrows.append(f"{child}{way}{parent}: {_label(said)}")
        if len(arrows) >= MOST_ARROWS:
            arrows.append("Note over p0: The steps below have the rest")
            break
    yield "sequenceDiagram"
    yield from (f"    participant {id} as {_label(name)}" for name, id in ids.items())
    yield from (f"    {arrow}" for arrow in arrows)


def _label(value: Any) -> str:
    return re.sub(r"[^\w .,?'()-]", lambda found: f"#{ord(found[0])};", one_line(value, 40)) or "(nothing)"
