"""`Message`, one turn of a conversation in no provider's terms, and the functions that build conversations.

The store writes `ToolCall` and `ToolResult` as arrays, so the order of their fields is fixed.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields
from types import MappingProxyType
from typing import Any, Literal

from coterie._documents.attachment import Attachment, content_in
from coterie._documents.content_parts import from_base64, read_part
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text, digest, encode_json, type_adapter
from coterie._foundation.references import current_attachments

# Models read these texts, so they are a part of stored requests' hashes.
CONVERSATION_BEGINS = "(The conversation begins.)"
INTERRUPTED = "The call was interrupted, and its result is not known."

# A message's JSON has all but its role and its text under this key.
OWN_KEY = "coterie"


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool.

    Attributes:
        id: The provider's name for this call, which its result repeats.
        name: The name of the tool.
        arguments: The arguments as the model wrote them. They should be JSON, but may not be valid.
    """

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What a model is told of a tool call.

    Attributes:
        id: The `id` of the call that this answers.
        text: The tool's result, or the reason why it failed.
        error: Whether the call failed.
    """

    id: str
    text: str
    error: bool = False

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        """In a `Request`, the pictures and PDFs that go with the result. Its `text` names them."""
        return ()


@dataclass(frozen=True, slots=True)
class ResultWithAttachments(ToolResult):
    """A result on its way to a model. It is never stored."""

    files: tuple[Attachment, ...] = ()

    @property
    def attachments(self) -> tuple[Attachment, ...]:
        return self.files


# Only a request that is on its way to a model has an `Attachment` as a part. Others have its reference.
Part = str | ToolCall | ToolResult | Attachment


# It has no slots, since the messages of `run.history` are dicts too, and a dict can have no such base.
@dataclass(frozen=True)
class Message:
    """One turn of a conversation, as found in `run.history` and in a `Request`.

    Attributes:
        role: Who speaks: "user" or "assistant".
        parts: Pieces of text, with tool calls in an assistant's turn and their results in a user's. A prompt
            keeps the pieces that it was filled from, so that the store holds each long text once. In a
            `Request`, a user's turn may also have an `Attachment` for each picture and PDF.
        opaque: A model's label, and JSON that only that model may be sent, such as signed reasoning.

    Example:
        ```python
        from coterie import Agent, run_sync

        run = run_sync(Agent("poet", "Answer in one line."), "Describe the sea.")
        for message in run.history:
            print(message.role, message.text)
        ```
    """

    role: Literal["user", "assistant"]
    parts: tuple[Part, ...]
    opaque: tuple[str, str] | None = field(default=None, repr=False)
    # `message_hash` keeps its result here.
    _digest: str = field(default="", init=False, repr=False, compare=False)
    # This names the source of any untrusted text in the conversation. Each message of a run's history has it,
    # so that a slice of the history keeps the mark. It is stored with the run's start, not with the message.
    _untrusted: str = field(default="", repr=False, compare=False)

    @property
    def text(self) -> str:
        """The text of the turn, without its tool calls and results."""
        return "".join([part for part in self.parts if isinstance(part, str)])

    @property
    def calls(self) -> list[ToolCall]:
        """The tool calls that an assistant's turn makes."""
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def results(self) -> list[ToolResult]:
        """The tool results that a user's turn holds."""
        return [part for part in self.parts if isinstance(part, ToolResult)]

    @property
    def attachments(self) -> list[Attachment]:
        """The attachments of the turn, apart from those of its tool results."""
        return [part for part in self.parts if isinstance(part, Attachment)]

    # Users have pickled histories, in which a message is the list of its fields.

    def __getstate__(self) -> list[Any]:
        return [getattr(self, each.name) for each in fields(self)]

    def __setstate__(self, state: list[Any]) -> None:
        vars(self).update(zip((each.name for each in fields(self)), state, strict=True))


class Transcript(tuple[Message, ...]):
    """A run's history: a tuple of messages that also links the next turn to that run.

    Attributes:
        after: The id of the run.
        carried: What its members keep for the next turn, by path.
        untrusted: The source of any untrusted text that the run read, or "".
        chat_state: The JSON of a `ChatState`, which has its summaries and what each member was shown.
        attachments: The attachments that all of it refers to.
        owner: The run's owner, or "". The next turn inherits it, and also `account` and `tags`.
    """

    after: str
    carried: dict[str, Any]
    untrusted: str
    # A history that an earlier release pickled has none of these.
    chat_state: Mapping[str, Any] = MappingProxyType({})
    owner: str = ""
    account: str = ""
    tags: Mapping[str, str] = MappingProxyType({})
    attachments: tuple[Attachment, ...] = ()


# Users may pass this as `history=`.
History = Iterable[Message | Mapping[str, Any]]

# Messages that were built from mappings are kept by their role and content.
MessageCache = dict[tuple[str, str], Message]


def message_hash(message: Message) -> str:
    """Return a hash of what a message says. Call ids are left out, since providers draw them at random."""
    if not message._digest:
        calls = [(call.name, call.arguments) for call in message.calls]
        results = [(result.text, result.error) for result in message.results]
        content = encode_json((message.role, message.text, calls, results))
        object.__setattr__(message, "_digest", digest(content))  # The dataclass is frozen.
    return message._digest


def conversation_hash(messages: Iterable[Message]) -> str:
    """Return a hash of what these messages say."""
    return digest("".join(map(message_hash, messages)).encode())


def texts_of(messages: Iterable[Message]) -> list[str]:
    """Return the texts of some messages and of their tool results, which is where references stand."""
    parts = (part for message in messages for part in message.parts)
    return [
        part if isinstance(part, str) else part.text for part in parts if isinstance(part, str | ToolResult)
    ]


def attachments_to_json(attachments: Iterable[Attachment]) -> list[dict[str, str]]:
    """Return what a message's JSON has under "attachments", so that it can be given to any run."""
    return [
        {"name": each.name, "type": each.media_type, "data": content_in(each).base64()}
        for each in attachments
    ]


def message_to_json(message: Message) -> dict[str, Any]:
    """Return a message as the mapping that `to_messages` reads."""
    data: dict[str, Any] = {"role": message.role, "content": message.text}
    own_fields = {
        "calls": [asdict(call) for call in message.calls],
        "results": [asdict(result) for result in message.results],
        "untrusted": message._untrusted,
    }
    if any(own_fields.values()):
        data[OWN_KEY] = {name: value for name, value in own_fields.items() if value}
    return data


def untrusted_source_in(messages: Iterable[Message]) -> str:
    """Return the source of the first untrusted text among the messages, or "" if there is none."""
    for message in messages:
        if message._untrusted:
            return message._untrusted
    return ""


def append_turn(conversation: list[Message], message: Message) -> None:
    """Add a turn, keeping the shape that every provider accepts: a user first, then the roles in turn."""
    if not conversation and message.role == "assistant":
        conversation.append(Message("user", (CONVERSATION_BEGINS,)))
    if conversation and conversation[-1].role == message.role:
        conversation[-1] = _merge(conversation[-1], message)
    else:
        conversation.append(message)


def _merge(first: Message, second: Message) -> Message:
    """Return two turns of the same role as one."""
    parts = first.parts
    if first.text and second.text:
        parts = (*parts, "\n\n")
    return Message(first.role, (*parts, *second.parts), _untrusted=first._untrusted or second._untrusted)


def to_messages(history: History, known: MessageCache | None = None) -> tuple[Message, ...]:
    """Return a user's `history=` as a conversation that every provider accepts.

    Args:
        history: A run's `history`, or mappings such as `{"role": "user", "content": "Hi"}`.
        known: A cache to read and fill, so that a history which grows is not built and hashed again.

    Raises:
        ConfigError: If it is not a list of messages.
    """
    if isinstance(history, str | Mapping) or not isinstance(history, Iterable):
        raise ConfigError("history must be a list of messages, such as an earlier run's `history`.")
    if known is None:
        known = {}
    conversation: list[Message] = []
    _add_to_table(history.attachments if isinstance(history, Transcript) else ())
    for index, entry in enumerate(history):
        if isinstance(entry, Message):
            _add_to_table(entry.attachments or _attachments_in_json(entry, index))
        if type(entry) is Message:
            message = _with_references(entry)
        elif isinstance(entry, Message) and not _is_edited(entry):
            message = Message(entry.role, entry.parts, entry.opaque, entry._untrusted)
        else:
            message = _from_mapping(entry, index, known)
        _append_with_results(conversation, message)
    if conversation and conversation[-1].calls:
        _append_with_results(conversation, Message("user", ()))
    return tuple(conversation)


def _add_to_table(attachments: Iterable[Attachment]) -> None:
    table = current_attachments.get()
    if table is not None:
        for attachment in attachments:
            table.add(attachment)


def _with_references(message: Message) -> Message:
    if not message.attachments:
        return message
    parts = [str(part) if isinstance(part, Attachment) else part for part in message.parts]
    return Message(message.role, tuple(parts), _untrusted=message._untrusted)


def content_as_text(content: Any) -> str | None:
    """Return a message's content as text, with a reference for each attachment, or None if it has more.

    Raises:
        ConfigError: If it has a part for a file that cannot be attached.
    """
    texts = []
    for part in content if isinstance(content, list | tuple) else [content]:
        if isinstance(part, Mapping):
            part = read_part(part) or part.get("text")
        if not isinstance(part, str | Attachment):
            return None
        texts.append(str(part))
    return "\n".join(texts)


def _is_edited(message: Message) -> bool:
    """A message of `run.history` is a dict too, and a change to that counts."""
    if not isinstance(message, Mapping):
        return False
    return (message.get("role"), message.get("content")) != (message.role, message.text)


def _from_mapping(entry: Any, index: int, known: MessageCache) -> Message:
    has_role = isinstance(entry, Mapping) and entry.get("role") in ("user", "assistant")
    content = content_as_text(entry.get("content")) if has_role else None
    if content is None:
        raise ConfigError(
            f"history[{index}] needs a 'role' of 'user' or 'assistant', and text as its 'content', or a list "
            "of texts and attachments. A system message belongs in an agent's instructions."
        )
    if OWN_KEY in entry:
        return _from_whole_json({**entry, "content": content}, index)
    key = (entry["role"], content)
    if key not in known:
        known[key] = Message(entry["role"], (as_text(content),))
    return known[key]


def _from_whole_json(entry: Mapping[str, Any], index: int) -> Message:
    """Return a message that `message_to_json` wrote, with its tool calls, its results and its mark."""
    try:
        own_fields = type_adapter(dict[str, Any]).validate_python(entry[OWN_KEY])
        calls = type_adapter(list[ToolCall]).validate_python(own_fields.get("calls", []))
        results = type_adapter(list[ToolResult]).validate_python(own_fields.get("results", []))
    except ValueError:
        raise ConfigError(f"history[{index}]: what it has under {OWN_KEY!r} is damaged.") from None
    _add_to_table(_attachments_in_json(entry, index))
    texts = [as_text(entry["content"])] if entry["content"] or not (calls or results) else []
    untrusted = as_text(own_fields.get("untrusted") or "")
    return Message(entry["role"], (*results, *texts, *calls), _untrusted=untrusted)


def _attachments_in_json(entry: object, index: int) -> list[Attachment]:
    written = entry.get(OWN_KEY, {}).get("attachments") if isinstance(entry, Mapping) else None
    if not written:
        return []
    try:
        files = type_adapter(list[dict[str, str]]).validate_python(written)
        return [from_base64(file["data"], file["name"], file["type"]) for file in files]
    except (ValueError, KeyError):
        raise ConfigError(f"history[{index}]: its attachments are damaged.") from None


def _append_with_results(conversation: list[Message], message: Message) -> None:
    """Add a turn so that each call of the turn before has exactly one result.

    A history may have been cut between a call and its result. Such a call gets a result that says so, and a
    result whose call is missing is dropped.
    """
    open_calls = conversation[-1].calls if conversation else []
    if open_calls or message.results:
        results_by_id = {result.id: result for result in message.results}
        results = []
        for call in open_calls:
            interrupted = ToolResult(call.id, INTERRUPTED, error=True)
            results.append(results_by_id.get(call.id, interrupted))
        if message.role == "user":
            other_parts = [part for part in message.parts if not isinstance(part, ToolResult)]
            message = Message("user", (*results, *other_parts), _untrusted=message._untrusted)
        else:
            append_turn(conversation, Message("user", tuple(results)))
    if message.parts:
        append_turn(conversation, message)
