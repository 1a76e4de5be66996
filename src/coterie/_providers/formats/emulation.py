"""Give tools to a model whose chat template has none.

The tools are listed in the system prompt, and past calls and results are written out as text. An output
schema then holds the model to one of two replies: `{"tool": ..., "arguments": ...}` or `{"answer": ...}`.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from coterie._documents.attachment import Attachment
from coterie._foundation.jsonvalue import encode_json
from coterie._foundation.usage import Usage
from coterie._providers.formats.media_parts import parts_outside_results
from coterie._types.messages import Message, Part, ToolCall
from coterie._types.provider import OnText, Reply, Request

TOOLS_PROMPT = """\
You can use these tools:
{tools}

To use a tool, reply {{"tool": its name, "arguments": {{...}}}}.
When you have what you need, reply {{"answer": your final answer}}."""
RESULT_PROMPT = "The tool {name} returned: {text}"
FAILURE_PROMPT = "The tool {name} failed: {text}"
# Without this after a result, a small model makes the same call again and again.
DO_NOT_REPEAT_PROMPT = '\n\nDo not repeat that call. If it is enough, reply {"answer": your final answer}.'

Send = Callable[[Request, OnText], Awaitable[tuple[Reply, Usage | None]]]


async def reply_with_emulated_tools(
    send: Send, request: Request, on_text: OnText
) -> tuple[Reply, Usage | None]:
    """Answer a request that has tools, with repaired schemas, by passing `send` one that has none."""
    reply, usage = await send(_without_tools(request), _stream_only_the_answer(on_text))
    message = Message("assistant", (_read_call_or_answer(reply, request),))
    return Reply(message, cut=reply.cut), usage


def _without_tools(request: Request) -> Request:
    """Return a request with its tools moved into the prompt and the output schema."""
    tool_lines = []
    for tool in request.tools:
        arguments = _to_json_text(tool.parameters["properties"])
        line = f"- {tool.name}: {tool.description} Arguments: {arguments}"
        for keyword in ("description", "$defs"):
            if keyword in tool.parameters:
                line += f" {keyword}: {_to_json_text(tool.parameters[keyword])}"
        tool_lines.append(line)
    tools_prompt = TOOLS_PROMPT.format(tools="\n".join(tool_lines))

    messages = _as_plain_text(request.messages)
    if request.messages[-1].results and not request.tools_off:
        messages[-1] = Message("user", (*messages[-1].parts, DO_NOT_REPEAT_PROMPT))

    return replace(
        request,
        system=f"{request.system}\n\n{tools_prompt}".lstrip(),
        messages=messages,
        tools=(),
        tools_off=False,
        output=_call_or_answer_schema(request),
    )


def _as_plain_text(messages: Sequence[Message]) -> list[Message]:
    """Return a conversation with its tool calls and results written out as text."""
    tool_names_by_call: dict[str, str] = {}
    plain_messages = []
    for message in messages:
        lines = []
        for call in message.calls:
            tool_names_by_call[call.id] = call.name
            arguments = call.arguments or "{}"
            lines.append(f'{{"tool": {_to_json_text(call.name)}, "arguments": {arguments}}}')
        for result in message.results:
            template = FAILURE_PROMPT if result.error else RESULT_PROMPT
            lines.append(template.format(name=tool_names_by_call[result.id], text=result.text))
        if message.text:
            lines.append(message.text)
        files = [part for part in parts_outside_results(message) if isinstance(part, Attachment)]
        plain_messages.append(Message(message.role, ("\n".join(lines), *files)))
    return plain_messages


def _call_or_answer_schema(request: Request) -> dict[str, Any]:
    """Return the schema of a reply that is one tool call or the answer. With tools off, it is the answer."""
    definitions: dict[str, Any] = {}
    options = []
    if not request.tools_off:
        for number, tool in enumerate(request.tools):
            arguments = _hoist_definitions(tool.parameters, f"tool{number}", definitions)
            options.append(_object_schema({"tool": {"const": tool.name}, "arguments": arguments}))

    answer = {"type": "string"}
    if request.output:
        answer = _hoist_definitions(request.output, "answer", definitions)
    options.append(_object_schema({"answer": answer}))

    schema: dict[str, Any] = {"anyOf": options}
    if definitions:
        schema["$defs"] = definitions
    return schema


def _object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def _hoist_definitions(schema: dict[str, Any], prefix: str, definitions: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a schema that can be nested in another, and move its `$defs` into `definitions`.

    References start from the root, so the definitions must be there. Their names get a prefix, because two
    tools may each have their own `Item`.
    """
    prefixed_json = encode_json(schema).replace(b'"#/$defs/', f'"#/$defs/{prefix}_'.encode())
    nested_schema: dict[str, Any] = from_json(prefixed_json)
    for name, definition in nested_schema.pop("$defs", {}).items():
        definitions[f"{prefix}_{name}"] = definition
    return nested_schema


def _read_call_or_answer(reply: Reply, request: Request) -> Part:
    """Return the tool call or the answer that a reply holds. A reply that holds neither is kept as it is."""
    fields = _parse_partial_object(reply.message.text)
    if "tool" in fields:
        arguments = _to_json_text(fields.get("arguments", {}))
        return ToolCall(f"call_{len(request.messages)}", str(fields["tool"]), arguments)
    if "answer" not in fields and not reply.cut:
        return reply.message.text
    if request.output:
        return _to_json_text(fields.get("answer"))
    return str(fields.get("answer", ""))


def _stream_only_the_answer(on_text: OnText) -> OnText:
    """Return a callback that passes on the text of the answer, without the JSON around it."""
    received = ""
    shown_length = 0

    def on_piece(piece: str) -> None:
        nonlocal received, shown_length
        received += piece
        answer = _parse_partial_object(received).get("answer")
        if isinstance(answer, str) and len(answer) > shown_length:
            on_text(answer[shown_length:])
            shown_length = len(answer)

    return on_piece


def _parse_partial_object(text: str) -> dict[str, Any]:
    """Return the fields of a JSON object that may be unfinished. Any other text has none."""
    try:
        parsed = from_json(text, allow_partial="trailing-strings")
    except ValueError:
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _to_json_text(value: Any) -> str:
    return encode_json(value).decode()
