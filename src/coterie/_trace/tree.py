"""A recorded run on a terminal, as a tree of its members and their work."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rich.console import Console
from rich.text import Text

from coterie._foundation.jsonvalue import as_text, encode_json
from coterie._foundation.terminal import escape_for_terminal
from coterie._foundation.usage import Usage
from coterie._trace.changes import WorkspaceCard
from coterie._trace.costs import describe_top_spender
from coterie._trace.data import question_text
from coterie._trace.entries import message_text
from coterie._trace.formatting import format_dollars, format_duration, format_status, one_line, usage_table
from coterie._trace.live import print_heading
from coterie._trace.present_paths import at_present_paths
from coterie._trace.problems import find_problems
from coterie._trace.sources import source_lines
from coterie._types.assignments import is_assignment
from coterie._types.events import Abandoned, Embedded, Event, Failure, Replied
from coterie._types.paths import last_part, parent_path
from coterie._types.prices import is_price_path
from coterie._types.record import RunRecord

# The task, notes, questions and errors may wrap, up to this length. Other text is cut at the screen's edge.
_IMPORTANT_TEXT_WIDTH = 400
_MIN_TEXT_WIDTH = 30


class _Guides(NamedTuple):
    """The lines that connect a node to its children."""

    branch: str
    last_branch: str
    trunk: str
    gap: str = "   "


_UNICODE_GUIDES = _Guides("├─ ", "└─ ", "│  ")
_ASCII_GUIDES = _Guides("|- ", "`- ", "|  ")


@dataclass
class _Node:
    """One line of the tree: a member, a call, an attempt, a step, a question or a note."""

    path: str
    started_at: float
    ended_at: float | None = None
    usage: Usage = field(default_factory=Usage)
    """What the node and everything under it used."""
    content: Any = ""
    """The result, or the arguments or question of work that has no result yet."""
    style: str = ""
    """The colour of a warning, a question or an error. Other nodes have none."""
    is_note: bool = False
    is_step: bool = False
    is_reused: bool = False
    children: list[_Node] = field(default_factory=list)

    def finish(self, at: float, result: Any, error: Failure | None) -> None:
        self.ended_at = at
        if error:
            self.content = f"failed: {error}"
            self.style = "red"
        else:
            self.content = result
            self.style = ""


def print_tree(
    console: Console, events: list[Event], status: str, workspaces: Sequence[WorkspaceCard] = ()
) -> None:
    """Print a run as a tree. `status` is passed in because events cannot tell that a run has crashed."""
    record = RunRecord(events)
    _print_summary(console, record, status)

    guides = _ASCII_GUIDES if console.options.ascii_only else _UNICODE_GUIDES
    for node in _TreeBuilder(at_present_paths(events)).build().children:
        for line in _draw_subtree(node, guides, console.width):
            console.print(line, soft_wrap=True)

    changes = {
        f"Changes in {one_line(each.name, 100)}": each.file_lines() for each in workspaces if each.diffs
    }
    for heading, lines in (source_lines(record) | changes).items():
        print_heading(console, heading)
        for source in lines:
            console.out(one_line(source, _IMPORTANT_TEXT_WIDTH))

    if record.usage.calls or record.usage.cost:
        console.print()
        console.print(usage_table(record))
    _print_outcome(console, record)


def _print_summary(console: Console, record: RunRecord, status: str) -> None:
    title = f"Run {escape_for_terminal(record.id)}"
    console.print(Text.assemble((title, "bold"), f"  {format_status(status, record)}"))
    console.out(f"Task: {one_line(record.started.task, _IMPORTANT_TEXT_WIDTH)}\n")

    problems = find_problems(record)
    for problem in problems:
        console.out(f"! {problem}", style="red" if problem.kind == "failed" else "yellow")
    top_spender = describe_top_spender(record)
    if top_spender:
        console.out(top_spender)
    if problems or top_spender:
        console.out("")


def _print_outcome(console: Console, record: RunRecord) -> None:
    for question in record.questions:
        console.out(escape_for_terminal(f"\nWaiting: {question.id}: {question_text(question)}"))
    if record.needs:
        console.out(escape_for_terminal(f"\nWaiting: {record.needs}"))

    if record.error:
        print_heading(console, "Error")
        console.out(escape_for_terminal(record.error))
    elif record.status == "done":
        print_heading(console, "Answer")
        console.out(escape_for_terminal(as_text(record.output)))


class _TreeBuilder:
    """Arranges events by their paths. Work that was tried again shows its last try, and the usage of all."""

    def __init__(self, events: Sequence[Event]) -> None:
        self._events = events
        self._root = _Node("", events[0].at)
        self._nodes = {"": self._root}

    def build(self) -> _Node:
        """Return a nameless root, whose children are the outermost members."""
        for event in self._events:
            if not is_assignment(event):
                self._add(event)
        return self._root

    def _add(self, event: Event) -> None:
        if event.type == "member_started":
            self._node_at(event.path, event.at)
        elif event.type == "member_ended":
            node = self._node_at(event.path, event.at)
            node.finish(event.at, event.output, event.error)
        elif event.type == "reply":
            self._add_reply(event)
        elif event.type == "abandoned":
            self._add_attempt(event)
        elif event.type == "embedded":
            self._add_embedding(event)
        elif event.type == "charged":
            step = self._node_at(parent_path(event.path), event.at)
            self._charge(step.path, event.usage)
        elif event.type == "step_started":
            node = self._node_at(event.path, event.at)
            node.content = encode_json(event.arguments).decode()
            node.is_step = True
        elif event.type == "step_ended":
            node = self._node_at(event.path, event.at)
            node.finish(event.at, event.result, event.error)
            node.is_reused = event.reused
            if event.changes:
                note = self._node_at(f"{event.path}/changes", event.at)
                note.content = f"The approver changed the arguments: {encode_json(event.changes).decode()}"
                note.is_note = True
        elif event.type == "question":
            node = self._node_at(event.path, event.at)
            node.content = f"{event.id}: {question_text(event)}"
            node.style = "yellow"
        elif event.type == "note" or event.type == "untrusted":
            node = self._node_at(event.path, event.at)
            node.content = event.text
            node.is_note = True
            if event.type == "note":
                node.style = "yellow" if event.is_warning else ""

    def _add_reply(self, event: Replied) -> None:
        call = self._node_at(event.path, event.at - event.usage.seconds)
        text = message_text(event.reply.message) if event.reply else ""
        call.finish(event.at, text, event.error)
        call.is_reused = event.reused
        if not event.reused:
            self._charge(event.path, event.usage)

    def _add_attempt(self, event: Abandoned) -> None:
        started_at = event.at - event.usage.seconds
        # A tool's price has no line of its own, and is shown on that of its step.
        path = parent_path(event.path) if is_price_path(event.path) else event.path
        call = self._node_at(path, started_at)
        attempt = self._node_at(f"{path}/attempt#{len(call.children) + 1}", started_at)
        attempt.ended_at = event.at
        attempt.content = event.reason
        attempt.style = "yellow"
        self._charge(path, event.usage)

    def _add_embedding(self, event: Embedded) -> None:
        request = self._node_at(event.path, event.at - event.usage.seconds)
        request.finish(event.at, f"embedded with {event.model}", None)
        self._charge(event.path, event.usage)

    def _node_at(self, path: str, started_at: float) -> _Node:
        """Return the node at a path. If it is new, add it, along with any ancestors that are missing."""
        if path not in self._nodes:
            self._nodes[path] = _Node(path, started_at)
            parent = self._node_at(parent_path(path), started_at)
            parent.children.append(self._nodes[path])
        return self._nodes[path]

    def _charge(self, path: str, usage: Usage) -> None:
        """Add a call's usage to its node and to every node above it."""
        while path:
            self._nodes[path].usage += usage
            path = parent_path(path)


def _draw_subtree(
    node: _Node, guides: _Guides, width: int, prefix: str = "", child_indent: str = ""
) -> Iterator[Text]:
    """Yield a node's own line, which begins with `prefix`, and then the lines of its children."""
    children = _visible_children(node)
    yield _draw_line(node, prefix, width, has_children=bool(children))
    for child in children:
        if child is children[-1]:
            branch = guides.last_branch
            below = guides.gap
        else:
            branch = guides.branch
            below = guides.trunk
        yield from _draw_subtree(child, guides, width, child_indent + branch, child_indent + below)


def _visible_children(node: _Node) -> list[_Node]:
    """Return a node's children, unless they are one uneventful call, which would only repeat its line."""
    if len(node.children) == 1:
        child = node.children[0]
        if (
            last_part(child.path).startswith("model#")
            and child.usage.calls
            and not child.children
            and not child.style
        ):
            return []
    return node.children


def _draw_line(node: _Node, prefix: str, width: int, *, has_children: bool) -> Text:
    name = last_part(node.path)
    line = Text.assemble((prefix, "dim"))
    if not node.is_note:
        line.append(escape_for_terminal(name), "bold")
        line.append(f"  {_format_stats(node)}  ", "dim")

    # A member's children show its result. Those of a call or a step are only requests and warnings.
    if not has_children or node.is_step or name.startswith(("model#", "embedding#")):
        if node.style or node.is_note:
            content_width = _IMPORTANT_TEXT_WIDTH
        else:
            content_width = max(width - len(line), _MIN_TEXT_WIDTH)
        line.append(one_line(node.content, content_width), node.style)
    line.rstrip()
    return line


def _format_stats(node: _Node) -> str:
    if node.is_reused:
        parts = ["reused"]
    elif node.ended_at is None:
        parts = ["unfinished"]
    else:
        parts = [format_duration(max(node.ended_at - node.started_at, 0))]

    if node.usage.calls:
        parts.append(f"{node.usage.tokens:,} tokens")
        if node.usage.cost is not None:
            parts.append(format_dollars(node.usage.cost))
    elif node.usage.cost:
        parts.append(format_dollars(node.usage.cost))
    return ", ".join(parts)
