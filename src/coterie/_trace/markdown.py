"""A run as Markdown. Whatever users, models and tools wrote is fenced or escaped, and so stays text."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from coterie._foundation.jsonvalue import as_text
from coterie._foundation.terminal import escape_for_terminal
from coterie._trace.changes import WorkspaceCard
from coterie._trace.costs import describe_top_spender
from coterie._trace.data import question_text
from coterie._trace.entries import Entry, list_entries
from coterie._trace.formatting import format_status, format_usage, one_line
from coterie._trace.problems import find_problems
from coterie._trace.sources import source_lines
from coterie._trace.summary import format_totals
from coterie._types.events import Event, MemberEnded, MemberStarted
from coterie._types.paths import parent_path
from coterie._types.record import RunRecord

MAX_ARROWS = 120
MAX_INPUT_LENGTH = 600
_INLINE_WIDTH = 1000
_LABEL_WIDTH = 40
# The diagram's name for whoever started the run.
_USER = "you"

_MARKDOWN_SYNTAX = re.compile(
    r"""
      [\\`*\[\]<>&|~$!]     # These characters have a meaning anywhere.
    | (?<![^\W_])_          # An underscore marks emphasis, unless it is between two letters or digits.
    | _(?![^\W_])
    | ^[-+\#] | \#$         # These begin a list or a heading, or close a heading.
    | (?<=\d)[.)](?=\s|$)   # After a number, these begin a list.
    | :(?=//) | (?<=www)\.  # An address would be turned into a link.
    """,
    re.VERBOSE,
)
_UNSAFE_IN_MERMAID = re.compile(r"[^\w .,?'()-]")


def markdown_lines(
    events: list[Event], status: str, workspaces: Sequence[WorkspaceCard] = ()
) -> Iterator[str]:
    """Yield a run as Markdown. `status` is passed in because events cannot tell that a run has crashed."""
    record = RunRecord(events)
    yield f"# Run {_escape(record.id)}\n"
    standing = format_status(status.replace("_", " "), record)
    yield f"{_escape(record.started.team)}, {standing}: {format_totals(record)}.\n"
    yield from _worth_knowing_section(record, status)
    yield f"## Task\n\n{_fence(record.started.task)}"
    yield f"## Who did what\n\n```mermaid\n{_draw_diagram(events)}\n```\n"

    yield "## Steps\n"
    for number, entry in enumerate(list_entries(events), start=1):
        yield from _entry_section(number, entry)

    for heading, lines in source_lines(record).items():
        yield f"## {heading}\n"
        yield "".join(f"- {_escape(line)}\n" for line in lines)

    for workspace in workspaces:
        if workspace.diffs:
            yield f"## Changes in {_escape(workspace.name)}\n\n{_fence(workspace.patch())}"

    yield from _cost_section(record)
    if record.error:
        yield f"## Error\n\n{_fence(record.error)}"
    elif record.status == "done":
        yield f"## Answer\n\n{_fence(record.output)}"


def _worth_knowing_section(record: RunRecord, status: str) -> Iterator[str]:
    points = [str(problem) for problem in find_problems(record)]
    points += [f"Waiting: {question_text(question)}" for question in record.questions]
    if status == "waiting" and record.needs:
        points.append(record.needs)
    top_spender = describe_top_spender(record)
    if top_spender:
        points.append(top_spender)

    if points:
        yield "## Worth knowing\n"
        yield "".join(f"- {_escape(point)}\n" for point in points)


def _entry_section(number: int, entry: Entry) -> Iterator[str]:
    yield f"### {number}. {_escape(entry.author)} {_escape(entry.action)}\n"
    details = "; ".join(detail for detail in (entry.path, entry.stats) if detail)
    if details:
        yield f"{_escape(details)}\n"

    input_text = entry.input
    if len(input_text) > MAX_INPUT_LENGTH:
        input_text = f"{input_text[:MAX_INPUT_LENGTH]} [... the log has the rest]"
    if input_text:
        yield f"Given:\n\n{_fence(input_text)}"
        yield "Failed:\n" if entry.error else "Gave:\n"
    if input_text or entry.text:
        yield _fence(entry.text)


def _cost_section(record: RunRecord) -> Iterator[str]:
    if not record.usage_by_agent:
        return
    yield "## Cost\n"
    yield "| Agent | Calls | Used |"
    yield "|---|---|---|"
    for agent, usage in record.usage_by_agent.items():
        yield f"| {_escape(agent)} | {usage.calls:,} | {format_usage(usage, usage.seconds)} |"
    yield ""


def _fence(value: Any) -> str:
    """Return a value as a code block, with a fence longer than any row of backticks inside it."""
    text = escape_for_terminal(as_text(value))
    longest_row = max((len(backticks) for backticks in re.findall("`+", text)), default=0)
    fence = "`" * max(3, longest_row + 1)
    return f"{fence}text\n{text}\n{fence}\n"


def _escape(text: str) -> str:
    """Return text as one line, with a backslash before anything that Markdown would interpret."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", one_line(text, _INLINE_WIDTH))


def _draw_diagram(events: Sequence[Event]) -> str:
    """Return a Mermaid diagram of each member's task and result, between it and the member that ran it."""
    diagram = _SequenceDiagram()
    for event in events:
        if event.type == "member_started":
            diagram.add_task(event)
        elif event.type == "member_ended":
            diagram.add_result(event)
        if diagram.is_full:
            break
    return diagram.source()


class _SequenceDiagram:
    """A Mermaid sequence diagram in the making. Members with the same name share a column."""

    def __init__(self) -> None:
        self._ids_by_name = {_USER: "p0"}
        self._names_by_path = {"": _USER}
        self._arrows: list[str] = []

    @property
    def is_full(self) -> bool:
        return len(self._arrows) >= MAX_ARROWS

    def add_task(self, event: MemberStarted) -> None:
        self._names_by_path[event.path] = event.name
        member = self._participant_id(event.path)
        parent = self._participant_id(parent_path(event.path))
        self._arrows.append(f"{parent}->>{member}: {_mermaid_label(event.input)}")

    def add_result(self, event: MemberEnded) -> None:
        if event.path not in self._names_by_path:
            return
        member = self._participant_id(event.path)
        parent = self._participant_id(parent_path(event.path))
        if event.error:
            self._arrows.append(f"{member}--x{parent}: failed")
        else:
            self._arrows.append(f"{member}-->>{parent}: {_mermaid_label(event.output)}")

    def source(self) -> str:
        lines = [f"participant {id} as {_mermaid_label(name)}" for name, id in self._ids_by_name.items()]
        lines += self._arrows
        if self.is_full:
            lines.append("Note over p0: The steps below have the rest")
        return "\n    ".join(["sequenceDiagram", *lines])

    def _participant_id(self, path: str) -> str:
        name = self._names_by_path.get(path, _USER)
        if name not in self._ids_by_name:
            self._ids_by_name[name] = f"p{len(self._ids_by_name)}"
        return self._ids_by_name[name]


def _mermaid_label(value: Any) -> str:
    """Return a value as a short label, with Mermaid's numeric code for any character that could be syntax."""
    label = _UNSAFE_IN_MERMAID.sub(lambda match: f"#{ord(match[0])};", one_line(value, _LABEL_WIDTH))
    return label or "(nothing)"
