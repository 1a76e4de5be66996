"""Rewriting a JSON Schema to the subset that a vendor enforces. The answer is validated in full anyway."""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple

_EVERYWHERE = {"type", "enum", "const", "description", "properties", "items", "anyOf", "$ref"}
_SILENT = {"required", "additionalProperties", "discriminator", "$defs", "oneOf"}
_INEXPRESSIBLE = {"prefixItems", "patternProperties", "allOf", "not"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


class Subset(NamedTuple):
    keywords: frozenset[str]
    recursion: bool
    most_unions: int = 10**9
    most_levels: int = 10
    most_properties: int = 5000


_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems")
OPENAI = Subset(frozenset({*_BOUNDS, "pattern"}), recursion=True)
ANTHROPIC = Subset(frozenset(), recursion=False, most_unions=16)


class _Inexpressible(Exception):
    pass


def strict(schema: dict[str, Any], subset: Subset) -> dict[str, Any] | None:
    """None if the subset cannot say it, as with free-form objects and tuples. Then the prompt alone does.

    Every property becomes required, so a model gives each a value. A rule that is dropped goes into the
    description, where the model still reads it.
    """
    definitions = schema.get("$defs", {})
    try:
        rewritten = _rewrite(schema, subset)
        if definitions:
            rewritten["$defs"] = {name: _rewrite(each, subset) for name, each in definitions.items()}
        _Measure(rewritten.get("$defs", {}), subset).walk(rewritten, 0, ())
    except _Inexpressible:
        return None
    return rewritten


def _rewrite(schema: Any, subset: Subset) -> dict[str, Any]:
    if not isinstance(schema, dict) or schema.keys() & _INEXPRESSIBLE:
        raise _Inexpressible
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}  # it may have no siblings
    kept = {word: value for word, value in schema.items() if _is_kept(word, value, subset)}
    if dropped := {word: value for word, value in schema.items() if word not in kept and word not in _SILENT}:
        kept["description"] = f"{kept.get('description', '')} {json.dumps(dropped)}".strip()
    if options := schema.get("anyOf") or schema.get("oneOf"):
        kept["anyOf"] = [_rewrite(each, subset) for each in options]
    elif schema.get("type") == "object":
        if "properties" not in schema or schema.get("additionalProperties"):
            raise _Inexpressible
        kept["properties"] = {name: _rewrite(each, subset) for name, each in schema["properties"].items()}
        kept |= {"required": list(kept["properties"]), "additionalProperties": False}
    elif schema.get("type") == "array":
        kept["items"] = _rewrite(schema.get("items"), subset)
    elif "type" not in schema:
        raise _Inexpressible
    return kept


def _is_kept(word: str, value: Any, subset: Subset) -> bool:
    if word == "format":
        return value in _FORMATS
    if word == "pattern" and re.search(r"\(\?<?[=!]", value):
        return False
    return word in _EVERYWHERE or word in subset.keywords


class _Measure:
    def __init__(self, definitions: dict[str, Any], subset: Subset) -> None:
        self._definitions, self._subset = definitions, subset
        self._properties = self._unions = 0

    def walk(self, schema: dict[str, Any], level: int, within: tuple[str, ...]) -> None:
        subset = self._subset
        if name := schema.get("$ref", "").rpartition("/")[2]:
            if name not in self._definitions or (name in within and not subset.recursion):
                raise _Inexpressible
            if name not in within:
                self.walk(self._definitions[name], level, (*within, name))
            return
        inner = [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]
        self._properties += len(schema.get("properties", ()))
        self._unions += "anyOf" in schema
        deep = bool(inner) and level >= subset.most_levels
        if deep or self._properties > subset.most_properties or self._unions > subset.most_unions:
            raise _Inexpressible
        for each in inner:
            self.walk(each, level + 1, within)
        for each in schema.get("anyOf", ()):
            self.walk(each, level, within)
