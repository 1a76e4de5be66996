"""A run as Markdown. Whatever users, models and tools wrote is fenced or escaped, and so stays text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from coterie._foundation.jsonvalue import as_text
from coterie._foundation.terminal import escape_for_terminal
from coterie._trace.data import question_text
from coterie._trace.story import figures, moments_of, totals
from coterie._trace.terminal import one_line
from coterie._trace.troubles import top_spender, troubles
from coterie._types.events import Event
from coterie._types.record import RunRecord
from coterie._types.run import Run, record_of

MAX_ARROWS, MAX_GIVEN = 120, 600


def markdown_lines(events: list[Event], status: str) -> Iterator[str]:
    run = Run(RunRecord(events))
    yield f"# Run {_inline(run.id)}\n"
    team = record_of(run).started.team
    yield f"{_inline(team)}, {status.replace('_', ' ')}: {totals(run.usage, events)}.\n"
    waiting = [
        *(f"Waiting: {question_text(each)}" for each in run.questions),
        *[run.needs] * (status == "waiting"),
    ]
    if points := [*filter(None, [*troubles(events), *waiting, top_spender(run)])]:
        yield "## Worth knowing\n"
        yield "".join(f"- {_inline(str(each))}\n" for each in points)
    yield f"## Task\n\n{_fenced(record_of(run).started.task)}"
    yield "## Who did what\n\n```mermaid\n" + "\n".join(_diagram(events)) + "\n```\n\n## Steps\n"
    for number, moment in enumerate(moments_of(events), 1):
        yield f"### {number}. {_inline(moment.who)} {_inline(moment.title)}\n"
        if facts := "; ".join(filter(None, [moment.path, moment.figures])):
            yield f"{_inline(facts)}\n"
        if given := moment.given:
            cut = given if len(given) <= MAX_GIVEN else f"{given[:MAX_GIVEN]} [... the log has the rest]"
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
    text = escape_for_terminal(as_text(value))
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
        if len(arrows) >= MAX_ARROWS:
            arrows.append("Note over p0: The steps below have the rest")
            break
    yield "sequenceDiagram"
    yield from (f"    participant {id} as {_label(name)}" for name, id in ids.items())
    yield from (f"    {arrow}" for arrow in arrows)


def _label(value: Any) -> str:
    return re.sub(r"[^\w .,?'()-]", lambda found: f"#{ord(found[0])};", one_line(value, 40)) or "(nothing)"
