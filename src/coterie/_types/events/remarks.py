"""The events in which team code tells what it is doing."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from coterie._types.failure import Failure


@dataclass(slots=True)
class MemberStarted:
    """An agent, a function or a pattern has begun its work.

    Attributes:
        type: Always "member_started".
        at: When it happened, in seconds since the epoch.
        path: The member's path in the run.
        name: The member's name.
        kind: "agent", "function", "team", or the name of a pattern.
        input: What the member was given, as a JSON value.
        budget: The member's own caps, written as in "$0.50, 40 calls", or None.
    """

    type: ClassVar[Literal["member_started"]] = "member_started"
    at: float
    path: str
    name: str
    kind: str
    input: Any = None
    budget: str | None = None


@dataclass(slots=True)
class MemberEnded:
    """A member has returned or failed.

    Attributes:
        type: Always "member_ended".
        at: When it happened, in seconds since the epoch.
        path: The member's path in the run.
        output: What it returned, as a JSON value.
        error: Why it failed, or None if it did not.
    """

    type: ClassVar[Literal["member_ended"]] = "member_ended"
    at: float
    path: str
    output: Any = None
    error: Failure | None = None


@dataclass(slots=True)
class Note:
    """Team code or Coterie has something to tell the reader of the trace.

    Attributes:
        type: Always "note".
        at: When it happened, in seconds since the epoch.
        path: The note's own path, under that of the member that it concerns.
        text: What happened, in words.
        kind: What sort of note it is. "info" is an ordinary one, "state" a write to the shared state, and
            "message" a message between members. Any other kind, such as "retry" or "cut", tells of trouble.
        data: Details for programs to read, as JSON values.
    """

    type: ClassVar[Literal["note"]] = "note"
    at: float
    path: str
    text: str
    kind: str = "info"
    data: dict[str, Any] = field(default_factory=dict)

    @property
    def is_warning(self) -> bool:
        """Whether the note tells of something that did not go as planned."""
        return self.kind not in ("info", "state", "message")


@dataclass(slots=True)
class Untrusted:
    """Untrusted text has entered the run, so from here on its sensitive calls need approval.

    Attributes:
        type: Always "untrusted".
        at: When it happened, in seconds since the epoch.
        path: Where in the run the text entered.
        source: Where the text came from, such as the name of a tool.
    """

    type: ClassVar[Literal["untrusted"]] = "untrusted"
    at: float
    path: str
    source: str

    @property
    def text(self) -> str:
        """A sentence that tells a person what this means."""
        return f"Text from {self.source} is untrusted, so any sensitive call now needs approval."


@dataclass(slots=True)
class Carried:
    """A member has kept a value for the chat's next turn.

    Attributes:
        type: Always "carried".
        at: When it happened, in seconds since the epoch.
        path: The member's path in the run.
        value: What it keeps, as a JSON value.
    """

    type: ClassVar[Literal["carried"]] = "carried"
    at: float
    path: str
    value: Any = None


ChatNoteKind = Literal["summary", "tools", "checking", "rejected", "seen_task", "seen_answer", "seen_earlier"]


@dataclass(slots=True)
class ChatNote:
    """An agent or a pattern has noted something that the chat's later turns depend on.

    It is stored, and not streamed.

    Attributes:
        type: Always "chat_note".
        at: When it happened, in seconds since the epoch.
        path: The note's own path, under that of the member.
        kind: What is noted. It is an agent's "summary" of the history, the calls and results of its "tools",
            whether it is "checking" its input, or the earlier messages that its model has "rejected". For a
            pattern with `keep_task=False`, it is what its members have seen:
            "seen_task", "seen_answer" or "seen_earlier".
        key: The member that it is noted for.
        value: The note itself, as a JSON value.
    """

    type: ClassVar[Literal["chat_note"]] = "chat_note"
    at: float
    path: str
    kind: ChatNoteKind
    key: str
    value: Any = None


@dataclass(slots=True)
class Worded:
    """A run has used a built-in prompt for the first time.

    The run keeps this wording, even if a later version of Coterie changes it. It is stored, and not streamed.

    Attributes:
        type: Always "wording".
        at: When it happened, in seconds since the epoch.
        path: The name of the prompt.
        text: Its wording.
    """

    type: ClassVar[Literal["wording"]] = "wording"
    at: float
    path: str
    text: str
