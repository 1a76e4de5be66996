"""Rewrite a repaired JSON Schema into the subset that a vendor can enforce.

The rewritten schema only guides the model. Its answer is validated against the full schema afterwards.
"""

from __future__ import annotations

import math
import re
from typing import Any, NamedTuple

from coterie._providers.formats.schema_repair import Schema, add_to_description, types_of

# Every vendor enforces these keywords, and these values of "format".
_COMMON_KEYWORDS = {"type", "enum", "const", "description", "properties", "items", "anyOf", "$ref"}
_COMMON_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
# The rewrite says these in its own way, so they are not copied into the description when they are dropped.
_REWRITTEN_KEYWORDS = {"required", "additionalProperties", "discriminator", "$defs", "oneOf"}
# A schema with any of these cannot be rewritten.
_UNSUPPORTED_KEYWORDS = {"prefixItems", "patternProperties", "allOf", "not"}
_LOOKAROUND = re.compile(r"\(\?<?[=!]")


class SchemaSubset(NamedTuple):
    """What one vendor can enforce, beyond the common keywords."""

    extra_keywords: frozenset[str]
    allows_recursion: bool
    max_unions: float = math.inf
    max_depth: int = 10
    max_properties: int = 5000


OPENAI_SUBSET = SchemaSubset(
    extra_keywords=frozenset(
        {
            "minimum",
            "maximum",
            "exclusiveMinimum",
            "exclusiveMaximum",
            "multipleOf",
            "minItems",
            "maxItems",
            "pattern",
        }
    ),
    allows_recursion=True,
)
ANTHROPIC_SUBSET = SchemaSubset(extra_keywords=frozenset(), allows_recursion=False, max_unions=16)


class _OutsideSubset(Exception):
    """The schema cannot be written in the vendor's subset."""


def to_strict_schema(schema: Schema, subset: SchemaSubset) -> Schema | None:
    """Return a schema in a vendor's subset, or None if it cannot be written in it.

    Every property becomes required, so the model gives each a value. A rule that the subset lacks moves into
    the description, where the model still reads it. Free-form objects and tuples cannot be written, and
    then only the prompt tells the model of the schema.
    """
    try:
        strict_schema = _rewrite(schema, subset)
        definitions = {name: _rewrite(inner, subset) for name, inner in schema.get("$defs", {}).items()}
        if definitions:
            strict_schema["$defs"] = definitions
        _SizeCheck(definitions, subset).visit(strict_schema, depth=0, open_definitions=())
    except _OutsideSubset:
        return None
    return strict_schema


def _rewrite(schema: Any, subset: SchemaSubset) -> Schema:
    """Rewrite one schema, and those nested in it."""
    if not isinstance(schema, dict) or schema.keys() & _UNSUPPORTED_KEYWORDS:
        raise _OutsideSubset
    if "$ref" in schema:
        return {"$ref": schema["$ref"]}  # Vendors allow nothing beside a reference.

    rewritten = _keep_enforced_keywords(schema, subset)
    options = schema.get("anyOf") or schema.get("oneOf")
    if options:
        rewritten["anyOf"] = [_rewrite(option, subset) for option in options]
    elif schema.get("type") == "object":
        if "properties" not in schema or schema.get("additionalProperties"):
            raise _OutsideSubset
        properties = {name: _rewrite(inner, subset) for name, inner in schema["properties"].items()}
        rewritten["properties"] = properties
        rewritten["required"] = list(properties)
        rewritten["additionalProperties"] = False
    elif schema.get("type") == "array":
        rewritten["items"] = _rewrite(schema.get("items"), subset)
    elif "type" not in schema or {"object", "array"} & set(types_of(schema)):
        raise _OutsideSubset
    return rewritten


def _keep_enforced_keywords(schema: Schema, subset: SchemaSubset) -> Schema:
    """Return the keywords that the vendor enforces, with the others added to the description."""
    kept = {}
    dropped = {}
    for keyword, value in schema.items():
        if _is_enforced(keyword, value, subset):
            kept[keyword] = value
        elif keyword not in _REWRITTEN_KEYWORDS:
            dropped[keyword] = value
    add_to_description(kept, dropped)
    return kept


def _is_enforced(keyword: str, value: Any, subset: SchemaSubset) -> bool:
    if keyword == "format":
        return value in _COMMON_FORMATS
    if keyword == "pattern" and _LOOKAROUND.search(value):
        return False
    return keyword in _COMMON_KEYWORDS or keyword in subset.extra_keywords


class _SizeCheck:
    """Walks a rewritten schema, and raises `_OutsideSubset` if it is too large, too deep or recursive."""

    def __init__(self, definitions: dict[str, Schema], subset: SchemaSubset) -> None:
        self._definitions = definitions
        self._subset = subset
        self._property_count = 0
        self._union_count = 0

    def visit(self, schema: Schema, depth: int, open_definitions: tuple[str, ...]) -> None:
        """Count a schema and all within it. `open_definitions` names the references that led to it."""
        definition_name = schema.get("$ref", "").rpartition("/")[2]
        if definition_name:
            self._follow_reference(definition_name, depth, open_definitions)
            return

        properties = schema.get("properties", {})
        children = list(properties.values())
        if schema.get("items"):
            children.append(schema["items"])
        self._property_count += len(properties)
        if "anyOf" in schema:
            self._union_count += 1

        if children and depth >= self._subset.max_depth:
            raise _OutsideSubset
        if self._property_count > self._subset.max_properties or self._union_count > self._subset.max_unions:
            raise _OutsideSubset

        for child in children:
            self.visit(child, depth + 1, open_definitions)
        for option in schema.get("anyOf", ()):
            self.visit(option, depth, open_definitions)

    def _follow_reference(self, name: str, depth: int, open_definitions: tuple[str, ...]) -> None:
        if name not in self._definitions:
            raise _OutsideSubset
        if name not in open_definitions:
            self.visit(self._definitions[name], depth, (*open_definitions, name))
        elif not self._subset.allows_recursion:
            raise _OutsideSubset
