"""OpenAI's Chat Completions format, which most other servers speak too, each with its own habits."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from coterie._foundation.errors import ContentFiltered, ContextOverflow, ModelError
from coterie._providers.errors import error_from_event, refusal_error, unfinished_stream_error
from coterie._providers.formats.caching import (
    BREAKPOINT,
    claude_cache_control,
    is_likely_to_go_on,
    set_openai_cache_mode,
)
from coterie._providers.formats.media_parts import chat_parts, parts_outside_results
from coterie._providers.formats.schemas import OPENAI_SUBSET, to_strict_schema
from coterie._providers.formats.tool_calls import Fragment, StreamedCall, read_fragment
from coterie._providers.formats.wire_format import (
    TargetModel,
    WireFormat,
    openai_result_text,
    openai_unsupported_settings,
    read_openai_usage,
    sendable_arguments,
)
from coterie._providers.retry import FEW_RETRIES
from coterie._providers.terms import texts_in
from coterie._types.messages import Message
from coterie._types.provider import OnText, Reply, Request, ToolSchema
from coterie._types.vendors import VENDORS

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

# The chat templates of these models take no user turn straight after a tool's result.
_MISTRAL = re.compile("(mi[sx]|minis|magis|devs|codes|pix)tral", re.IGNORECASE)
# Gemini's own stand-in for the signature of a call that it did not make.
_GEMINI_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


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
        # The old `function_call` field holds one call. Some gateways copy a tool call into it.
        self._legacy_call = StreamedCall(index=None)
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
        }
        if quirks.takes_stream_options:
            body["stream_options"] = {"include_usage": True}
        self._mark_for_caching(body)
        # A server that ignores `tool_choice` can be kept from calling tools only by not listing them.
        if request.tools and (quirks.obeys_tool_choice or not request.tools_off):
            body["tools"] = [_write_tool(tool) for tool in request.tools]
            if request.tools_off:
                body["tool_choice"] = "none"
        else:
            body.pop("parallel_tool_calls", None)  # OpenAI rejects it in a request that has no tools.
        if request.output and self.target.supports_schemas:
            json_schema = self._write_output_schema(request.output)
            if json_schema:
                body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        return body

    def _mark_for_caching(self, body: dict[str, Any]) -> None:
        target = self.target
        messages = body["messages"]
        if target.takes_breakpoints:
            set_openai_cache_mode(body, self.request, cache_prompts=target.cache_prompts)
            if target.cache_prompts and self.request.system:
                _mark(messages[0], BREAKPOINT)
        elif (
            target.cache_prompts
            and target.quirks is VENDORS["openrouter"]
            and "claude" in target.name.lower()
        ):
            mark = {"cache_control": claude_cache_control(body)}
            body.pop("cache_control", None)
            if self.request.system:
                _mark(messages[0], mark)
            if is_likely_to_go_on(self.request):
                _mark(messages[-1], mark)

    def _write_messages(self) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = []
        if self.request.system:
            messages.append({"role": "system", "content": self.request.system})
        for message, private in self.history():
            if message.role == "user":
                for written in _write_user_messages(message):
                    follows_result = written["role"] == "user" and messages and messages[-1]["role"] == "tool"
                    if follows_result and _MISTRAL.search(self.target.name):
                        messages.append({"role": "assistant", "content": "OK."})
                    messages.append(written)
            else:
                messages.append(self._write_assistant_message(message, private or {}))
        return messages

    def _write_assistant_message(self, message: Message, private: dict[str, Any]) -> dict[str, Any]:
        calls = message.calls
        quirks = self.target.quirks
        if not calls:
            written = {"role": "assistant", "content": message.text}
            if quirks.wants_reasoning_content and self.request.tools:
                written["reasoning_content"] = private.get("reasoning_content", "")
            return written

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
        if event.get("service_tier"):
            self.terms |= texts_in(event)
        counts = event.get("usage")
        if not counts and event.get("x_groq"):
            counts = event["x_groq"].get("usage")
        if counts:
            self.usage = read_openai_usage(counts, "prompt_tokens", "completion_tokens") or self.usage
            self.read_bill(counts, event)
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
            if self._text_pieces:
                # Some servers close a stream with the whole message, whose text has already come.
                delta = {**delta, "content": None}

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
        for position, tool_call in enumerate(delta.get("tool_calls") or ()):
            fragment = self._read_tool_call(tool_call)
            if self._is_whole_response:
                self.collector.begin(replace(fragment, index=position))
            else:
                self.collector.add(fragment)
        legacy_call = delta.get("function_call")
        if legacy_call and any(legacy_call.values()) and not self.collector.received:
            self._legacy_call.add(self._read_tool_call({"function": legacy_call}))

    def _read_tool_call(self, tool_call: dict[str, Any]) -> Fragment:
        self._usage_came_last = False
        function = tool_call.get("function") or {}
        fragment = read_fragment(
            tool_call.get("index"),
            tool_call.get("id"),
            function.get("name"),
            function.get("arguments"),
            tool_call.get("extra_content"),
        )
        self.count_arguments(fragment.arguments)
        return fragment

    # Building the reply.

    def build_reply(self, end_was_marked: bool) -> Reply:
        # Snowflake gives no finish reason. An end mark alone is not enough, since a proxy may add one after
        # its source broke off, so the usage must have closed the stream too.
        ended_properly = end_was_marked and self._usage_came_last
        if not (self._finish_reason or self._is_whole_response or ended_properly):
            raise unfinished_stream_error()
        calls = self.collector.calls()
        if not calls and (self._legacy_call.name or self._legacy_call.pieces):
            calls = [self._legacy_call]
        self._check_finish_reason(calls)

        is_wanted_back = calls or (self.target.quirks.wants_reasoning_content and self.request.tools)
        private = self._private_data(calls) if is_wanted_back else None
        message = self.assistant_message("".join(self._text_pieces), calls, private)
        return Reply(message, cut=self._was_cut(calls))

    def _check_finish_reason(self, calls: list[StreamedCall]) -> None:
        """Raise the error for a reply that the model refused, or that the server stopped."""
        reason = self._finish_reason
        if self._refusal_pieces or reason == "refusal":
            raise refusal_error("".join(self._refusal_pieces), self.usage)
        if not reason:
            return
        if reason.startswith(_FILTERED_REASON_PREFIXES):
            raise ContentFiltered("stopped its reply with its content filter.", usage=self.usage)
        if reason in _OVERFLOW_REASONS:
            raise ContextOverflow("ran out of context in the middle of its reply.", usage=self.usage)
        if reason not in _COMPLETE_REASONS and reason not in _CUT_REASONS:
            problem = f"stopped its reply with the reason {reason!r:.60}."
            raise ModelError(problem, retryable=True, usage=self.usage)
        if reason == "tool_calls" and self.request.tools and not calls:
            problem = "said that it calls a tool, and gave no call."
            raise ModelError(problem, retryable=True, max_retries=FEW_RETRIES, usage=self.usage)

    def _private_data(self, calls: list[StreamedCall]) -> dict[str, Any]:
        private = dict(self._private)
        if self._reasoning_pieces:
            private["reasoning_content"] = "".join(self._reasoning_pieces)
        extras = [call.extra for call in calls]
        if any(extras):
            private["calls"] = extras
        return private

    def _was_cut(self, calls: list[StreamedCall]) -> bool:
        """Return whether the cap on tokens ended the reply."""
        if self._finish_reason in _CUT_REASONS:
            return True
        used_every_token = self.usage and self.usage.output_tokens >= (self.request.max_tokens or 0)
        if not used_every_token:
            return False
        if not self._finish_reason:
            return True
        # Some servers say "tool_calls" even where the cap has cut the last of them.
        return bool(calls) and not calls[-1].has_whole_arguments()


def _mark(message: dict[str, Any], mark: dict[str, Any]) -> None:
    """Put a cache's mark on a message's text, which takes one only as a part in a list."""
    if isinstance(message["content"], str) and message["content"].strip():
        message["content"] = [{"type": "text", "text": message["content"], **mark}]
    elif isinstance(message["content"], list):
        texts = [part for part in message["content"] if part["type"] == "text"]
        texts[-1] |= mark  # Each file has a label, so there is one.


def _write_tool(tool: ToolSchema) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _write_user_messages(message: Message) -> list[dict[str, Any]]:
    """Return a message for each tool result, and then one for the user's text and for any files."""
    messages: list[dict[str, Any]] = [
        {"role": "tool", "tool_call_id": result.id, "content": openai_result_text(result)}
        for result in message.results
    ]
    has_files = message.attachments or any(result.attachments for result in message.results)
    content = chat_parts(parts_outside_results(message)) if has_files else message.text
    if content or not messages:
        messages.append({"role": "user", "content": content})
    return messages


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
