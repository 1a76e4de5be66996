"""The OpenAI Chat Completions wire format."""

from __future__ import annotations

import json
from typing import Any

from coterie._foundation.errors import ContentFiltered, ContextOverflow, ModelError, ModelRefused
from coterie._providers.errors import A_FEW_TIMES, OFTEN, ended_early, reported
from coterie._providers.formats.schemas import OPENAI, strict
from coterie._providers.formats.wire_format import Target, WireFormat, as_object, echo, openai_usage
from coterie._types.messages import Message
from coterie._types.provider import OnText, Reply, Request

# Any other reason, such as "abort", may leave half an answer.
_WHOLE = ("stop", "tool_calls", "function_call", "tool_use", "end_turn", "stop_sequence", "eos", "eos_token")
_CUT = ("length", "max_tokens")
_FILTERED = ("content_filter", "sensitive", "safety", "recitation", "prohibited_content")
# Gemini's own stand-in for the signature of a call that it did not make.
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class Chat(WireFormat):
    path = "/chat/completions"

    def __init__(self, target: Target, request: Request, on_text: OnText) -> None:
        super().__init__(target, request, on_text)
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._thoughts: list[str] = []
        self._private: dict[str, Any] = {}
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[int | None, dict[str, Any]] = {}
        self._finish: str | None = None
        self._whole = False
        self._closed = False  # by a chunk of usage alone

    def body(self) -> dict[str, Any]:
        request, quirks = self.request, self.target.quirks
        messages = [{"role": "system", "content": request.system}] if request.system else []
        for message, private in self.turns():
            messages += (
                _user(message) if message.role == "user" else [self._assistant(message, private or {})]
            )
        body = self.settings() | {
            "model": self.target.name,
            "messages": messages,
            quirks.cap_field: request.max_tokens,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if request.tools and (quirks.obeys_tool_choice or not request.tools_off):
            body["tools"] = [
                {
                    "type": "function",
                    "function": {
                        "name": each.name,
                        "description": each.description,
                        "parameters": each.parameters,
                    },
                }
                for each in request.tools
            ]
            if request.tools_off:
                body["tool_choice"] = "none"
        if request.output and self.target.takes_schemas and (form := self._format(request.output)):
            body["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", **form}}
        return body

    def _format(self, schema: dict[str, Any]) -> dict[str, Any] | None:
        kind = self.target.quirks.schemas
        if kind == "strict":
            rewritten = strict(schema, OPENAI)
            return rewritten and {"schema": rewritten, "strict": True}
        toolless = self.request.tools_off or not self.request.tools
        return {"schema": schema} if kind == "plain" and toolless else None

    def _assistant(self, message: Message, private: dict[str, Any]) -> dict[str, Any]:
        if not (calls := message.calls):
            return {"role": "assistant", "content": message.text}
        quirks = self.target.quirks
        extras = private.pop("calls", None) or [_UNSIGNED if quirks.wants_thought_signature else None] * len(
            calls
        )
        if quirks.wants_reasoning_content:
            private.setdefault("reasoning_content", "")
        written = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": echo(call)}}
            | ({"extra_content": extra} if extra else {})
            for call, extra in zip(calls, extras, strict=True)
        ]
        return {"role": "assistant", "content": message.text or None, "tool_calls": written, **private}

    def take(self, event: dict[str, Any]) -> None:
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self.usage = openai_usage(usage, "prompt_tokens", "completion_tokens") or self.usage
        choices = event.get("choices")
        if choices is None and not (usage or self._text or event.keys() & {"id", "type", "object"}):
            raise ValueError("no choices")
        self._closed |= bool(usage)
        for choice in choices or ():
            if choice.get("error"):
                raise reported(choice)
            delta = choice.get("delta")
            if delta is None:
                delta, self._whole = choice.get("message") or {}, "message" in choice
            if text := delta.get("content"):
                if type(text) is not str:
                    text = "".join(part["text"] for part in text if part["type"] == "text")
                self._closed = False
                self._text.append(text)
                self.on_text(text)
            if len(delta) > 1 or not text:
                self._take_rest(delta)
            if finish := choice.get("finish_reason"):
                self._finish = finish.lower()

    def _take_rest(self, delta: dict[str, Any]) -> None:
        if refusal := delta.get("refusal"):
            self._refusal.append(str(refusal))
        if thought := delta.get("reasoning_content"):
            self._thoughts.append(str(thought))
        if extra := delta.get("extra_content"):
            self._private["extra_content"] = extra
        for detail in delta.get("reasoning_details") or ():
            _join(self._private.setdefault("reasoning_details", []), detail)
        for fragment in delta.get("tool_calls") or ():
            self._take_call(fragment)
        if any((legacy := delta.get("function_call") or {}).values()):
            self._take_call({"function": legacy, "index": -1})

    def _take_call(self, fragment: dict[str, Any]) -> None:
        index, id, function = fragment.get("index"), fragment.get("id"), fragment.get("function") or {}
        call, name = self._by_index.get(index), function.get("name")
        self._closed = False
        # Some servers give no index, or the same one to every call; others repeat the name in each piece.
        other = (
            call
            and name
            and call["name"]
            and ((id and id != call["id"]) or _is_complete(call) or (not id and index is None))
        )
        if call is None or self._whole or other:
            call = self._by_index[index] = {"id": None, "name": None, "arguments": [], "extra": None}
            self._calls.append(call)
        for field, value in (("id", id), ("name", name), ("extra", fragment.get("extra_content"))):
            call[field] = call[field] or value
        if arguments := function.get("arguments"):
            call["arguments"].append(arguments if isinstance(arguments, str) else json.dumps(arguments))

    def reply(self, marked: bool) -> Reply:
        finish, usage = self._finish, self.usage
        # Snowflake gives no reason. But an end mark alone may be a proxy's, after its source broke off.
        if not (finish or self._whole or (marked and self._closed)):
            raise ended_early()
        if self._refusal or finish == "refusal":
            raise self.stopped(ModelRefused, f"refused: {''.join(self._refusal)[:400] or 'no reason given.'}")
        if finish and finish.startswith(_FILTERED):
            raise self.stopped(ContentFiltered, "stopped its reply with its content filter.")
        if finish in ("model_length", "model_context_window_exceeded"):
            raise self.stopped(ContextOverflow, "ran out of context in the middle of its reply.")
        if finish and finish not in _WHOLE + _CUT:
            raise self.stopped(ModelError, f"stopped its reply with the reason {finish!r:.60}.", OFTEN)
        if finish == "tool_calls" and not self._calls and self.request.tools:
            raise self.stopped(ModelError, "said that it calls a tool, and gave no call.", A_FEW_TIMES)
        private = dict(self._private)
        if self._thoughts:
            private["reasoning_content"] = "".join(self._thoughts)
        if any(call["extra"] for call in self._calls):
            private["calls"] = [call["extra"] for call in self._calls]
        calls = [(call["id"], call["name"], "".join(call["arguments"])) for call in self._calls]
        # Some servers say "tool_calls" even where the cap has cut the last of them.
        doubtful = not finish or (bool(self._calls) and not _is_complete(self._calls[-1]))
        at_the_cap = doubtful and usage is not None and usage.output_tokens >= (self.request.max_tokens or 0)
        return Reply(
            self.message("".join(self._text), calls, calls and private), finish in _CUT or at_the_cap
        )


def _is_complete(call: dict[str, Any]) -> bool:
    pieces = call["arguments"]
    return bool(pieces) and pieces[-1].rstrip().endswith("}") and as_object("".join(pieces)) is not None


def _user(message: Message) -> list[dict[str, Any]]:
    turns: list[dict[str, Any]] = [
        {
            "role": "tool",
            "tool_call_id": each.id,
            "content": f"Error: {each.text}" if each.error else each.text,
        }
        for each in message.results
    ]
    text = message.text
    return [*turns, {"role": "user", "content": text}] if text or not turns else turns


def _join(details: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """OpenRouter streams a block of reasoning in pieces, and wants it back whole."""
    last = details[-1] if details else {}
    if (
        "data" in piece
        or last.get("signature")
        or any(last.get(k) != piece.get(k) for k in ("type", "index"))
    ):
        details.append(dict(piece))
        return
    for field, value in piece.items():
        last[field] = (
            (last.get(field) or "") + (value or "")
            if field in ("text", "summary")
            else value or last.get(field, value)
        )
