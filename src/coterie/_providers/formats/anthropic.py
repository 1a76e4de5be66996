"""Anthropic's Messages format."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import quote

from coterie._foundation.errors import ContextOverflow, ModelError
from coterie._foundation.jsonvalue import digest, encode_json
from coterie._foundation.usage import Usage
from coterie._providers.errors import refusal_error, unfinished_stream_error
from coterie._providers.formats.caching import claude_cache_control, is_likely_to_go_on
from coterie._providers.formats.media_parts import anthropic_blocks
from coterie._providers.formats.schemas import ANTHROPIC_SUBSET, to_strict_schema
from coterie._providers.formats.tool_calls import Fragment, StreamedCall, parse_arguments, read_fragment
from coterie._providers.formats.wire_format import (
    TargetModel,
    WireFormat,
    sampling_settings_in,
    usage_if_plausible,
)
from coterie._providers.retry import FEW_RETRIES
from coterie._types.messages import Message, ToolCall, ToolResult, message_hash
from coterie._types.provider import OnText, Reply, Request
from coterie._types.vendors import VENDORS

# One piece of a message's content: some text, some thinking, a tool call or a tool's result.
Block = dict[str, Any]

VERSION = "2026-10-21"
# Bedrock has that version only from Claude 4.7 on.
_EARLIER_VERSION = "2023-06-01"
_BEFORE_4_7 = re.compile(r"claude-(3|(opus|sonnet|haiku)-4(-[0-6](?!\d)|-\d{8}|$))")
_FAST_MODE_BETA = "fast-mode-2026-02-01"
# Claude has no effort below "low".
_EFFORTS = {"none": "low", "minimal": "low"}
_BARE_CALL = {"type": "tool_use"}
_NORMAL_STOP_REASONS = ("end_turn", "stop_sequence", "tool_use", "max_tokens", "pause_turn")
# For each type of delta, the field of its block that it adds to.
_FIELD_OF_DELTA = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}


class AnthropicFormat(WireFormat):
    """One exchange with `/messages`.

    Anthropic binds thinking to all that came before it. So a message's private data has its original
    "blocks", and under "context" a hash of the conversation before it. The blocks are sent back only while
    that hash still matches.
    """

    path = "/messages"
    tool_overhead_tokens = 550

    def __init__(self, target: TargetModel, request: Request, on_text: OnText) -> None:
        super().__init__(target, request, on_text)
        # Writing the request sets these two. The blocks are the start of a paused turn that is continued.
        self._context_hash = ""
        self._paused_blocks: list[Block] = []

        # The collector has the blocks that are tool calls, and the others are here.
        self._blocks: dict[int, Block] = {}
        self._call_indexes: set[int] = set()
        self._last_index = -1
        # The streamed pieces of each field, by the index of its block and its name.
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._token_counts: dict[str, Any] = {}
        self._stop_fields: dict[str, Any] = {}
        self._has_ended = False

    # Writing the request.

    @staticmethod
    def unsupported_settings(model_name: str, settings: dict[str, Any]) -> list[str]:
        return sampling_settings_in(settings)

    @property
    def _is_on_vertex(self) -> bool:
        return self.target.quirks is VENDORS["vertex"]

    def request_path(self) -> str:
        return f"/{quote(self.target.name, safe='@')}:streamRawPredict" if self._is_on_vertex else self.path

    def request_headers(self) -> dict[str, str]:
        is_earlier = self.target.quirks is VENDORS["bedrock"] and _BEFORE_4_7.search(self.target.name)
        headers = {}
        if not self._is_on_vertex:  # There it is in the body.
            headers["anthropic-version"] = _EARLIER_VERSION if is_earlier else VERSION
        if self.request.settings.get("speed") == "fast":
            headers["anthropic-beta"] = _FAST_MODE_BETA
        return headers

    def request_body(self) -> dict[str, Any]:
        request = self.request
        body = {
            **self.supported_settings(),
            "model": self.target.name,
            "max_tokens": request.max_tokens,
            "messages": self._write_messages(),
            "stream": True,
        }
        if self._is_on_vertex:  # The model is named in the path.
            del body["model"]
            body["anthropic_version"] = VERSION
        _translate_settings(body)
        allows_parallel_calls = body.pop("parallel_tool_calls", None) is not False

        if request.system.strip():
            system_block: Block = {"type": "text", "text": request.system}
            if self.target.cache_prompts:
                system_block["cache_control"] = claude_cache_control(body)
            body["system"] = [system_block]
        if self.target.cache_prompts and is_likely_to_go_on(request):
            body["cache_control"] = claude_cache_control(body)
        elif self.target.cache_prompts and "system" in body:
            body.pop(
                "cache_control", None
            )  # The system prompt has its lifetime, and the rest is not written.

        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in request.tools
            ]
            if request.tools_off:
                body["tool_choice"] = {"type": "none"}
            elif not allows_parallel_calls:
                body["tool_choice"] = {"type": "auto", "disable_parallel_tool_use": True}
        if request.output and self.target.supports_schemas:
            schema = to_strict_schema(request.output, ANTHROPIC_SUBSET)
            if schema:
                output_format = {"type": "json_schema", "schema": schema}
                body["output_config"] = {**body.get("output_config", {}), "format": output_format}
        return body

    def _write_messages(self) -> list[dict[str, Any]]:
        """Return the conversation, and note the context in which the reply will be written."""
        messages = []
        hash_so_far = digest(encode_json((self.request.system, self.request.tools)))
        for message, private in self.history():
            if private and private["context"] == hash_so_far:
                blocks = _write_original_blocks(private["blocks"], message)
            else:
                blocks = _write_blocks(message)
            content = blocks or [{"type": "text", "text": "(empty)"}]
            messages.append({"role": message.role, "content": content})
            hash_before_message = hash_so_far
            hash_so_far = digest(f"{hash_so_far}{message_hash(message)}".encode())

        if messages[-1]["role"] == "assistant":
            # The reply will continue this last message, so it shares that message's context.
            self._paused_blocks = blocks
            self._context_hash = hash_before_message
        else:
            self._context_hash = hash_so_far
        return messages

    # Reading the response.

    def read_event(self, event: dict[str, Any]) -> None:
        event_type = event["type"]
        if event_type == "content_block_delta":
            self._read_delta(event)
        elif event_type == "content_block_start":
            self._start_block(int(event.get("index", self._last_index + 1)), event["content_block"])
        elif event_type == "message_start":
            self._token_counts = dict(event["message"].get("usage") or {})
        elif event_type == "message_delta":
            self._read_ending(event)
        elif event_type == "message_stop":
            self._has_ended = True
        elif event_type == "message":  # The whole response came at once.
            self._pieces.clear()
            for index, block in enumerate(event["content"]):
                self._start_block(index, block)
            self._read_ending(event)
            self._has_ended = True

    def _start_block(self, index: int, block: Block) -> None:
        self._last_index = index
        if block["type"] == "tool_use":
            self._call_indexes.add(index)
            fragment = read_fragment(index, block.get("id"), block.get("name"), block.get("input"), block)
            self.collector.add(fragment)
        else:
            self._call_indexes.discard(index)
            self._blocks[index] = dict(block)

    def _read_delta(self, event: dict[str, Any]) -> None:
        delta = event["delta"]
        field = _FIELD_OF_DELTA.get(delta["type"])
        if not field or not delta.get(field):
            return
        piece = delta[field]
        if not isinstance(piece, str):
            raise TypeError("a delta must hold text")
        index = int(event.get("index", self._last_index))
        if field == "partial_json" and index in self._call_indexes:
            self.collector.add(Fragment(index, arguments=piece))
            self.count_arguments(piece)
            return
        self._pieces.setdefault((index, field), []).append(piece)
        if field in ("text", "thinking", "partial_json"):
            self.count_output(piece)
        if field == "text":
            self.on_text(piece)

    def _read_ending(self, event: dict[str, Any]) -> None:
        """Read why the reply stopped, and its final counts of tokens."""
        self._stop_fields = event.get("delta", event)
        final_counts = event.get("usage") or {}
        for name, count in final_counts.items():
            if count is not None:
                self._token_counts[name] = count
        self.usage = _read_usage(self._token_counts)
        self.read_bill(self._token_counts, {})

    # Building the reply.

    def build_reply(self, end_was_marked: bool) -> Reply:
        reason = self._stop_fields.get("stop_reason")
        if not self._has_ended or not reason:
            raise unfinished_stream_error()
        self._check_stop_reason(reason)

        calls = self.collector.calls()
        if calls and reason not in ("tool_use", "max_tokens"):
            problem = "ended its turn in the middle of a tool call."
            raise ModelError(problem, retryable=True, max_retries=FEW_RETRIES, usage=self.usage)

        blocks = self._paused_blocks + self._joined_blocks(calls)
        is_paused = reason == "pause_turn"
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        message = self.assistant_message(text, calls, self._private_data(blocks, is_paused))
        return Reply(message, cut=reason == "max_tokens", paused=is_paused)

    def _check_stop_reason(self, reason: Any) -> None:
        """Raise the error for a reply that the model refused, or that the server stopped."""
        if reason == "refusal":
            details = self._stop_fields.get("stop_details") or {}
            raise refusal_error(str(details.get("explanation") or ""), self.usage)
        if reason == "model_context_window_exceeded":
            raise ContextOverflow("ran out of context in the middle of its reply.", usage=self.usage)
        if reason not in _NORMAL_STOP_REASONS:
            # Anthropic asks for a failed schema to be sent again, but the same schema may well fail again.
            max_retries = FEW_RETRIES if reason == "schema_enforcement_failed" else None
            problem = f"stopped its reply with the reason {reason!r:.60}."
            raise ModelError(problem, retryable=True, max_retries=max_retries, usage=self.usage)

    def _joined_blocks(self, calls: list[StreamedCall]) -> list[Block]:
        """Add the streamed pieces to their blocks, and return those and the calls' blocks in order."""
        for (index, field), pieces in self._pieces.items():
            block = self._blocks[index]
            if field == "partial_json":  # These are the arguments of a tool that the server runs itself.
                block["input"] = parse_arguments("".join(pieces)) or {}
            else:
                block[field] = (block.get(field) or "") + "".join(pieces)
        placed = [*self._blocks.items(), *((call.index or 0, call.extra or _BARE_CALL) for call in calls)]
        return [block for _, block in sorted(placed, key=lambda pair: pair[0])]

    def _private_data(self, blocks: list[Block], is_paused: bool) -> dict[str, Any] | None:
        """Return the blocks to send back, unless the message's own text and calls say all that they do."""
        has_other_blocks = any(block["type"] not in ("text", "tool_use") for block in blocks)
        if not is_paused and not has_other_blocks:
            return None
        without_blank_text = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
        return {"context": self._context_hash, "blocks": without_blank_text}


def _translate_settings(body: dict[str, Any]) -> None:
    """Replace the settings that users give in OpenAI's terms with Anthropic's own."""
    stop = body.pop("stop", None)
    if stop:
        body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
    effort = body.pop("reasoning_effort", None)
    if effort:
        body["output_config"] = {"effort": _EFFORTS.get(str(effort), effort), **body.get("output_config", {})}


def _write_blocks(message: Message) -> list[Block]:
    """Return a message's blocks in the order that the API demands: results, then text, then calls."""
    blocks = [_write_result(result) for result in message.results]
    blocks += anthropic_blocks(message.parts)
    return blocks + [_write_call(call) for call in message.calls]


def _write_result(result: ToolResult) -> Block:
    content = anthropic_blocks([result.text, *result.attachments]) if result.attachments else result.text
    return {"type": "tool_result", "tool_use_id": result.id, "content": content, "is_error": result.error}


def _write_call(call: ToolCall) -> Block:
    arguments = parse_arguments(call.arguments) or {}
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _write_original_blocks(original_blocks: list[Block], message: Message) -> list[Block]:
    """Return the blocks of a past reply, with the ids, names and arguments that its calls now have."""
    calls = message.calls
    blocks = []
    for block in original_blocks:
        if block["type"] == "tool_use":
            blocks.append(block | _write_call(calls.pop(0)))
        else:
            blocks.append(block)
    return blocks


def _read_usage(counts: dict[str, Any]) -> Usage | None:
    # A pass that the server made to compact the history is counted only among the iterations.
    iterations = counts.get("iterations") or [counts]

    def total(field: str) -> int:
        return sum(int(iteration.get(field) or 0) for iteration in iterations)

    cache_read_tokens = total("cache_read_input_tokens")
    cache_write_tokens = total("cache_creation_input_tokens")
    output_details = counts.get("output_tokens_details") or {}
    usage = Usage(
        calls=1,
        input_tokens=total("input_tokens") + cache_read_tokens + cache_write_tokens,
        output_tokens=total("output_tokens"),
        cached_tokens=cache_read_tokens,
        cache_write_tokens=cache_write_tokens,
        reasoning_tokens=int(output_details.get("thinking_tokens") or 0),
    )
    return usage_if_plausible(usage)
