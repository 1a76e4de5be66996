"""OpenAI's Responses format."""

from __future__ import annotations

from typing import Any, NamedTuple

from coterie._foundation.errors import ContentFiltered, ModelError
from coterie._providers.errors import error_from_event, refusal_error, unfinished_stream_error
from coterie._providers.formats.caching import BREAKPOINT, set_openai_cache_mode
from coterie._providers.formats.media_parts import responses_parts
from coterie._providers.formats.schemas import OPENAI_SUBSET, to_strict_schema
from coterie._providers.formats.tool_calls import Fragment, StreamedCall, comparable_arguments, read_fragment
from coterie._providers.formats.wire_format import (
    TargetModel,
    WireFormat,
    openai_result_text,
    openai_unsupported_settings,
    read_openai_usage,
    sendable_arguments,
)
from coterie._providers.retry import FEW_RETRIES
from coterie._types.messages import Message
from coterie._types.provider import OnText, Reply, Request, ToolSchema

# One entry of a request's input or a response's output: a message, some reasoning, a call or its result.
Item = dict[str, Any]

# A summary stands for the reasoning, which is longer. Where a server streams both, only the first is counted.
_STREAMED_REASONING = {
    "response.reasoning_summary_text.delta",
    "response.reasoning_text.delta",
    "response.reasoning.delta",
}
_STREAMED_OUTPUT = {"response.output_text.delta", "response.refusal.delta"}
_FINAL_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_UNFINISHED_STATUSES = ("in_progress", "queued", "cancelled")
_CUT_REASONS = ("max_output_tokens", "max_tokens")


class _PlacedItem(NamedTuple):
    """An item of the output, with the position by which it is sorted."""

    position: float
    item: Item


class OpenAIResponsesFormat(WireFormat):
    """One exchange with `/responses`.

    The vendor is asked to store nothing, so reasoning has to travel with each request. A message's private
    data is therefore the list of its original items.
    """

    path = "/responses"
    min_output_tokens = 16

    def __init__(self, target: TargetModel, request: Request, on_text: OnText) -> None:
        super().__init__(target, request, on_text)
        self._text_pieces: list[str] = []
        self._reasoning_type = ""
        # The collector has the items that are tool calls, and the others are here.
        self._output: list[_PlacedItem] = []
        # The streamed arguments of each call, by its index. They count only if its item lacks them.
        self._argument_pieces: dict[int | None, list[str]] = {}
        self._final_response: dict[str, Any] | None = None

    # Writing the request.

    @staticmethod
    def unsupported_settings(model_name: str, settings: dict[str, Any]) -> list[str]:
        unsupported = openai_unsupported_settings(model_name, settings)
        if "stop" in settings:
            unsupported.append("stop")
        return unsupported

    def request_body(self) -> dict[str, Any]:
        request = self.request
        body = {
            "store": False,
            **self.supported_settings(),
            "model": self.target.name,
            "input": self._write_input(),
            "max_output_tokens": request.max_tokens,
            "stream": True,
        }
        if self.target.takes_breakpoints:
            set_openai_cache_mode(body, request, cache_prompts=self.target.cache_prompts)
        if request.system and self.target.takes_breakpoints and self.target.cache_prompts:
            # `instructions` can carry no breakpoint, and some models never cache it.
            part = {"type": "input_text", "text": request.system, **BREAKPOINT}
            body["input"].insert(0, {"role": "developer", "content": [part]})
        elif request.system:
            body["instructions"] = request.system
        effort = body.pop("reasoning_effort", None)
        if effort:
            body["reasoning"] = {"effort": effort, **body.get("reasoning", {})}
        if request.tools:
            body["tools"] = [_write_tool(tool) for tool in request.tools]
            if request.tools_off:
                body["tool_choice"] = "none"
        if request.output and self.target.supports_schemas:
            schema = to_strict_schema(request.output, OPENAI_SUBSET)
            if schema:
                output_format = {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}
                body["text"] = {**body.get("text", {}), "format": output_format}
        return body

    def _write_input(self) -> list[Item]:
        items = []
        for message, original_items in self.history():
            if message.role == "user":
                items += _write_results(message) + _write_text(message)
            elif original_items:
                items += _write_original_items(original_items, message)
            else:
                items += _write_text(message) + _write_calls(message)
        return items

    # Reading the response.

    def read_event(self, event: dict[str, Any]) -> None:
        event_type = event.get("type")
        if event_type in _STREAMED_REASONING and not self._reasoning_type:
            self._reasoning_type = event_type
        if event_type in _STREAMED_OUTPUT or event_type == self._reasoning_type:
            self.count_output(event.get("delta"))
        if event_type == "response.output_text.delta":
            piece = event["delta"]
            if not isinstance(piece, str):
                raise TypeError("a delta must hold text")
            self._text_pieces.append(piece)
            self.on_text(piece)
        elif event_type == "response.function_call_arguments.delta":
            fragment = read_fragment(event.get("output_index"), None, None, event.get("delta"))
            self._argument_pieces.setdefault(fragment.index, []).append(fragment.arguments)
            self.count_arguments(fragment.arguments)
        elif event_type == "response.output_item.done":
            self._add_streamed_item(event.get("output_index"), dict(event["item"]))
        elif event_type in _FINAL_EVENTS:
            response = event["response"]
            self._read_final_response(response)
            self._add_unstreamed_items(response.get("output") or [])
        elif event_type is None:  # The whole response came at once.
            self._read_final_response(event)
            self._add_unstreamed_items(event["output"])

    def _add_streamed_item(self, index: Any, item: Item) -> None:
        position = len(self._output) + len(self.collector.received) if index is None else int(index)
        if item["type"] != "function_call":
            if _PlacedItem(position, item) not in self._output:
                self._output.append(_PlacedItem(position, item))
            return
        fragment = _read_call(index, _PlacedItem(position, item))
        self.collector.begin(fragment)
        call = self.collector.received[-1]
        pieces = self._argument_pieces.pop(fragment.index, None)
        if pieces and call.has_no_arguments():
            call.pieces = pieces

    def _read_final_response(self, response: dict[str, Any]) -> None:
        self._final_response = response
        self.usage = read_openai_usage(response.get("usage") or {}, "input_tokens", "output_tokens")
        self.read_bill(response.get("usage") or {}, response)
        if response.get("error") or response.get("status") == "failed":
            failure = response.get("error") or "the response failed"
            raise error_from_event({"error": failure}, usage=self.usage)

    def _add_unstreamed_items(self, output: list[Item]) -> None:
        """Add the items that only the final response lists.

        Where an item is in both, the streamed copy is kept, because only its reasoning is valid.
        """
        streamed_types = {item["type"] for _, item in self._output}
        unmatched_calls = self.collector.calls()
        for index, item in enumerate(output):
            # It sorts just before a streamed item that has the same index.
            placed = _PlacedItem(index - 0.5, item)
            if item["type"] != "function_call":
                if item["type"] not in streamed_types:
                    self._output.append(placed)
                continue
            listed = _read_call(index, placed)
            streamed = _streamed_copy_of(listed, unmatched_calls)
            if streamed is None:
                self.collector.begin(listed)
                continue
            unmatched_calls.remove(streamed)
            if streamed.has_no_arguments():
                streamed.pieces = [listed.arguments]

    # Building the reply.

    def build_reply(self, end_was_marked: bool) -> Reply:
        response = self._final_response
        if response is None or response.get("status") in _UNFINISHED_STATUSES:
            raise unfinished_stream_error()
        calls = sorted(self.collector.calls(), key=lambda call: call.extra.position)
        output = [*self._output, *(call.extra for call in calls)]
        items = [placed.item for placed in sorted(output, key=lambda placed: placed.position)]
        messages = [item for item in items if item["type"] == "message"]
        parts: list[dict[str, Any]] = []
        for message in messages:
            parts.extend(message.get("content") or ())

        self._check_for_refusal(parts)
        hit_the_cap = self._check_completion(response)

        text = "".join(part["text"] for part in parts if part["type"] == "output_text")
        if not text:
            text = "".join(self._text_pieces)
        phases = {message.get("phase") for message in messages}
        if "commentary" in phases and not calls and not hit_the_cap:
            text = self._answer_without_commentary(messages)

        must_be_sent_back = any(item["type"] == "reasoning" or item.get("phase") for item in items)
        private = items if must_be_sent_back else None
        cut = hit_the_cap or any(item.get("status") == "incomplete" for item in items)
        return Reply(self.assistant_message(text, calls, private), cut=cut)

    def _check_for_refusal(self, parts: list[dict[str, Any]]) -> None:
        refusals = [str(part.get("refusal")) for part in parts if part["type"] == "refusal"]
        if refusals:
            raise refusal_error(" ".join(refusals), self.usage)

    def _check_completion(self, response: dict[str, Any]) -> bool:
        """Return whether the cap on tokens ended the reply. Raise the error for any other early end."""
        details = response.get("incomplete_details") or {}
        reason = details.get("reason")
        if reason in _CUT_REASONS:
            return True
        if reason == "content_filter":
            raise ContentFiltered("stopped its reply with its content filter.", usage=self.usage)
        if reason or response.get("status") == "incomplete":
            problem = f"left its reply incomplete, for the reason {reason!r:.60}."
            raise ModelError(problem, retryable=True, usage=self.usage)
        return False

    def _answer_without_commentary(self, messages: list[Item]) -> str:
        """Return the text of the answer alone. Commentary is what a model says along the way."""
        answers = [message for message in messages if message.get("phase") != "commentary"]
        if not answers:
            problem = "said what it would do, and gave no answer."
            raise ModelError(problem, retryable=True, max_retries=FEW_RETRIES, usage=self.usage)
        return "".join(part["text"] for answer in answers for part in answer["content"])


def _read_call(index: Any, placed: _PlacedItem) -> Fragment:
    item = placed.item
    return read_fragment(index, item.get("call_id"), item.get("name"), item.get("arguments"), placed)


def _streamed_copy_of(listed: Fragment, streamed: list[StreamedCall]) -> StreamedCall | None:
    """Return the streamed call that the final response lists again. Some gateways give it a new id there."""
    arguments = comparable_arguments(listed.arguments)
    same_id = [call for call in streamed if call.id == listed.id]
    for call in same_id or streamed:
        if call.name == listed.name and comparable_arguments(call.arguments) == arguments:
            return call
    return same_id[0] if same_id else None


def _write_tool(tool: ToolSchema) -> dict[str, Any]:
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
        "strict": False,  # The default would make optional arguments mandatory.
    }


def _write_text(message: Message) -> list[Item]:
    content = responses_parts(message.parts) if message.attachments else message.text
    return [{"role": message.role, "content": content}] if content else []


def _write_results(message: Message) -> list[Item]:
    items = []
    for result in message.results:
        text = openai_result_text(result)
        output = responses_parts([text, *result.attachments]) if result.attachments else text
        items.append({"type": "function_call_output", "call_id": result.id, "output": output})
    return items


def _write_calls(message: Message) -> list[Item]:
    return [
        {
            "type": "function_call",
            "call_id": call.id,
            "name": call.name,
            "arguments": sendable_arguments(call),
        }
        for call in message.calls
    ]


def _write_original_items(original_items: list[Item], message: Message) -> list[Item]:
    """Return the items of a past reply of this model's, in the form in which it takes them back."""
    usable_items = [item for item in original_items if not _is_empty_reasoning(item)]
    # An id refers to what the vendor stored, unless the reasoning that it belongs with comes along.
    ids_are_valid = len(usable_items) == len(original_items)
    calls = _write_calls(message)

    items = []
    for original in usable_items:
        item = {field: value for field, value in original.items() if value is not None}
        if not ids_are_valid:
            item.pop("id", None)
        # Only a message that has its id goes back with its status.
        if original["type"] != "message" or not ids_are_valid:
            item.pop("status", None)
        if original["type"] == "function_call":
            item |= calls.pop(0)
        items.append(item)
    return items


def _is_empty_reasoning(item: Item) -> bool:
    return item["type"] == "reasoning" and not item.get("encrypted_content") and not item.get("content")
