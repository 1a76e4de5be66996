"""The JSON Schema of a team file, for editors. It is made from the same fields as the constructors."""

from __future__ import annotations

from typing import Any

from coterie._agent.agent import Agent
from coterie._foundation.jsonvalue import strip_titles
from coterie._foundation.spec import Spec
from coterie._teamfile.building import KINDS, TOOLSETS
from coterie._types.model import Model

_MARKED: dict[str, dict[str, Any]] = {
    "member": {"$ref": "#/$defs/member"},
    "tool": {"$ref": "#/$defs/tool"},
    "memory": {"$ref": "#/$defs/memory"},
    "by": {"type": "string"},
    "output": {
        "type": ["string", "array", "object"],
        "description": "A type's name, a list of choices, a JSON Schema, or file.py:Class.",
    },
}
_MEMBERS = {"type": "array", "items": _MARKED["member"], "minItems": 1}


def team_schema() -> dict[str, Any]:
    definitions: dict[str, Any] = {}

    def fields(cls: type[Spec], *without: str) -> dict[str, Any]:
        schema: dict[str, Any] = _resolve(strip_titles(cls.model_json_schema()))
        definitions.update(schema.pop("$defs", {}))
        schema["description"] = schema["description"].partition("\n")[0]
        schema["properties"] = {
            name: each for name, each in schema["properties"].items() if name not in without
        }
        schema["required"] = [name for name in schema.get("required", ()) if name not in without]
        return schema

    patterns = {
        name: {"anyOf": [fields(cls), _MEMBERS if cls._positional[0] == "*members" else {"type": "string"}]}
        for name, cls in KINDS.items()
    }
    definitions["agent"] = {"anyOf": [fields(Agent, "name"), {"type": ["string", "null"]}]}
    definitions["model"] = fields(Model)
    sets = {
        name: {"anyOf": [fields(cls), {"type": ["string", "array"]}]} for name, (cls, _) in TOOLSETS.items()
    }
    definitions["memory"] = {"anyOf": [sets["memory"], {"type": "boolean"}]}
    definitions["tool"] = {
        "anyOf": [
            {"type": "string", "description": "file.py:function, an agent's name, state, bus or memory."},
            _one_of(sets),
        ]
    }
    definitions["member"] = {
        "anyOf": [
            {"type": "string", "description": "An agent's name, or file.py:function."},
            _one_of(patterns),
        ]
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Coterie team file",
        "type": "object",
        "properties": {
            "model": {"type": "string", "description": "A model string, or a name from `models`."},
            "budget": {"type": ["string", "object"], "description": "Caps on a run, such as $0.50."},
            "models": {"type": "object", "additionalProperties": {"$ref": "#/$defs/model"}},
            "agents": {"type": "object", "additionalProperties": {"$ref": "#/$defs/agent"}},
            "team": _MARKED["member"],
        },
        "additionalProperties": False,
        "$defs": definitions,
    }


def _one_of(keys: dict[str, Any]) -> dict[str, Any]:
    sole = {"additionalProperties": False, "minProperties": 1, "maxProperties": 1}
    return {"type": "object", "properties": keys, **sole}


def _resolve(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_resolve(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    marked = _MARKED.get(schema.pop("x-coterie", None), {})
    return marked | {key: _resolve(each) for key, each in schema.items()}
