"""The OpenAI Chat Completions wire format."""

from __future__ import annotations

import json
from typing import Any

from ..jsonvalue import plain
from ..messages import Message, ToolCall
from ..model import OnText, Reply, Request
from ..usage import Usage
from .http import Endpoint

# Any other reason, such as "abort", may leave half an answer.
_WHOLE = ("stop", "tool_calls", "function_call", "tool_use", "end_turn", "stop_sequence", "eos", "eos_token")
_CUT = ("length", "model_length", "max_tokens")


async def complete(
    endpoint: Endpoint, name: str, request: Request, on_text: OnText, *, cap_field: str = "max_tokens"
) -> tuple[Reply, Usage | None]:
    body = {**request.settings, "model": name, cap_field: request.max_tokens, **_body(request)}
    reader = _Reader(on_text)
    marked = await endpoint.post(body, reader.take)
    if not (marked or reader.finish):
        raise endpoint.error("ended its stream before the reply was complete.")
    if reader.refusal:
        raise endpoint.error(f"refused: {''.join(reader.refusal)}", reader.usage)
    if reader.finish and reader.finish not in _WHOLE + _CUT:
        raise endpoint.error(f"stopped its reply with the reason {reader.finish!r}.", reader.usage)
    return reader.reply(len(request.messages)), reader.usage


def _body(request: Request) -> dict[str, Any]:
    messages = [{"role": "system", "content": request.system}] if request.system else []
    for message in request.messages:
        messages += _turns(message)
    body: dict[str, Any] = {"messages": messages, "stream": True, "stream_options": {"include_usage": True}}
    if request.tools:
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
    # Many servers enforce a schema on the whole reply, which would leave no way to call a tool.
    if request.output and (request.tools_off or not request.tools):
        body["response_format"] = {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": request.output},
        }
    return body


def _turns(message: Message) -> list[dict[str, Any]]:
    if message.role == "user":
        turns = [
            {
                "role": "tool",
                "tool_call_id": each.id,
                "content": f"Error: {each.text}" if each.error else each.text,
            }
            for each in message.results
        ]
        text = message.text
        return [*turns, {"role": "user", "content": text}] if text or not turns else turns
    turn: dict[str, Any] = {"role": "assistant", "content": message.text}
    if calls := message.calls:
        turn["content"] = turn["content"] or None
        turn["tool_calls"] = [
            {"id": each.id, "type": "function", "function": {"name": each.name, "arguments": _echo(each)}}
            for each in calls
        ]
    return [turn]


def _echo(call: ToolCall) -> str:
    """Servers that parse the history reject a whole request for one call's broken arguments."""
    try:
        return call.arguments if isinstance(json.loads(call.arguments), dict) else "{}"
    except (ValueError, RecursionError):
        return "{}"


class _Reader:
    """Gathers a reply from the chunks of a stream, or from one whole response."""

    def __init__(self, on_text: OnText) -> None:
        self._on_text = on_text
        self._text: list[str] = []
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[int | None, dict[str, Any]] = {}
        self.refusal: list[str] = []
        self.finish: str | None = None
        self.usage: Usage | None = None

    def take(self, chunk: dict[str, Any]) -> None:
        if usage := chunk.get("usage"):
            self.usage = _usage(usage) or self.usage
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or choice.get("message") or {}
            if text := delta.get("content"):
                if type(text) is not str:
                    text = "".join(part["text"] for part in text if part["type"] == "text")
                self._text.append(text)
                self._on_text(text)
            if refusal := delta.get("refusal"):
                self.refusal.append(str(refusal))
            for fragment in delta.get("tool_calls") or ():
                self._take_call(fragment)
            if finish := choice.get("finish_reason"):
                self.finish = finish.lower()

    def _take_call(self, fragment: dict[str, Any]) -> None:
        index, id, function = fragment.get("index"), fragment.get("id"), fragment.get("function") or {}
        call = self._by_index.get(index)
        # Some servers give no index, or the same one to every call.
        if call is None or (
            function.get("name") and call["name"] and (id != call["id"] if id else index is None)
        ):
            call = self._by_index[index] = {"id": "", "name": "", "arguments": []}
            self._calls.append(call)
        call["id"] = call["id"] or str(id or "")
        call["name"] = call["name"] or str(function.get("name") or "")
        if arguments := function.get("arguments"):
            call["arguments"].append(arguments if isinstance(arguments, str) else json.dumps(arguments))

    def reply(self, turn: int) -> Reply:
        calls: dict[str, ToolCall] = {}
        for number, call in enumerate(self._calls):
            id = plain(call["id"]) if call["id"] and call["id"] not in calls else f"call_{turn}_{number}"
            calls[id] = ToolCall(id, plain(call["name"]), plain("".join(call["arguments"])))
        text = plain("".join(self._text))
        parts = (text, *calls.values()) if text else tuple(calls.values())
        return Reply(Message("assistant", parts), cut=self.finish in _CUT)


def _usage(usage: dict[str, Any]) -> Usage | None:
    if not usage.get("prompt_tokens"):  # every request has some input, so zero means unreported
        return None
    read, written = int(usage["prompt_tokens"]), int(usage.get("completion_tokens") or 0)
    # Gemini counts its thinking only in the total.
    hidden = max(int(usage.get("total_tokens") or 0) - read - written, 0)
    inputs, outputs = usage.get("prompt_tokens_details") or {}, usage.get("completion_tokens_details") or {}
    return Usage(
        calls=1,
        input_tokens=read,
        output_tokens=written + hidden,
        cached_tokens=int(inputs.get("cached_tokens") or 0),
        cache_write_tokens=int(inputs.get("cache_write_tokens") or 0),
        reasoning_tokens=int(outputs.get("reasoning_tokens") or hidden),
    )
