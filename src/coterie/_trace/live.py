"""A run on a terminal as it happens, with each member's work under a heading of its own."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json
from rich.console import Console
from rich.text import Text

from coterie._foundation.jsonvalue import encode_json
from coterie._foundation.terminal import escape_for_terminal
from coterie._trace.formatting import one_line
from coterie._types import events
from coterie._types.assignments import is_assignment
from coterie._types.events import CANCELLED, Abandoned, Event, Question, Replied, StepEnded, StepStarted
from coterie._types.paths import last_part, parent_path

# A reply stops streaming after this many characters. The rest is printed when the whole reply arrives.
_MAX_STREAMED = 200_000
# Printing reads a reply from its start. To keep a long one from taking quadratic time, it is printed again
# only once it has grown by this factor.
_MIN_GROWTH = 1.005
_ARGUMENTS_WIDTH = 100
_RESULT_WIDTH = 200
_LEADING_BLANK_LINES = re.compile(r"\A\s*\n")


@dataclass
class _Block:
    """Output that must stay in one piece: a reply as it streams, or a finished status line."""

    member_path: str
    """The member under whose heading it belongs."""
    text: str = ""
    style: str = ""
    """The style of a status line. A reply has none."""
    is_complete: bool = False
    length_at_last_print: int = 0
    printed: str = field(default="", repr=False)
    """What is on the screen already."""

    @property
    def is_reply(self) -> bool:
        return not self.style

    def display_text(self) -> str:
        if not self.is_reply:
            return escape_for_terminal(self.text)
        stripped = self.text.strip()
        if stripped.startswith("{") and (not self.is_complete or _reads_back_the_same(stripped)):
            return escape_for_terminal(_json_as_lines(stripped))
        return escape_for_terminal(_LEADING_BLANK_LINES.sub("", self.text).rstrip())


class LivePrinter:
    """Prints a run while it goes on. Call it with each event.

    Output is queued in blocks, and only the first block streams. Members that work meanwhile wait for their
    turn, so that no two replies are interleaved.
    """

    def __init__(self, console: Console) -> None:
        self.last_reply = ""
        """The text of the last reply, if nothing has been printed since."""

        self._console = console
        # The blocks that are not fully printed, oldest first. A key is the path of the work, with a suffix
        # where one path has several blocks.
        self._queue: dict[str, _Block] = {}
        self._current_member_path: str | None = None
        self._abandoned_count = 0
        self._is_asking = False
        self._question_paths: set[str] = set()
        self._replied_paths: set[str] = set()

    def __call__(self, event: Event) -> None:
        if event.type == "reply":
            self._replied_paths.add(event.path)
        elif (event.type == "text" or event.type == "abandoned") and event.path in self._replied_paths:
            return  # It releases or takes back a reply that has been printed whole.
        if event.type == "text":
            self._stream(event)
        elif not is_assignment(event):
            self._enqueue(event)
            self._print_queue()

    @contextmanager
    def pause_for_question(self, question: Question) -> Iterator[None]:
        """Keep the screen for a question. Whatever streams meanwhile is printed afterwards."""
        interrupts_a_reply = any(block.printed for block in self._queue.values())
        self._print_heading(parent_path(question.path), even_if_current=interrupts_a_reply)
        self._is_asking = True
        self.last_reply = ""
        try:
            yield
        finally:
            self._is_asking = False
            self._print_queue()

    # Turning events into blocks

    def _stream(self, piece: events.Text) -> None:
        block = self._block_for(piece.path)
        if len(block.text) > _MAX_STREAMED:
            return
        block.text += piece.text
        if len(block.text) >= block.length_at_last_print * _MIN_GROWTH:
            block.length_at_last_print = len(block.text)
            self._print_queue()

    def _enqueue(self, event: Event) -> None:
        if event.type == "reply":
            self._add_reply(event)
        elif event.type == "abandoned":
            self._add_abandoned_attempt(event)
        elif event.type == "step_started":
            self._add_step_call(event)
        elif event.type == "step_ended":
            self._add_step_result(event)
        elif event.type == "question" and event.kind == "question":
            self._question_paths.add(event.path)
        elif event.type == "note":
            style = "yellow" if event.is_warning else "dim"
            self._add_status_line(event.path, f"({event.text})", style)
        elif event.type == "untrusted":
            self._add_status_line(event.path, f"({event.text})", "dim")
        elif event.type == "member_ended":
            # A cancelled reply has no event of its own to end it, so it ends with its member or the run.
            for block in self._queue.values():
                if block.member_path == event.path:
                    block.is_complete = True
        elif event.type == "run_ended":
            for block in self._queue.values():
                block.is_complete = True

    def _add_reply(self, event: Replied) -> None:
        block = self._block_for(event.path)
        block.is_complete = True
        if event.reused:
            self._add_status_line(event.path, "(reused its recorded reply)", "dim")
        elif event.reply:
            block.text = event.reply.message.text

    def _add_abandoned_attempt(self, event: Abandoned) -> None:
        self._abandoned_count += 1
        self._block_for(event.path).is_complete = True
        # The next attempt has the same path, so what this one streamed moves to another key.
        attempt_key = f"{event.path}~{self._abandoned_count}"
        self._rename_block(event.path, attempt_key)
        if event.reason != CANCELLED:
            self._add_status_line(f"{attempt_key}~", f"({event.reason})", "yellow")

    def _add_step_call(self, event: StepStarted) -> None:
        without_brackets = encode_json(event.arguments).decode()[1:-1]
        arguments = one_line(without_brackets, _ARGUMENTS_WIDTH)
        self._add_status_line(event.path, f"{event.name}({arguments})", "cyan")

    def _add_step_result(self, event: StepEnded) -> None:
        if event.reused:
            self._add_status_line(event.path, f"(reused {last_part(event.path)})", "dim")
        elif not event.error and event.path not in self._question_paths:
            self._add_status_line(f"{event.path}=", f"= {one_line(event.result, _RESULT_WIDTH)}", "dim")

    def _add_status_line(self, key: str, text: str, style: str) -> None:
        block = self._block_for(key)
        block.text = text
        block.style = style
        block.is_complete = True

    def _block_for(self, key: str) -> _Block:
        """Return the block under a key, which joins the end of the queue if it is new."""
        if key not in self._queue:
            self._queue[key] = _Block(_member_path(key))
        return self._queue[key]

    def _rename_block(self, old_key: str, new_key: str) -> None:
        """Give a block another key, and keep its place in the queue."""
        queue = {}
        for key, block in self._queue.items():
            queue[new_key if key == old_key else key] = block
        self._queue = queue

    # Printing blocks

    def _print_queue(self) -> None:
        """Print blocks from the front of the queue, up to and including the first that is still streaming."""
        while self._queue and not self._is_asking:
            key, block = next(iter(self._queue.items()))
            self._print_new_text(block)
            if not block.is_complete:
                return
            if block.printed:
                self._console.out("")
            del self._queue[key]

    def _print_new_text(self, block: _Block) -> None:
        text = block.display_text()
        if not text.startswith(block.printed):
            if not block.is_complete:
                return
            # The whole reply is not what streamed, as when its JSON turned out broken. Print it afresh.
            self._console.out("")
            block.printed = ""

        new_text = text.removeprefix(block.printed)
        if new_text:
            self._print_heading(block.member_path)
            self._console.out(new_text, end="", style=block.style)
            block.printed = text
            self.last_reply = text.strip() if block.is_reply else ""

    def _print_heading(self, member_path: str, *, even_if_current: bool = False) -> None:
        if member_path == self._current_member_path and not even_if_current:
            return
        self._current_member_path = member_path
        path = escape_for_terminal(member_path)
        print_heading(self._console, last_part(path).replace("#", " #"), parent_path(path))


def print_heading(console: Console, title: str, detail: str = "") -> None:
    """Print a blank line, and a rule with a bold title and a dim detail."""
    label = Text.assemble((title, "bold"))
    if detail:
        label.append(f"  {detail}", "dim")
    console.print()
    console.rule(label, align="left", style="dim")


def _member_path(work_path: str) -> str:
    """Return the path of the member that a call, step or note belongs to."""
    if last_part(work_path).startswith("warning#"):
        # A warning lies under the call that caused it, so the member is one level further up.
        work_path = parent_path(work_path)
    return parent_path(work_path)


def _reads_back_the_same(text: str) -> bool:
    """Return whether a text is one JSON object that loses nothing in parsing: no field, and no digit."""
    try:
        fields = from_json(text)
        as_written = json.loads(text, parse_float=str, object_pairs_hook=list)
        as_parsed = json.loads(encode_json(fields), parse_float=str, object_pairs_hook=list)
    except (ValueError, RecursionError):
        return False
    return bool(fields) and as_written == as_parsed


def _json_as_lines(text: str) -> str:
    """Return a JSON object, even half of one, as a line for each field. Other text is returned as it is."""
    try:
        fields: dict[str, Any] = from_json(text, allow_partial="trailing-strings")
    except ValueError:
        return text

    if fields and not text.endswith("}"):
        # Printed text cannot be taken back. An unfinished string only grows at its end, but any other
        # unfinished value may still change, so it waits.
        last_name = list(fields)[-1]
        if not isinstance(fields[last_name], str):
            del fields[last_name]

    lines = []
    for name, value in fields.items():
        value_text = value if isinstance(value, str) else encode_json(value).decode()
        lines.append(f"{name}: {value_text}")
    return "\n".join(lines)
