"""A run on a terminal as it happens: each stage under its own heading."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import from_json
from rich.console import Console
from rich.text import Text

from coterie._foundation.jsonvalue import encode_json
from coterie._foundation.terminal import escape_for_terminal
from coterie._trace.terminal import one_line
from coterie._types.events import CANCELLED, Abandoned, Event, Question, Replied

_MAX_STREAMED = 200_000


@dataclass
class _Block:
    """One reply as it streams, or one finished line."""

    owner: str  # the path of the member that it belongs under
    text: str = ""
    style: str = ""
    done: bool = False
    read: int = 0
    shown: str = field(default="", repr=False)


class Live:
    """One reply streams at a time. Members that work meanwhile wait their turn, so none is interleaved."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._blocks: dict[str, _Block] = {}
        self._heading: str | None = None
        self._attempts = 0
        self._asking = False
        self._asked: set[str] = set()
        self.last = ""
        """The text of the last reply, if nothing has been shown since."""

    @contextmanager
    def floor(self, question: Question) -> Iterator[None]:
        """Keep the screen for a question. Whatever streams meanwhile is shown afterwards."""
        self._head(question.path.rpartition("/")[0], again=any(each.shown for each in self._blocks.values()))
        self._asking, self.last = True, ""
        try:
            yield
        finally:
            self._asking = False
            self._show()

    def __call__(self, event: Event) -> None:
        if event.type == "text":
            block = self._block(event.path)
            if len(block.text) > _MAX_STREAMED:  # the rest is shown with the whole reply
                return
            block.text += event.text
            if len(block.text) < block.read * 1.005:  # or showing a long reply would take quadratic time
                return
            block.read = len(block.text)
        elif event.type == "reply":
            self._replied(event)
        elif event.type == "step_started":
            self._line(
                event.path,
                f"{event.name}({one_line(encode_json(event.arguments).decode()[1:-1], 100)})",
                "cyan",
            )
        elif event.type == "question" and event.kind == "question":
            self._asked.add(event.path)
        elif event.type == "abandoned":
            self._abandoned(event)
        elif event.type == "step_ended" and event.reused:
            self._line(event.path, f"(reused {event.path.rpartition('/')[2]})", "dim")
        elif event.type == "step_ended" and not event.error and event.path not in self._asked:
            self._line(f"{event.path}=", f"= {one_line(event.result, 200)}", "dim")
        elif event.type == "note":
            self._line(event.path, f"({event.text})", "yellow" if event.is_warning else "dim")
        elif event.type == "untrusted":
            self._line(event.path, f"({event.text})", "dim")
        elif event.type in ("member_ended", "run_ended"):  # a cancelled reply has no other end
            for block in self._blocks.values():
                block.done |= event.type == "run_ended" or block.owner == event.path
        self._show()

    def _block(self, path: str) -> _Block:
        return self._blocks.setdefault(path, _Block(_owner(path)))

    def _line(self, path: str, text: str, style: str) -> None:
        block = self._block(path)
        block.text, block.style, block.done = text, style, True

    def _abandoned(self, event: Abandoned) -> None:
        """The next attempt has the same path, so what this one streamed is filed under another."""
        self._attempts += 1
        self._block(event.path).done = True
        key = f"{event.path}~{self._attempts}"
        self._blocks = {key if path == event.path else path: block for path, block in self._blocks.items()}
        if event.reason != CANCELLED:
            self._line(f"{key}~", f"({event.reason})", "yellow")

    def _replied(self, event: Replied) -> None:
        block = self._block(event.path)
        block.done = True
        if event.reused:
            self._line(event.path, "(reused its recorded reply)", "dim")
        elif event.reply:
            block.text = event.reply.message.text

    def _show(self) -> None:
        while self._blocks and not self._asking:
            path, block = next(iter(self._blocks.items()))
            text = escape_for_terminal(block.text if block.style else _readable(block.text.strip()))
            if not text.startswith(block.shown):
                if not block.done:
                    return
                self._console.out("")  # the reply is not what streamed, as when its JSON turned out broken
                block.shown = ""
            if fresh := text[len(block.shown) :]:
                self._head(block.owner)
                self._console.out(fresh, end="", style=block.style)
                block.shown, self.last = text, "" if block.style else text
            if not block.done:
                return
            if block.shown:
                self._console.out("")
            del self._blocks[path]

    def _head(self, owner: str, again: bool = False) -> None:
        if again or owner != self._heading:
            self._heading = owner
            *parents, name = escape_for_terminal(owner).split("/")
            heading(self._console, name.replace("#", " #"), "/".join(parents))


def _owner(path: str) -> str:
    """The member that some work belongs to. A warning belongs to a call, and so to that call's member."""
    parent, _, name = path.rpartition("/")
    return parent.rpartition("/")[0] if name.startswith("warning#") else parent


def heading(console: Console, title: str, detail: str = "") -> None:
    console.print()
    console.rule(
        Text.assemble((title, "bold"), (f"  {detail}" if detail else "", "dim")), align="left", style="dim"
    )


def _readable(text: str) -> str:
    """A JSON object, even half of one, as a line for each field."""
    if not text.startswith("{"):
        return text
    try:
        fields: dict[str, Any] = from_json(text, allow_partial="trailing-strings")
    except ValueError:
        return text
    if not text.endswith("}") and fields and not isinstance(fields[last := next(reversed(fields))], str):
        del fields[last]  # only text grows at its end alone
    return "\n".join(
        f"{name}: {value if isinstance(value, str) else encode_json(value).decode()}"
        for name, value in fields.items()
    )
