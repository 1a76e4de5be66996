"""Tools for a model whose chat template has none: listed in the prompt, with the reply constrained."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from coterie._foundation.jsonvalue import encode_json
from coterie._foundation.usage import Usage
from coterie._types.messages import Message, Part, ToolCall
from coterie._types.provider import OnText, Reply, Request

TOOLS = """\
You can use these tools:
{tools}

To use a tool, reply {{"tool": its name, "arguments": {{...}}}}.
When you have what you need, reply {{"answer": your final answer}}."""
NEXT = '\n\nDo not repeat that call. If it is enough, reply {"answer": your final answer}.'
RESULT = "The tool {name} returned: {text}"
FAILURE = "The tool {name} failed: {text}"

Complete = Callable[[Request, OnText], Awaitable[tuple[Reply, Usage | None]]]


async def with_emulated_tools(
    complete: Complete, request: Request, on_text: OnText
) -> tuple[Reply, Usage | None]:
    toolless = replace(request, tools=(), tools_off=False, messages=_as_text(request.messages))
    listed = "\n".join(
        f"- {tool.name}: {tool.description} Arguments: {encode_json(tool.parameters['properties']).decode()}"
        for tool in request.tools
    )
    if (
        request.messages[-1].results and not request.tools_off
    ):  # or a small model makes the same call again and again
        *earlier, last = toolless.messages
        toolless = replace(toolless, messages=[*earlier, Message("user", (last.text, NEXT))])
    system = f"{request.system}\n\n{TOOLS.format(tools=listed)}".lstrip()
    reply, usage = await complete(
        replace(toolless, system=system, output=_choices(request)), _answer_only(on_text)
    )
    data = _so_far(reply.message.text)
    part: Part = reply.message.text
    if "tool" in data:
        arguments = encode_json(data.get("arguments", {})).decode()
        part = ToolCall(f"call_{len(request.messages)}", str(data["tool"]), arguments)
    elif "answer" in data or reply.cut:
        part = encode_json(data.get("answer")).decode() if request.output else str(data.get("answer", ""))
    return Reply(Message("assistant", (part,)), reply.cut), usage


def _as_text(messages: Sequence[Message]) -> list[Message]:
    names: dict[str, str] = {}
    turns = []
    for message in messages:
        lines = []
        for call in message.calls:
            names[call.id] = call.name
            lines.append(
                f'{{"tool": {encode_json(call.name).decode()}, "arguments": {call.arguments or "{}"}}}'
            )
        for result in message.results:
            lines.append(
                (FAILURE if result.error else RESULT).format(name=names[result.id], text=result.text)
            )
        turns.append(Message(message.role, ("\n".join(filter(None, [*lines, message.text])),)))
    return turns


def _choices(request: Request) -> dict[str, Any]:
    """The schema of a reply that is one tool call or the answer. With tools off, only the answer."""
    definitions: dict[str, Any] = {}

    def nested(schema: dict[str, Any], owner: str) -> Any:
        # References are from the root, and two tools may each have their own `Item`.
        moved = from_json(encode_json(schema).replace(b'"#/$defs/', f'"#/$defs/{owner}_'.encode()))
        definitions.update({f"{owner}_{name}": inner for name, inner in moved.pop("$defs", {}).items()})
        return moved

    options = [
        {"tool": {"const": each.name}, "arguments": nested(each.parameters, f"tool{number}")}
        for number, each in enumerate(() if request.tools_off else request.tools)
    ]
    options.append({"answer": nested(request.output, "answer") if request.output else {"type": "string"}})
    choices = [
        {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
        for fields in options
    ]
    return {"anyOf": choices, **({"$defs": definitions} if definitions else {})}


def _so_far(text: str) -> dict[str, Any]:
    try:
        data = from_json(text, allow_partial="trailing-strings")
    except ValueError:
        return {}
    return data if isinstance(data, dict) else {}


def _answer_only(on_text: OnText) -> OnText:
    """Stream a text answer without the JSON around it."""
    received, shown = "", 0

    def take(piece: str) -> None:
        nonlocal received, shown
        received += piece
        answer = _so_far(received).get("answer")
        if isinstance(answer, str) and len(answer) > shown:
            on_text(answer[shown:])
            shown = len(answer)

    return take
