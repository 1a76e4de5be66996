"""The Anthropic Messages wire format."""

from __future__ import annotations

from typing import Any

from coterie._foundation.errors import ContextOverflow, ModelError, ModelRefused
from coterie._foundation.jsonvalue import digest, encode_json
from coterie._foundation.usage import Usage
from coterie._providers.errors import A_FEW_TIMES, OFTEN, ended_early
from coterie._providers.formats.schemas import ANTHROPIC, strict
from coterie._providers.formats.wire_format import SAMPLING, Target, WireFormat, as_object, believable
from coterie._types.messages import Message, message_hash
from coterie._types.provider import OnText, Reply, Request

_CACHE = {"type": "ephemeral"}
_FINE = ("end_turn", "stop_sequence", "tool_use", "max_tokens", "pause_turn")
_GROWING = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
    "compaction_delta": "content",
}


class Messages(WireFormat):
    path = "/messages"
    tool_tokens = 550

    def __init__(self, target: Target, request: Request, on_text: OnText) -> None:
        super().__init__(target, request, on_text)
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._counts: dict[str, Any] = {}
        self._stop: dict[str, Any] = {}
        self._ended = False
        self._paused: list[dict[str, Any]] = []  # the beginning of this turn, if it is being continued
        self._context = ""  # a hash of all that comes before this turn

    @staticmethod
    def rejected(name: str, settings: dict[str, Any]) -> list[str]:
        return [each for each in SAMPLING if each in settings]

    def body(self) -> dict[str, Any]:
        request, cache = self.request, self.target.cache
        body: dict[str, Any] = self.settings() | {
            "model": self.target.name,
            "max_tokens": request.max_tokens,
            "messages": self._messages(),
            "stream": True,
        }
        if stop := body.pop("stop", None):
            body["stop_sequences"] = [stop] if isinstance(stop, str) else stop
        if effort := body.pop("reasoning_effort", None):
            body["output_config"] = {"effort": effort, **body.get("output_config", {})}
        if request.system.strip():
            body["system"] = [
                {"type": "text", "text": request.system} | ({"cache_control": _CACHE} if cache else {})
            ]
        # Writing to the cache costs extra, so a conversation is cached only if it is likely to go on.
        if cache and (request.tools or len(request.messages) > 1):
            body.setdefault("cache_control", _CACHE)
        if request.tools:
            body["tools"] = [
                {"name": each.name, "description": each.description, "input_schema": each.parameters}
                for each in request.tools
            ]
            if request.tools_off:
                body["tool_choice"] = {"type": "none"}
        if request.output and self.target.takes_schemas and (schema := strict(request.output, ANTHROPIC)):
            form = {"type": "json_schema", "schema": schema}
            body["output_config"] = {**body.get("output_config", {}), "format": form}
        return body

    def _messages(self) -> list[dict[str, Any]]:
        """Thinking is bound to all that came before it, so after any change there it is left out."""
        context, turns = digest(encode_json((self.request.system, self.request.tools))), []
        for message, private in self.turns():
            blocks = private["blocks"] if private and private["context"] == context else _blocks(message)
            turns.append({"role": message.role, "content": blocks or [{"type": "text", "text": "(empty)"}]})
            self._context, context = context, digest(f"{context}{message_hash(message)}".encode())
        if turns[-1]["role"] == "assistant":
            self._paused = blocks
        else:
            self._context = context
        return turns

    def take(self, event: dict[str, Any]) -> None:
        kind = event["type"]
        if kind == "content_block_delta":
            delta = event["delta"]
            if (field := _GROWING.get(delta["type"])) and (piece := delta.get(field)):
                self._pieces.setdefault((event["index"], field), []).append(piece + "")
                if field == "text":
                    self.on_text(piece)
        elif kind == "content_block_start":
            self._blocks[int(event["index"])] = dict(event["content_block"])
        elif kind == "message_start":
            self._counts = dict(event["message"].get("usage") or {})
        elif kind == "message_delta" or kind == "message":
            if kind == "message":
                self._blocks, self._ended = dict(enumerate(event["content"])), True
            self._stop = event.get("delta", event)
            self._counts |= {
                name: count for name, count in (event.get("usage") or {}).items() if count is not None
            }
            self.usage = _usage(self._counts)
        elif kind == "message_stop":
            self._ended = True

    def reply(self, marked: bool) -> Reply:
        reason = self._stop.get("stop_reason")
        if not (self._ended and reason):
            raise ended_early()
        if reason == "refusal":
            why = (self._stop.get("stop_details") or {}).get("explanation") or "no reason given."
            raise self.stopped(ModelRefused, f"refused: {why:.400}")
        if reason == "model_context_window_exceeded":
            raise self.stopped(ContextOverflow, "ran out of context in the middle of its reply.")
        if reason not in _FINE:  # among them "schema_enforcement_failed", which asks to be sent again
            retries = A_FEW_TIMES if reason == "schema_enforcement_failed" else OFTEN
            raise self.stopped(ModelError, f"stopped its reply with the reason {reason!r:.60}.", retries)
        for (index, field), pieces in self._pieces.items():
            self._blocks[index][field] = (self._blocks[index].get(field) or "") + "".join(pieces)
        blocks, calls = [*self._paused], []
        for _, block in sorted(self._blocks.items()):
            if (written := block.pop("partial_json", None)) is not None:
                block["input"] = as_object(written) or {}
            if block["type"] == "tool_use":
                if reason not in ("tool_use", "max_tokens"):
                    raise self.stopped(
                        ModelError, "ended its turn in the middle of a tool call.", A_FEW_TIMES
                    )
                calls.append((block.get("id"), block.get("name"), written or block.get("input")))
            blocks.append(block)
        text = "".join(block["text"] for block in blocks if block["type"] == "text")
        private = None
        if reason == "pause_turn" or any(block["type"] not in ("text", "tool_use") for block in blocks):
            kept = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
            private = {"context": self._context, "blocks": kept}
        return Reply(self.message(text, calls, private), reason == "max_tokens", reason == "pause_turn")


def _blocks(message: Message) -> list[dict[str, Any]]:
    """Results come before any text, and text before any calls. Blank text is not allowed."""
    blocks: list[dict[str, Any]] = [
        {"type": "tool_result", "tool_use_id": each.id, "content": each.text, "is_error": each.error}
        for each in message.results
    ]
    if (text := message.text).strip():
        blocks.append({"type": "text", "text": text})
    for call in message.calls:
        blocks.append(
            {"type": "tool_use", "id": call.id, "name": call.name, "input": as_object(call.arguments) or {}}
        )
    return blocks


def _usage(counts: dict[str, Any]) -> Usage | None:
    """A pass that the server made to compact the history shows only among the iterations."""
    passes = counts.get("iterations") or [counts]
    fresh, read, written, output = (
        sum(int(each.get(field) or 0) for each in passes)
        for field in (
            "input_tokens",
            "cache_read_input_tokens",
            "cache_creation_input_tokens",
            "output_tokens",
        )
    )
    thinking = int((counts.get("output_tokens_details") or {}).get("thinking_tokens") or 0)
    return believable(Usage(1, fresh + read + written, output, 0.0, 0.0, read, written, thinking))
