"""The OpenAI Responses wire format. The vendor stores nothing, so reasoning travels with each request."""

from __future__ import annotations

from typing import Any

from coterie._foundation.errors import ContentFiltered, ModelError, ModelRefused
from coterie._providers.errors import A_FEW_TIMES, OFTEN, ended_early, reported
from coterie._providers.formats.schemas import OPENAI, strict
from coterie._providers.formats.wire_format import Target, WireFormat, echo, openai_usage
from coterie._types.messages import Message
from coterie._types.provider import OnText, Reply, Request

_ENDINGS = ("response.completed", "response.incomplete", "response.failed", "response.done")


class Responses(WireFormat):
    path = "/responses"
    least_output = 16

    def __init__(self, target: Target, request: Request, on_text: OnText) -> None:
        super().__init__(target, request, on_text)
        self._text: list[str] = []
        self._items: list[tuple[float, dict[str, Any]]] = []
        self._response: dict[str, Any] | None = None

    @staticmethod
    def rejected(name: str, settings: dict[str, Any]) -> list[str]:
        return WireFormat.rejected(name, settings) + ["stop"] * ("stop" in settings)

    def body(self) -> dict[str, Any]:
        request = self.request
        body: dict[str, Any] = (
            {"store": False}
            | self.settings()
            | {
                "model": self.target.name,
                "input": [item for message, private in self.turns() for item in _items(message, private)],
                "max_output_tokens": request.max_tokens,
                "stream": True,
            }
        )
        if request.system:
            body["instructions"] = request.system
        if effort := body.pop("reasoning_effort", None):
            body["reasoning"] = {"effort": effort, **body.get("reasoning", {})}
        if request.tools:
            # Left out, `strict` would make optional arguments mandatory.
            body["tools"] = [
                {
                    "type": "function",
                    "name": each.name,
                    "description": each.description,
                    "parameters": each.parameters,
                    "strict": False,
                }
                for each in request.tools
            ]
            if request.tools_off:
                body["tool_choice"] = "none"
        if request.output and self.target.takes_schemas and (schema := strict(request.output, OPENAI)):
            form = {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}
            body["text"] = {**body.get("text", {}), "format": form}
        return body

    def take(self, event: dict[str, Any]) -> None:
        kind = event.get("type")
        if kind == "response.output_text.delta":
            self._text.append(event["delta"] + "")
            self.on_text(event["delta"])
        elif kind == "response.output_item.done":
            self._items.append((int(event.get("output_index", len(self._items))), dict(event["item"])))
        elif kind in _ENDINGS or kind is None:
            self._response = response = event["response"] if kind else event
            self.usage = openai_usage(response.get("usage") or {}, "input_tokens", "output_tokens")
            if response.get("error") or response.get("status") == "failed":
                error = reported({"error": response.get("error") or "the response failed"})
                error.usage = self.usage
                raise error
            self._complete((response.get("output") or []) if kind else response["output"])

    def _complete(self, output: list[dict[str, Any]]) -> None:
        """Add what only the ending lists. Streamed items come first, since only their reasoning is valid."""
        streamed = {(item["type"], item.get("call_id")) for _, item in self._items}
        self._items += [
            (at - 0.5, item)
            for at, item in enumerate(output)
            if (item["type"], item.get("call_id")) not in streamed
        ]

    def reply(self, marked: bool) -> Reply:
        if self._response is None or self._response.get("status") in ("in_progress", "queued", "cancelled"):
            raise ended_early()
        items = [item for _, item in sorted(self._items, key=lambda placed: placed[0])]
        parts = [part for item in items if item["type"] == "message" for part in item.get("content") or ()]
        if refusals := [str(part.get("refusal")) for part in parts if part["type"] == "refusal"]:
            raise self.stopped(ModelRefused, f"refused: {' '.join(refusals)[:400]}")
        reason = (self._response.get("incomplete_details") or {}).get("reason")
        if reason == "content_filter":
            raise self.stopped(ContentFiltered, "stopped its reply with its content filter.")
        cut = reason in ("max_output_tokens", "max_tokens")
        if not cut and (reason or self._response.get("status") == "incomplete"):
            raise self.stopped(
                ModelError, f"left its reply incomplete, for the reason {reason!r:.60}.", OFTEN
            )
        text = "".join(part["text"] for part in parts if part["type"] == "output_text") or "".join(self._text)
        calls = [item for item in items if item["type"] == "function_call"]
        phases = {item.get("phase") for item in items if item["type"] == "message"}
        if "commentary" in phases and not calls and not cut:  # which is said along the way, and is no answer
            if len(phases) == 1:
                raise self.stopped(ModelError, "said what it would do, and gave no answer.", A_FEW_TIMES)
            final = [
                item for item in items if item["type"] == "message" and item.get("phase") != "commentary"
            ]
            text = "".join(part["text"] for item in final for part in item["content"])
        keep = any(item["type"] == "reasoning" or item.get("phase") for item in items)
        made = [(call.get("call_id"), call.get("name"), call.get("arguments")) for call in calls]
        cut = cut or any(item.get("status") == "incomplete" for item in items)
        return Reply(self.message(text, made, keep and items), cut)


def _items(message: Message, private: list[dict[str, Any]] | None) -> list[dict[str, Any]]:
    text = [{"role": message.role, "content": message.text}] if message.text else []
    if message.role == "user":
        results = [
            {
                "type": "function_call_output",
                "call_id": each.id,
                "output": f"Error: {each.text}" if each.error else each.text,
            }
            for each in message.results
        ]
        return [*results, *text]
    calls = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": echo(call)}
        for call in message.calls
    ]
    if not private:
        return [*text, *calls]
    # An id refers to what the vendor stored, unless the reasoning that it belongs with comes along.
    usable = [
        each
        for each in private
        if each["type"] != "reasoning" or each.get("encrypted_content") or each.get("content")
    ]
    unwanted = ("status",) if len(usable) == len(private) else ("status", "id")
    sent = []
    for item in usable:
        item = {field: value for field, value in item.items() if value is not None}
        if item["type"] != "message" or "id" in unwanted:
            item = {field: value for field, value in item.items() if field not in unwanted}
        sent.append(item | calls.pop(0) if item["type"] == "function_call" else item)
    return sent
