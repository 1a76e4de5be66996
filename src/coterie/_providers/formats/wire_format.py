"""`WireFormat`, which each API's format subclasses, and the rules that several formats share.

A reply may hold private data, such as signed reasoning, which its model wants back with the next request
and no other model can read. It travels in `Message.opaque`, as a pair of its author and some JSON.
"""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from pydantic_core import from_json

from coterie._foundation.errors import ModelError
from coterie._foundation.jsonvalue import encode_json, fix_surrogates, to_jsonable
from coterie._foundation.usage import Usage
from coterie._providers.errors import BAD_SHAPE_ERRORS
from coterie._providers.formats.tool_calls import CallCollector, StreamedCall, parse_arguments
from coterie._providers.output_count import OutputCount
from coterie._providers.retry import FEW_RETRIES
from coterie._providers.terms import cost_in, long_writes_in, texts_in
from coterie._types.messages import Message, Part, ToolCall, ToolResult
from coterie._types.provider import OnText, Reply, Request
from coterie._types.settings import typed_settings
from coterie._types.vendors import Vendor

SAMPLING_SETTINGS = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty")
# The names of OpenAI's models that reason unless they are told not to.
_REASONS_BY_DEFAULT = re.compile(
    r"(o\d|gpt-5($|-)|gpt-.*-(pro|codex))(?!.*chat)|gpt-5\.([5-9]|\d\d|\d-chat)|gpt-[6-9]"
)
# A cloud puts this before the names of OpenAI's models.
_CLOUD_PREFIX = re.compile(r"^(\w+\.)?openai\.")
# A count of tokens this high is a server's mistake.
_IMPLAUSIBLE_TOKENS = 10**9
# Every API takes a tool's name of this length, if it has none of these characters.
_MAX_NAME_LENGTH = 64
_ILLEGAL_IN_NAME = re.compile(r"[^A-Za-z0-9_-]+")
_UNKNOWN_TOOL_PREFIX = "unknown_"


class TargetModel(NamedTuple):
    """The model that a request is written for.

    Attributes:
        name: Its name on the server.
        author: The mark on the messages that it writes. Only their private data is sent back to it.
        quirks: The vendor whose habits its server has.
        supports_schemas: Whether the server can be asked to enforce an output schema.
        cache_prompts: Whether to ask for the prompt to be cached, where an API must be asked.
        takes_breakpoints: Whether it is one of OpenAI's models that charge for writing to their cache.
        rejected_settings: The settings that its server has answered with an error.
    """

    name: str
    author: str
    quirks: Vendor
    supports_schemas: bool = True
    cache_prompts: bool = True
    takes_breakpoints: bool = False
    rejected_settings: Collection[str] = ()


class WireFormat(ABC):
    """One request and its reply, in the terms of one API.

    An instance is used once. The provider posts `request_body()`, passes each event of the response to
    `read_event()`, and then calls `finish()`.

    Attributes:
        path: What usually follows the base URL.
        min_output_tokens: The lowest cap on a reply that the API takes.
        tool_overhead_tokens: The most that the server adds to a prompt to explain tools.
        usage: What the server has reported of its usage, if anything.
        terms: The fields of `Terms` that the server has reported.
        reported_cost: The dollars that the server says that it has charged, if it says so.
        on_first_output: If it is set, it is called when the model first writes anything.
        output_count: If it is set, it counts all that the model streams.
        collector: The tool calls that have arrived.
    """

    path: ClassVar[str]
    min_output_tokens: ClassVar[int] = 1
    tool_overhead_tokens: ClassVar[int] = 200

    def __init__(self, target: TargetModel, request: Request, on_text: OnText) -> None:
        self.target = target
        self.request = request
        self.on_text = on_text
        self.usage: Usage | None = None
        self.terms: dict[str, Any] = {}
        self.reported_cost: float | None = None
        self.on_first_output: Callable[[], None] | None = None
        self.output_count: OutputCount | None = None
        self._counted_arguments = ""
        self._tool_names = {tool.name for tool in request.tools}
        self.collector = CallCollector(self._tool_names)

    # What each format implements.

    @staticmethod
    @abstractmethod
    def unsupported_settings(model_name: str, settings: dict[str, Any]) -> list[str]:
        """Return the names of the settings that this model would answer with an error."""

    @abstractmethod
    def request_body(self) -> dict[str, Any]:
        """Return the JSON to post."""

    @abstractmethod
    def read_event(self, event: dict[str, Any]) -> None:
        """Take in one event of a stream, or a whole response, and pass any new text to `on_text`.

        This need not check the event's shape. The caller reports any of `BAD_SHAPE_ERRORS` as a bad reply.
        """

    @abstractmethod
    def build_reply(self, end_was_marked: bool) -> Reply:
        """Return the reply that the events add up to, or raise `ModelError` if it is not whole.

        `end_was_marked` says that the stream ended in `[DONE]`, or that the response was one document.
        """

    def request_path(self) -> str:
        """Return what follows the base URL."""
        return self.path

    def request_headers(self) -> Mapping[str, str]:
        """Return the headers that the API needs, other than for a key."""
        return {}

    # What each format is given.

    def read_bill(self, counts: Mapping[str, Any], beside: Mapping[str, Any]) -> None:
        """Take note of what a reply's usage, and the fields beside that, say of its price."""
        self.terms |= texts_in(beside) | texts_in(counts) | long_writes_in(counts)
        cost = cost_in(counts)
        if cost is not None:
            self.reported_cost = cost

    def _note_output(self) -> None:
        assert self.on_first_output
        self.on_first_output()
        self.on_first_output = None

    def count_output(self, piece: object) -> None:
        """Take note of a streamed piece of text or of reasoning."""
        if piece and self.on_first_output:
            self._note_output()
        if self.output_count and isinstance(piece, str):
            self.output_count.add(piece)

    def count_arguments(self, piece: str) -> None:
        """Take note of a piece of a tool's arguments. What it repeats of them was written only once."""
        if self.on_first_output:
            self._note_output()
        if not self.output_count or not piece:
            return
        counted = self._counted_arguments
        if not piece.startswith("{"):
            self.output_count.add(piece)
            self._counted_arguments += piece
        elif piece == counted:
            self._counted_arguments = (
                ""  # Only one repeat is free, since a model may be going round in a loop.
            )
        else:
            self.output_count.add(piece.removeprefix(counted))
            self._counted_arguments = piece

    def finish(self, end_was_marked: bool) -> Reply:
        """Return the reply, once the last event has been read. Raises `ModelError` and nothing else."""
        try:
            return self.build_reply(end_was_marked)
        except BAD_SHAPE_ERRORS as error:
            problem = f"sent a reply that cannot be read ({error!r:.80})."
            raise ModelError(problem, retryable=True, max_retries=FEW_RETRIES) from None

    def supported_settings(self) -> dict[str, Any]:
        """Return the request's settings in their types, without those that the model would reject."""
        if not self.request.settings:
            return {}
        settings = typed_settings(self.request.settings)
        unsupported = [*self.unsupported_settings(self.target.name, settings), *self.target.rejected_settings]
        return {name: value for name, value in settings.items() if name not in unsupported}

    def history(self) -> Iterator[tuple[Message, Any]]:
        """Yield each message of the request, with its private data if this model wrote it, or else None.

        The calls of another model get new ids, which every server takes and no other message has. A call to a
        tool that a model made up gets a name that every server takes.
        """
        new_ids: dict[str, str] = {}
        for number, message in enumerate(self.request.messages):
            author, private_json = message.opaque or (None, "")
            is_own = author == self.target.author
            if message.role == "assistant":
                foreign_calls = () if is_own else message.calls
                new_ids = {call.id: f"c{number:05}{index:03}" for index, call in enumerate(foreign_calls)}
            if new_ids:
                message = _with_new_ids(message, new_ids)
            if not all(_is_legal_name(call.name) for call in message.calls):
                message = _with_legal_names(message, self._tool_names)
            private = json.loads(private_json) if is_own and private_json else None
            yield message, private

    def assistant_message(self, text: str, streamed: list[StreamedCall], private: Any = None) -> Message:
        """Return the reply as a message. A call whose id is missing or repeated is given a new one."""
        calls: dict[str, ToolCall] = {}
        for index, call in enumerate(streamed):
            call_id = to_jsonable(call.id)
            if not call_id or call_id in calls:
                call_id = f"call_{len(self.request.messages)}_{index}"
            while call_id in calls:
                call_id += "_"
            calls[call_id] = ToolCall(call_id, to_jsonable(call.name), to_jsonable(call.arguments or "{}"))

        parts: list[Part] = []
        if text:
            parts.append(to_jsonable(text))
        parts.extend(calls.values())

        opaque = None
        if private:
            opaque = (self.target.author, fix_surrogates(json.dumps(private, ensure_ascii=False)))
        elif calls:
            # The author alone tells `history` that these ids are the model's own.
            opaque = (self.target.author, "")
        return Message("assistant", tuple(parts), opaque)


def _with_new_ids(message: Message, new_ids: dict[str, str]) -> Message:
    """Return a message with the ids of its tool calls and results replaced."""
    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, ToolCall | ToolResult):
            parts.append(replace(part, id=new_ids.get(part.id, part.id)))
        else:
            parts.append(part)
    return Message(message.role, tuple(parts))


def _is_legal_name(name: str) -> bool:
    return 0 < len(name) <= _MAX_NAME_LENGTH and not _ILLEGAL_IN_NAME.search(name)


def _with_legal_names(message: Message, tool_names: set[str]) -> Message:
    """Return a message in which every call has a name that servers take."""
    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, ToolCall) and not _is_legal_name(part.name):
            parts.append(replace(part, name=_legal_name(part.name, tool_names)))
        else:
            parts.append(part)
    return Message(message.role, tuple(parts))


def _legal_name(invented: str, tool_names: set[str]) -> str:
    """Return a name like the invented one. It is no real tool's, which would then seem to have failed."""
    name = _ILLEGAL_IN_NAME.sub("_", invented).strip("_")[:_MAX_NAME_LENGTH]
    if not name:
        return f"{_UNKNOWN_TOOL_PREFIX}tool"
    if name in tool_names:
        return f"{_UNKNOWN_TOOL_PREFIX}{name}"[:_MAX_NAME_LENGTH]
    return name


def sendable_arguments(call: ToolCall) -> str:
    """Return a past call's arguments as strict JSON. Broken ones become `{}`, or a server would refuse."""
    parsed = parse_arguments(call.arguments)
    if parsed is None:
        return "{}"
    try:
        from_json(call.arguments, allow_inf_nan=False)
    except ValueError:
        return encode_json(parsed).decode()
    return call.arguments


def sampling_settings_in(settings: dict[str, Any]) -> list[str]:
    """Return the names of the settings that control sampling, such as the temperature."""
    return [name for name in SAMPLING_SETTINGS if name in settings]


def usage_if_plausible(usage: Usage) -> Usage | None:
    """Return a reported usage, or None if its counts cannot be right. Every request has some input."""
    if not 0 < usage.input_tokens < _IMPLAUSIBLE_TOKENS:
        return None
    for count in (usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens, usage.reasoning_tokens):
        if not 0 <= count < _IMPLAUSIBLE_TOKENS:
            return None
    return usage


# What OpenAI's two formats share.


def openai_unsupported_settings(model_name: str, settings: dict[str, Any]) -> list[str]:
    """Return the sampling settings if the model is going to reason, because it then rejects them."""
    effort = settings.get("reasoning_effort")
    if not effort and isinstance(settings.get("reasoning"), dict):
        effort = settings["reasoning"].get("effort")
    if effort == "none":
        return []
    model_name = _CLOUD_PREFIX.sub("", model_name)
    is_asked_to_reason = effort and model_name.startswith("gpt-5")
    if is_asked_to_reason or _REASONS_BY_DEFAULT.match(model_name):
        return sampling_settings_in(settings)
    return []


def openai_result_text(result: ToolResult) -> str:
    """Return the text of a tool's result. OpenAI has no field for a failure, so the text says it."""
    return f"Error: {result.text}" if result.error else result.text


def read_openai_usage(counts: dict[str, Any], input_field: str, output_field: str) -> Usage | None:
    """Read a `usage` object. The two formats differ only in what they call the input and the output."""
    input_tokens = int(counts.get(input_field) or 0)
    output_tokens = int(counts.get(output_field) or 0)
    input_details = counts.get(f"{input_field}_details") or {}
    output_details = counts.get(f"{output_field}_details") or {}
    # Gemini counts its thinking only in the total.
    unlisted_tokens = max(int(counts.get("total_tokens") or 0) - input_tokens - output_tokens, 0)
    usage = Usage(
        calls=1,
        input_tokens=input_tokens,
        output_tokens=output_tokens + unlisted_tokens,
        cached_tokens=int(input_details.get("cached_tokens") or counts.get("prompt_cache_hit_tokens") or 0),
        cache_write_tokens=int(input_details.get("cache_write_tokens") or 0),
        reasoning_tokens=int(output_details.get("reasoning_tokens") or unlisted_tokens),
    )
    return usage_if_plausible(usage)
