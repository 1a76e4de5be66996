"""The events of a request to a model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import ClassVar, Literal

from coterie._foundation.usage import Usage
from coterie._types.failure import Failure
from coterie._types.provider import Reply, Request


@dataclass(slots=True)
class Text:
    """A piece of a reply has arrived.

    It is streamed, and not stored. A reader that falls behind misses some pieces. An agent with checks sends
    its answer in one piece, once that has passed them.

    Attributes:
        type: Always "text".
        at: When it happened, in seconds since the epoch.
        path: The path of the model call.
        agent: The name of the agent that is speaking.
        text: The new piece of text.
        is_draft: Whether the reply has yet to pass a critic, its agent's `output` or its `must_call`.
        tool_names: The tools that the model is offered, a call to which it may write as text.
    """

    type: ClassVar[Literal["text"]] = "text"
    at: float
    path: str
    agent: str
    text: str
    is_draft: bool = False
    tool_names: tuple[str, ...] = field(default=(), repr=False, compare=False)


@dataclass(slots=True)
class Replied:
    """A model call has ended, with a reply or an error.

    Attributes:
        type: Always "reply".
        at: When it happened, in seconds since the epoch.
        path: The path of the model call.
        hash: A hash of the request, by which a replay or a rerun recognises the call.
        model: The label of the model.
        request: What the model was asked.
        usage: What the call used.
        reply: What the model answered, or None if the call failed.
        error: Why the call failed, or None if it did not.
        reused: Whether the reply was taken from an earlier run or try, which paid for `usage`.
        status: The HTTP status with which the call failed, if the server sent one.
        saved_by_cache: The dollars that the provider's cache saved, less what writing to it cost.
    """

    type: ClassVar[Literal["reply"]] = "reply"
    at: float
    path: str
    hash: str
    model: str
    request: Request
    usage: Usage
    reply: Reply | None = None
    error: Failure | None = None
    reused: bool = False
    status: int | None = None
    saved_by_cache: float = 0.0


@dataclass(slots=True)
class Reserved:
    """A budget has set aside the most that a model call can use.

    This is committed before the request leaves, so that the call can be charged after a crash.

    Attributes:
        type: Always "reserved".
        at: When it happened, in seconds since the epoch.
        path: The path of the model call.
        hash: A hash of the request.
        agent: The name of the agent that calls.
        usage: The most that the call can use.
        model: The label of the model.
    """

    type: ClassVar[Literal["reserved"]] = "reserved"
    at: float
    path: str
    hash: str
    agent: str
    usage: Usage
    model: str = ""


# These are the `reason` of an `Abandoned` call that was cancelled, and of one that a crash lost.
CANCELLED = "The call was cancelled."
PROCESS_DIED = "Its process died."


@dataclass(slots=True)
class Abandoned:
    """An attempt at a model call gave team code no outcome, and is charged all the same.

    Any text that was streamed for its path is taken back. A stream also has this event, with no usage, after
    a reply whose text its agent could not use.

    Attributes:
        type: Always "abandoned".
        at: When it happened, in seconds since the epoch.
        path: The path of the model call.
        hash: A hash of the request.
        agent: The name of the agent that called.
        usage: What the attempt is charged.
        reason: Why it gave no outcome, as a sentence.
        model: The label of the model.
    """

    type: ClassVar[Literal["abandoned"]] = "abandoned"
    at: float
    path: str
    hash: str
    agent: str
    usage: Usage
    reason: str
    model: str = ""


# This is the name under which embeddings are charged.
EMBEDDINGS_AGENT = "embeddings"


@dataclass(slots=True)
class Embedded:
    """A hosted model has turned texts into vectors for a step, such as a recall from memory.

    Attributes:
        type: Always "embedded".
        at: When it happened, in seconds since the epoch.
        path: The path of the request, under that of the step.
        hash: A hash of the request.
        agent: The name under which it is charged.
        usage: What the request used.
        model: The label of the model.
        is_backlog: Whether the texts were stored earlier without vectors, so that the cost does not recur.
    """

    type: ClassVar[Literal["embedded"]] = "embedded"
    at: float
    path: str
    hash: str
    agent: str
    usage: Usage
    model: str = ""
    is_backlog: bool = False


@dataclass(slots=True)
class Charged:
    """A tool that has a `price` has been called, and its price is charged.

    Attributes:
        type: Always "charged".
        at: When it happened, in seconds since the epoch.
        path: The path of the charge, under that of the step.
        hash: A hash of the call.
        agent: The name under which it is charged, which is the tool's.
        usage: The price, as `usage.cost`. It counts no model call.
    """

    type: ClassVar[Literal["charged"]] = "charged"
    at: float
    path: str
    hash: str
    agent: str
    usage: Usage
