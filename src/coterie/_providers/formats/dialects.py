"""Fit the schemas of a request to the server that it goes to.

This happens as a request is sent, so its hash, and what the store holds of it, stay as the agent wrote them.
"""

from __future__ import annotations

import json
import re
from dataclasses import replace
from functools import lru_cache
from typing import Literal

from coterie._foundation.jsonvalue import encode_json
from coterie._providers.formats.gemini_schemas import to_gemini_schema
from coterie._providers.formats.schema_repair import Repairs, Schema, repair_schema
from coterie._providers.formats.tool_calls import parse_arguments
from coterie._types.messages import Message, Part, ToolCall
from coterie._types.provider import Reply, Request, ToolSchema
from coterie._types.vendors import VENDORS, Api, Vendor

# Whose rules a tool's schema must meet. "grammar" is llama.cpp, which makes a grammar of it.
Dialect = Literal["openai", "anthropic", "gemini", "grammar"]
# For each tool that needs it, the other name of some of its parameters.
Renames = dict[str, dict[str, str]]

# Anthropic takes only such names for a tool's parameters.
_MAX_PARAMETER_LENGTH = 64
_ILLEGAL_IN_PARAMETER = re.compile(r"[^A-Za-z0-9_.-]")


def dialect_of(api: Api, quirks: Vendor, model_name: str) -> Dialect:
    """Return a model's dialect. A gateway passes on the rules of the vendor behind it."""
    if quirks.makes_grammars:
        return "grammar"
    if quirks is VENDORS["gemini"] or "gemini" in model_name.lower():
        return "gemini"
    if api == "anthropic" or "claude" in model_name.lower():
        return "anthropic"
    return "openai"


class FittedRequest:
    """A request as one dialect takes it.

    Attributes:
        request: What to send.
    """

    def __init__(self, request: Request, dialect: Dialect) -> None:
        self.request = request
        self._renames: Renames = {}
        if not request.tools and not request.output:
            return

        tools = tuple(self._fit_tool(tool, dialect) for tool in request.tools)
        output = request.output and _fit_output(encode_json(request.output), dialect)
        messages = request.messages
        if self._renames:
            messages = [_with_renamed_arguments(message, self._renames) for message in messages]
        self.request = replace(request, tools=tools, output=output, messages=messages)

    def restore(self, reply: Reply) -> Reply:
        """Return the reply with its calls' arguments under the names that the tools know."""
        if not self._renames:
            return reply
        originals: Renames = {}
        for tool_name, names in self._renames.items():
            originals[tool_name] = {sent: original for original, sent in names.items()}
        return replace(reply, message=_with_renamed_arguments(reply.message, originals))

    def _fit_tool(self, tool: ToolSchema, dialect: Dialect) -> ToolSchema:
        parameters = _fit_parameters(encode_json(tool.parameters), dialect)
        names = _legal_parameter_names(parameters) if dialect == "anthropic" else {}
        if names:
            self._renames[tool.name] = names
            properties = {names.get(name, name): inner for name, inner in parameters["properties"].items()}
            required = [names.get(name, name) for name in parameters.get("required", ())]
            parameters = parameters | {"properties": properties, "required": required}
        return ToolSchema(tool.name, tool.description, parameters)


# These two take a schema as JSON, so that the work is done once and not for every request.


@lru_cache(maxsize=1024)
def _fit_parameters(schema_json: bytes, dialect: Dialect) -> Schema:
    repairs = Repairs(
        items_beside_tuples=dialect in ("openai", "gemini"), only_simple_patterns=dialect == "grammar"
    )
    schema = repair_schema(json.loads(schema_json), repairs)
    return to_gemini_schema(schema) if dialect == "gemini" else schema


@lru_cache(maxsize=256)
def _fit_output(schema_json: bytes, dialect: Dialect) -> Schema:
    return repair_schema(json.loads(schema_json), Repairs(only_simple_patterns=dialect == "grammar"))


def _legal_parameter_names(parameters: Schema) -> dict[str, str]:
    """Return a name for each parameter whose own, such as `$filter`, Anthropic would reject."""
    taken = set(parameters["properties"])
    names = {}
    for name in parameters["properties"]:
        stem = _ILLEGAL_IN_PARAMETER.sub("_", name)[:_MAX_PARAMETER_LENGTH] or "_"
        if stem == name:
            continue
        legal = stem
        number = 1
        while legal in taken:
            number += 1
            suffix = f"_{number}"
            legal = stem[: _MAX_PARAMETER_LENGTH - len(suffix)] + suffix
        taken.add(legal)
        names[name] = legal
    return names


def _with_renamed_arguments(message: Message, renames: Renames) -> Message:
    parts: list[Part] = []
    for part in message.parts:
        if isinstance(part, ToolCall) and part.name in renames:
            parts.append(_rename_arguments(part, renames[part.name]))
        else:
            parts.append(part)
    return Message(message.role, tuple(parts), message.opaque)


def _rename_arguments(call: ToolCall, names: dict[str, str]) -> ToolCall:
    arguments = parse_arguments(call.arguments)
    if arguments is None:
        return call
    renamed = {names.get(name, name): value for name, value in arguments.items()}
    return replace(call, arguments=encode_json(renamed).decode())
