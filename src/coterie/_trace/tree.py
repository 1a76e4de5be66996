"""A recorded run as a tree of its members and their work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rich.console import Console
from rich.text import Text

from coterie._foundation.jsonvalue import as_text, encode_json
from coterie._foundation.terminal import escape_for_terminal
from coterie._foundation.usage import Usage
from coterie._trace.data import question_text
from coterie._trace.live import heading
from coterie._trace.story import said
from coterie._trace.terminal import format_dollars, format_duration, one_line, usage_table
from coterie._trace.troubles import top_spender, troubles
from coterie._types.events import Event
from coterie._types.record import RunRecord
from coterie._types.run import Run, record_of


@dataclass
class TreeNode:
    path: str
    began: float
    ended: float | None = None
    usage: Usage = field(default_factory=Usage)
    said: Any = ""
    style: str = ""
    is_note: bool = False
    reused: bool = False
    children: list[TreeNode] = field(default_factory=list)


def grow(events: list[Event]) -> TreeNode:
    """Work that was tried again shows its last try, and the usage of all."""
    nodes = {"": TreeNode("", events[0].at)}

    def at(path: str, when: float) -> TreeNode:
        if path not in nodes:
            nodes[path] = TreeNode(path, when)
            at(path.rpartition("/")[0], when).children.append(nodes[path])
        return nodes[path]

    for event in events:
        if event.type == "member_started":
            at(event.path, event.at)
        elif event.type == "step_started":
            at(event.path, event.at).said = encode_json(event.arguments).decode()
        elif event.type == "question":
            node = at(event.path, event.at)
            node.said, node.style = f"{event.id}: {question_text(event)}", "yellow"
        elif event.type == "abandoned":
            call = at(event.path, event.at - event.usage.seconds)
            node = at(f"{event.path}/attempt#{len(call.children) + 1}", event.at - event.usage.seconds)
            node.ended, node.said, node.style = event.at, event.reason, "yellow"
        elif event.type == "note":
            node = at(event.path, event.at)
            node.said, node.is_note, node.style = event.text, True, "yellow" if event.is_warning else ""
        elif event.type == "untrusted":
            node = at(event.path, event.at)
            node.said, node.is_note = event.text, True
        elif event.type == "member_ended" or event.type == "step_ended" or event.type == "reply":
            node = at(event.path, event.at - (event.usage.seconds if event.type == "reply" else 0))
            node.ended, node.style = event.at, "red" if event.error else ""
            node.said = f"failed: {event.error}" if event.error else _said(event)
            node.reused = getattr(event, "reused", False)
        if event.type == "abandoned" or (event.type == "reply" and not event.reused):
            path = event.path
            while path:
                nodes[path].usage += event.usage
                path = path.rpartition("/")[0]
    return nodes[""]


def _said(event: Any) -> Any:
    if event.type == "reply":
        return said(event.reply.message)
    return event.result if event.type == "step_ended" else event.output


def print_tree(console: Console, events: list[Event], status: str) -> None:
    run = Run(RunRecord(events))
    console.print(Text.assemble((f"Run {escape_for_terminal(run.id)}", "bold"), f"  {status}"))
    console.out(f"Task: {one_line(record_of(run).started.task, 400)}\n")
    for trouble in (found := troubles(events)):
        console.out(f"! {trouble}", style="red" if trouble.kind == "failed" else "yellow")
    if (spender := top_spender(run)) or found:
        console.out(f"{spender}\n" if spender else "")
    marks = ("|- ", "`- ", "|  ") if console.options.ascii_only else ("├─ ", "└─ ", "│  ")
    for root in grow(events).children:
        for line in _lines(root, "", "", marks, console.width):
            console.print(line, soft_wrap=True)
    if run.usage.calls:
        console.print()
        console.print(usage_table(run))
    for waiting in [
        *(f"{each.id}: {question_text(each)}" for each in run.questions),
        *filter(None, [run.needs]),
    ]:
        console.out(escape_for_terminal(f"\nWaiting: {waiting}"))
    if run.status == "done" or run.error:
        heading(console, "Error" if run.error else "Answer")
        console.out(escape_for_terminal(run.error or as_text(run.output)))


def _lines(node: TreeNode, lead: str, indent: str, marks: tuple[str, str, str], width: int) -> Iterator[Text]:
    line = Text.assemble((lead, "dim"))
    children = node.children
    if len(children) == 1 and children[0].usage.calls and not (children[0].children or children[0].style):
        children = []  # an agent's one call would only repeat its line
    if not node.is_note:
        figures = ["unfinished" if node.ended is None else format_duration(max(node.ended - node.began, 0))]
        if node.reused:
            figures = ["reused"]
        if usage := node.usage if node.usage.calls else None:
            figures += [f"{usage.tokens:,} tokens"]
            figures += [] if usage.cost is None else [format_dollars(usage.cost)]
        line = Text.assemble(
            (lead, "dim"),
            (escape_for_terminal(node.path.rpartition("/")[2]), "bold"),
            (f"  {', '.join(figures)}  ", "dim"),
        )
    if not children or node.path.rpartition("/")[2].startswith("model#"):
        room = 400 if node.style or node.is_note else max(width - len(line), 30)
        line = Text.assemble(line, (one_line(node.said, room), node.style))
    line.rstrip()
    yield line
    for child in children:
        last = child is children[-1]
        yield from _lines(child, indent + marks[last], indent + ("   " if last else marks[2]), marks, width)
