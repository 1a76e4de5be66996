"""OpenAI's Chat Completions format, which most other servers speak too, each with its own habits."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from coterie._foundation.errors import ContentFiltered, ContextOverflow, ModelError, ModelRefused
from coterie._providers.errors import MAX_QUOTED_CHARACTERS, error_from_event, unfinished_stream_error
from coterie._providers.formats.schemas import OPENAI_SUBSET, to_strict_schema
from coterie._providers.formats.wire_format import (
    RawToolCall,
    TargetModel,
    WireFormat,
    openai_result_text,
    openai_unsupported_settings,
    parse_arguments,
    read_openai_usage,
    sendable_arguments,
)
from coterie._providers.retry import FEW_RETRIES
from coterie._types.messages import Message
from coterie._types.provider import OnText, Reply, Request, ToolSchema

# The values of `finish_reason`. Any other, such as "abort", may leave half an answer.
_COMPLETE_REASONS = (
    "stop",
    "tool_calls",
    "function_call",
    "tool_use",
    "end_turn",
    "stop_sequence",
    "eos",
    "eos_token",
)
_CUT_REASONS = ("length", "max_tokens")
_OVERFLOW_REASONS = ("model_length", "model_context_window_exceeded")
_FILTERED_REASON_PREFIXES = ("content_filter", "sensitive", "safety", "recitation", "prohibited_content")

# Gemini's own stand-in for the signature of a call that it did not make.
_GEMINI_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
# The old `function_call` field has no index, so it is given one that no tool call has.
_LEGACY_CALL_INDEX = -1


@dataclass(slots=True)
class _PartialCall:
    """A tool call whose fragments are still arriving."""

    id: Any = None
    name: Any = None
    extra_content: Any = None
    argument_pieces: list[str] = field(default_factory=list)

    def has_whole_arguments(self) -> bool:
        pieces = self.argument_pieces
        if not pieces or not pieces[-1].rstrip().endswith("}"):
            return False
        return parse_arguments("".join(pieces)) is not None


class OpenAIChatFormat(WireFormat):
    """One exchange with `/chat/completions`.

    A message's private data is the fields that go back beside its tool calls, such as `reasoning_content`.
    Under "calls" it also has the `extra_content` of each call.
    """

    path = "/chat/completions"

    def __init__(self, target: TargetModel, request: Request, on_text: OnText) -> None:
        super().__init__(target, request, on_text)
        self._text_pieces: list[str] = []
        self._refusal_pieces: list[str] = []
        self._reasoning_pieces: list[str] = []
        self._private: dict[str, Any] = {}
        self._calls: list[_PartialCall] = []
        self._latest_call_by_index: dict[int | None, _PartialCall] = {}
        self._finish_reason: str | None = None
        self._is_whole_response = False
        self._usage_came_last = False

    # Writing the request.

    @staticmethod
    def unsupported_settings(model_name: str, settings: dict[str, Any]) -> list[str]:
        return openai_unsupported_settings(model_name, settings)

    def request_body(self) -> dict[str, Any]:
        request = self.request
        quirks = self.target.quirks
        body = {
            **self.supported_settings(),
            "model": self.target.name,
            "messages": self._write_messages(),
            quirks.cap_field: request.max_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        # A server that ignores `tool_choice` can be kept from calling tools only by not listing them.
        if request.tools and (quirks.obeys_tool_choice or not request.tools_off):
            body["tools"] = [_write_tool(tool) for tool in request.tools]
            if request.tools_off:
                body["tool_choice"] = "none"
        if request.output and self.target.supports_schemas:
            json_schema = self._write_output_schema(request.output)
            if json_schema:
                body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        return body

    def _write_messages(self) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = []
        if self.request.system:
            messages.append({"role": "system", "content": self.request.system})
        for message, private in self.history():
            if message.role == "user":
                messages += _write_user_messages(message)
            else:
                messages.append(self._write_assistant_message(message, private or {}))
        return messages

    def _write_assistant_message(self, message: Message, private: dict[str, Any]) -> dict[str, Any]:
        calls = message.calls
        if not calls:
            return {"role": "assistant", "content": message.text}

        quirks = self.target.quirks
        if quirks.wants_reasoning_content:
            private.setdefault("reasoning_content", "")
        default_extra = _GEMINI_UNSIGNED if quirks.wants_thought_signature else None
        extras = private.pop("calls", None) or [default_extra] * len(calls)

        tool_calls = []
        for call, extra_content in zip(calls, extras, strict=True):
            function = {"name": call.name, "arguments": sendable_arguments(call)}
            tool_call: dict[str, Any] = {"id": call.id, "type": "function", "function": function}
            if extra_content:
                tool_call["extra_content"] = extra_content
            tool_calls.append(tool_call)
        return {"role": "assistant", "content": message.text or None, "tool_calls": tool_calls, **private}

    def _write_output_schema(self, schema: dict[str, Any]) -> dict[str, Any] | None:
        """Return the `json_schema` field, or None if this server cannot enforce the schema."""
        support = self.target.quirks.schemas
        if support == "strict":
            strict_schema = to_strict_schema(schema, OPENAI_SUBSET)
            if strict_schema:
                return {"name": "answer", "schema": strict_schema, "strict": True}
        elif support == "plain":
            # Such a server enforces the schema on the whole reply, which would leave no way to call a tool.
            may_call_tools = self.request.tools and not self.request.tools_off
            if not may_call_tools:
                return {"name": "answer", "schema": schema}
        return None

    # Reading the response.

    def read_event(self, event: dict[str, Any]) -> None:
        counts = event.get("usage")
        if not counts and event.get("x_groq"):
            counts = event["x_groq"].get("usage")
        if counts:
            self.usage = read_openai_usage(counts, "prompt_tokens", "completion_tokens") or self.usage
            self._usage_came_last = True

        choices = event.get("choices")
        if choices:
            for choice in choices:
                self._read_choice(choice)
        elif choices is None:
            belongs_to_a_reply = counts or self._text_pieces or event.keys() & {"id", "type", "object"}
            if not belongs_to_a_reply:
                raise ValueError("no choices")

    def _read_choice(self, choice: dict[str, Any]) -> None:
        if choice.get("error"):
            raise error_from_event(choice)
        delta = choice.get("delta")
        if delta is None:
            delta = choice.get("message") or {}
            self._is_whole_response = "message" in choice

        text = delta.get("content")
        if text:
            if type(text) is not str:
                text = "".join(part["text"] for part in text if part["type"] == "text")
            self._usage_came_last = False
            self._text_pieces.append(text)
            self.count_output(text)
            self.on_text(text)
        # Most deltas hold text and nothing else.
        if len(delta) > 1 or not text:
            self._read_other_fields(delta)

        if choice.get("finish_reason"):
            self._finish_reason = choice["finish_reason"].lower()

    def _read_other_fields(self, delta: dict[str, Any]) -> None:
        self.count_output(delta.get("refusal") or _reasoning_in(delta))
        if delta.get("refusal"):
            self._refusal_pieces.append(str(delta["refusal"]))
        if delta.get("reasoning_content"):
            self._reasoning_pieces.append(str(delta["reasoning_content"]))
        if delta.get("extra_content"):
            self._private["extra_content"] = delta["extra_content"]
        for piece in delta.get("reasoning_details") or ():
            _add_reasoning_detail(self._private.setdefault("reasoning_details", []), piece)
        for fragment in delta.get("tool_calls") or ():
            self._read_call_fragment(fragment)
        legacy_call = delta.get("function_call")
        if legacy_call and any(legacy_call.values()):
            self._read_call_fragment({"function": legacy_call, "index": _LEGACY_CALL_INDEX})

    def _read_call_fragment(self, fragment: dict[str, Any]) -> None:
        self._usage_came_last = False
        index = fragment.get("index")
        call_id = fragment.get("id")
        function = fragment.get("function") or {}
        name = function.get("name")

        call = self._latest_call_by_index.get(index)
        if call is None or self._is_whole_response or _begins_another_call(call, index, call_id, name):
            call = _PartialCall()
            self._calls.append(call)
            self._latest_call_by_index[index] = call

        call.id = call.id or call_id
        call.name = call.name or name
        call.extra_content = call.extra_content or fragment.get("extra_content")
        arguments = function.get("arguments")
        if arguments:
            self.count_output(arguments)
            call.argument_pieces.append(arguments if isinstance(arguments, str) else json.dumps(arguments))

    # Building the reply.

    def build_reply(self, end_was_marked: bool) -> Reply:
        # Snowflake gives no finish reason. An end mark alone is not enough, since a proxy may add one after
        # its source broke off, so the usage must have closed the stream too.
        ended_properly = end_was_marked and self._usage_came_last
        if not (self._finish_reason or self._is_whole_response or ended_properly):
            raise unfinished_stream_error()
        self._check_finish_reason()

        calls = [RawToolCall(call.id, call.name, "".join(call.argument_pieces)) for call in self._calls]
        private = self._private_data() if calls else None
        message = self.assistant_message("".join(self._text_pieces), calls, private)
        return Reply(message, cut=self._was_cut())

    def _check_finish_reason(self) -> None:
        """Raise the error for a reply that the model refused, or that the server stopped."""
        reason = self._finish_reason
        if self._refusal_pieces or reason == "refusal":
            refusal = "".join(self._refusal_pieces)[:MAX_QUOTED_CHARACTERS] or "no reason given."
            raise ModelRefused(f"refused: {refusal}", usage=self.usage)
        if not reason:
            return
        if reason.startswith(_FILTERED_REASON_PREFIXES):
            raise ContentFiltered("stopped its reply with its content filter.", usage=self.usage)
        if reason in _OVERFLOW_REASONS:
            raise ContextOverflow("ran out of context in the middle of its reply.", usage=self.usage)
        if reason not in _COMPLETE_REASONS and reason not in _CUT_REASONS:
            problem = f"stopped its reply with the reason {reason!r:.60}."
            raise ModelError(problem, retryable=True, usage=self.usage)
        if reason == "tool_calls" and self.request.tools and not self._calls:
            problem = "said that it calls a tool, and gave no call."
            raise ModelError(problem, retryable=True, max_retries=FEW_RETRIES, usage=self.usage)

    def _private_data(self) -> dict[str, Any]:
        private = dict(self._private)
        if self._reasoning_pieces:
            private["reasoning_content"] = "".join(self._reasoning_pieces)
        extras = [call.extra_content for call in self._calls]
        if any(extras):
            private["calls"] = extras
        return private

    def _was_cut(self) -> bool:
        """Return whether the cap on tokens ended the reply."""
        if self._finish_reason in _CUT_REASONS:
            return True
        used_every_token = self.usage and self.usage.output_tokens >= (self.request.max_tokens or 0)
        if not used_every_token:
            return False
        if not self._finish_reason:
            return True
        # Some servers say "tool_calls" even where the cap has cut the last of them.
        return bool(self._calls) and not self._calls[-1].has_whole_arguments()


def _write_tool(tool: ToolSchema) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _write_user_messages(message: Message) -> list[dict[str, Any]]:
    """Return a message for each tool result, and then one for the user's text."""
    messages: list[dict[str, Any]] = [
        {"role": "tool", "tool_call_id": result.id, "content": openai_result_text(result)}
        for result in message.results
    ]
    text = message.text
    if text or not messages:
        messages.append({"role": "user", "content": text})
    return messages


def _begins_another_call(call: _PartialCall, index: Any, call_id: Any, name: Any) -> bool:
    """Return whether a fragment begins a new call, although it has the same index as `call`.

    Some servers give no index, or the same one to every call. Others repeat the name in every fragment.
    """
    if not name or not call.name:
        return False
    if call_id and call_id != call.id:
        return True
    if not call_id and index is None:
        return True
    return call.has_whole_arguments()


def _reasoning_in(delta: dict[str, Any]) -> Any:
    """Return a delta's piece of reasoning. Some servers send the same piece under several names."""
    details = delta.get("reasoning_details") or [{}]
    return delta.get("reasoning_content") or delta.get("reasoning") or details[0].get("text")


def _add_reasoning_detail(blocks: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """Add a piece of reasoning to its block. OpenRouter streams a block in pieces, but takes it whole."""
    last_block = blocks[-1] if blocks else {}
    is_same_block = all(last_block.get(name) == piece.get(name) for name in ("type", "index"))
    # Encrypted data comes in one piece, and a signature ends a block.
    if "data" in piece or last_block.get("signature") or not is_same_block:
        blocks.append(dict(piece))
        return
    for name, value in piece.items():
        if name in ("text", "summary"):
            last_block[name] = (last_block.get(name) or "") + (value or "")
        elif value or name not in last_block:
            last_block[name] = value
