"""The JSON Schema of a team file, for editors. It is made from the same fields as the constructors."""

from __future__ import annotations

from typing import Any

from coterie._agent.agent import Agent
from coterie._foundation.jsonvalue import strip_titles
from coterie._foundation.spec import Spec
from coterie._team.overrides import Override
from coterie._teamfile.building import KINDS, TOOLSETS
from coterie._types.model import Model

JsonSchema = dict[str, Any]

# A field that holds a Python object, such as a member, has this key in its class's schema. The value names
# the form that a team file writes it in.
_MARKER_KEY = "x-coterie"
_MEMBER = {"$ref": "#/$defs/member"}
_WRITTEN_FORMS: dict[str, JsonSchema] = {
    "member": _MEMBER,
    "tool": {"$ref": "#/$defs/tool"},
    "memory": {"$ref": "#/$defs/memory"},
    "by": {"type": "string"},
    "output": {
        "type": ["string", "array", "object"],
        "description": "A type's name, a list of choices, a JSON Schema, or file.py:Class.",
    },
}
_GRAPH_TASKS: JsonSchema = {
    "type": "object",
    "description": "The tasks by name. For one that is named for an agent, a list of what it needs will do.",
    "additionalProperties": {"anyOf": [{"$ref": "#/$defs/Task"}, _MEMBER, {"type": ["array", "null"]}]},
}


def team_schema() -> JsonSchema:
    """Return the schema of a whole team file."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Coterie team file",
        "type": "object",
        "properties": {
            "model": {"type": "string", "description": "A model string, or a name from `models`."},
            "budget": {"type": ["string", "object"], "description": "Caps on a run, such as $0.50."},
            "make_deps": {"type": "string", "description": "file.py:function, which builds a run's deps."},
            "models": {"type": "object", "additionalProperties": {"$ref": "#/$defs/model"}},
            "agents": {"type": "object", "additionalProperties": {"$ref": "#/$defs/agent"}},
            "overrides": {"type": "object", "additionalProperties": {"$ref": "#/$defs/override"}},
            "team": _MEMBER,
        },
        "additionalProperties": False,
        "$defs": _definitions(),
    }


def _definitions() -> dict[str, JsonSchema]:
    """Return the schema of each part of a file. Most parts may be their fields, or a shorthand."""
    definitions: dict[str, JsonSchema] = {}

    patterns = {}
    for kind, pattern in KINDS.items():
        shorthand: JsonSchema = {"type": "string"}
        if pattern._positional[0] == "*members":
            shorthand = {"type": "array", "items": _MEMBER, "minItems": 1}
        elif kind == "graph":
            shorthand = _GRAPH_TASKS | {"not": {"required": ["tasks"]}}
        patterns[kind] = _any_of(_fields_schema(pattern, definitions, without="api_key"), shorthand)

    graph_fields = patterns["graph"]["anyOf"][0]
    graph_fields["properties"]["tasks"] = _GRAPH_TASKS
    definitions["Task"]["required"] = []  # A task that is named for an agent needs no `member`.

    # An agent's name is its key in the file, and not one of its fields.
    agent_fields = _fields_schema(Agent, definitions, without="name")
    definitions["agent"] = _any_of(agent_fields, {"type": ["string", "null"]})
    definitions["override"] = _fields_schema(Override, definitions)
    definitions["model"] = _fields_schema(Model, definitions, without="api_key")

    toolsets = {}
    for kind, toolset in TOOLSETS.items():
        toolsets[kind] = _any_of(
            _fields_schema(toolset.spec_class, definitions), {"type": ["string", "array"]}
        )

    definitions["memory"] = _any_of(toolsets["memory"], {"type": "boolean"})
    team_tool = {"type": "string", "description": "file.py:function, for a tool that takes a Context."}
    definitions["tool"] = _any_of(
        {
            "type": "string",
            "description": "file.py:function, an agent's name, state, bus, memory, workspace or web_pages.",
        },
        _mapping_with_one_of(toolsets | {"team": team_tool, "remote": patterns["remote"]}),
    )
    definitions["member"] = _any_of(
        {"type": "string", "description": "An agent's name, or file.py:function."},
        _mapping_with_one_of(patterns),
    )
    return definitions


def _fields_schema(
    spec_class: type[Spec], definitions: dict[str, JsonSchema], without: str = ""
) -> JsonSchema:
    """Return the schema of a class's fields, and add the schemas that it refers to to `definitions`."""
    schema: JsonSchema = _replace_markers(strip_titles(spec_class.model_json_schema()))
    definitions.update(schema.pop("$defs", {}))
    # The description is the class's docstring, of which only the summary suits an editor.
    schema["description"] = schema["description"].partition("\n")[0]
    schema["properties"].pop(without, None)
    schema["required"] = [name for name in schema.get("required", ()) if name != without]
    return schema


def _replace_markers(schema: Any) -> Any:
    """Return a copy of a schema in which each marker has given way to the form that it names."""
    if isinstance(schema, list):
        return [_replace_markers(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    replaced = dict(_WRITTEN_FORMS.get(schema.get(_MARKER_KEY, ""), {}))
    for key, value in schema.items():
        if key != _MARKER_KEY:
            replaced[key] = _replace_markers(value)
    if replaced.get("type") in ("integer", "number", "boolean"):
        # A variable may stand in its place.
        replaced |= {"type": [replaced["type"], "string"], "pattern": r"\$\{"}
    return replaced


def _any_of(*schemas: JsonSchema) -> JsonSchema:
    return {"anyOf": list(schemas)}


def _mapping_with_one_of(properties: dict[str, JsonSchema]) -> JsonSchema:
    """Return the schema of a mapping that has exactly one of these keys."""
    return {
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
        "minProperties": 1,
        "maxProperties": 1,
    }
