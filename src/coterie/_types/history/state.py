"""`ChatState`: what a conversation keeps from turn to turn, beside its messages.

Runs store this as JSON, so the names of the fields may not change.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from coterie._types.messages import Message
from coterie._types.prompts import Prompt

SUMMARY = Prompt("history.summary", "A summary of the conversation so far:\n{summary}")
# Models read these texts, so they are a part of stored requests' hashes.
SUMMARY_READ = "(Understood.)"
NO_SUMMARY = "(The conversation's earlier messages are not shown.)"

_NUMBERS_AND_KEYS = re.compile(r"#\d+|\[[^\]]*\]")


class MessageNotes(TypedDict, total=False):
    """What is known of one message in a history."""

    seen: dict[str, str]
    """Its text as the members of a pattern with `keep_task=False` saw it, by the pattern's path."""
    handed: dict[str, dict[str, str | None]]
    """What team functions handed to their members in its place. `handed.py` explains it."""
    tools: dict[str, list[dict[str, Any]]]
    """The tool calls and results that led to this answer, by their agent's `reader_name`."""
    is_unanswered: bool
    """Whether it is the message of a turn that had not finished."""
    hidden_from: list[str]
    """The agents whose input checks refused it in a turn that went on, by their `reader_name`."""
    is_ours: bool
    """Whether Coterie wrote it, so that it holds nothing that a member may not see."""
    summaries: dict[str, str]
    """If it stands for messages that were dropped: their summary in each view."""


class Summary(NamedTuple):
    """How far one agent has summarised the history that it is shown."""

    view: str | None
    """The name of its view of the conversation, or None if team code gave it a history of its own."""
    covers: int = 0
    """The number of messages, from the first on, that `text` stands for."""
    text: str = ""
    is_for_window: bool = False
    """Whether it is for a memory's `window`, which is no reason for other agents to see less."""
    hash: str = ""
    """In a history from team code: a hash of the messages that it covers."""


# Most agents of most turns have this, so it is stored as the agent's name alone.
_NOTHING_YET = Summary(view="")


@dataclass(slots=True)
class ChatState:
    """The state of a conversation at the start of a turn."""

    notes: list[MessageNotes] = field(default_factory=list)
    """The notes on each message, in order. The list may be shorter than the history."""
    summaries: dict[str, Summary] = field(default_factory=dict)
    """The summary of each agent that has read the history, by its `reader_name`."""
    open_turns: dict[str, int] = field(default_factory=dict)
    """The runs that have yet to answer, oldest first. Each has the number of its events that the history
    takes into account, which is 0 if its message is not in the history."""

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> ChatState:
        summaries = dict.fromkeys(data.get("readers", ()), _NOTHING_YET)
        summaries |= {reader: Summary(*fields) for reader, fields in data.get("summaries", {}).items()}
        return cls(list(data.get("notes", ())), summaries, dict(data.get("open_turns", ())))

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, which leaves out whatever is empty."""
        summaries = self.summaries.items()
        data = {
            "notes": self.notes if any(self.notes) else [],
            "readers": [reader for reader, summary in summaries if summary == _NOTHING_YET],
            "summaries": {reader: list(summary) for reader, summary in summaries if summary != _NOTHING_YET},
            "open_turns": [list(entry) for entry in self.open_turns.items()],
        }
        return {name: value for name, value in data.items() if value}

    @property
    def has_views(self) -> bool:
        """Whether some member was shown less than the whole of a turn that has finished."""
        finished = [notes for notes in self.notes if not notes.get("is_unanswered")]
        return any(notes.keys() & {"seen", "handed", "hidden_from"} for notes in finished)

    def notes_on(self, position: int) -> MessageNotes:
        """Return the notes on a message. They are shared with earlier runs, and so must not be changed."""
        return self.notes[position] if position < len(self.notes) else {}

    def add_notes(self, position: int, notes: MessageNotes) -> None:
        """Set some of the notes on a message."""
        while len(self.notes) <= position:
            self.notes.append({})
        self.notes[position] = self.notes[position] | notes


def reader_name(path: str) -> str:
    """Return the name under which a chat knows the agent at a path. It is the same in every turn."""
    return _NUMBERS_AND_KEYS.sub("", path)


def summary_text(summary: str | None) -> str:
    """Return the text of the message that stands for summarised ones."""
    return NO_SUMMARY if summary is None else SUMMARY(summary=summary)


def summary_messages(summary: str | None) -> list[Message]:
    """Return the exchange that stands for summarised messages. It has two, so that the roles alternate."""
    return [Message("user", (summary_text(summary),)), Message("assistant", (SUMMARY_READ,))]
