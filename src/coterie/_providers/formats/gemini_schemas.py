"""Rewrite a tool's repaired schema in the subset of OpenAPI that Gemini takes."""

from __future__ import annotations

import json
import re
from typing import Any

from coterie._providers.formats.schema_repair import DEFINITION_PREFIX, Schema, add_to_description, types_of

# Gemini takes these keywords beside any type, and the following ones beside their own type alone.
_COMMON_KEYWORDS = {"type", "description", "title", "default", "nullable", "anyOf"}
_KEYWORDS_OF_TYPE = {
    "string": {"enum", "pattern", "minLength", "maxLength"},
    "number": {"minimum", "maximum"},
    "integer": {"minimum", "maximum"},
    "array": {"items", "minItems", "maxItems"},
    "object": {"properties", "required"},
}
_TYPED_KEYWORDS = set().union(*_KEYWORDS_OF_TYPE.values())
# The items of an array need a type, so these stand for any.
_ANY_ITEM = {"anyOf": [{"type": name} for name in ("string", "number", "boolean", "object")]}
# Each reference is written out in full, which could make a small schema huge.
_MAX_EXPANSIONS = 200
_MAX_DEPTH = 40
_REFERENCE = re.compile(r'"\$ref": "(#/\$defs/[\w.-]+)"')


def to_gemini_schema(schema: Schema) -> Schema:
    """Return a schema with no references. A rule that Gemini lacks moves into the description."""
    root = dict(schema)
    definitions = root.pop("$defs", {})
    return _Rewriter(definitions).rewrite(root, open_references=(), depth=0)


class _Rewriter:
    def __init__(self, definitions: dict[str, Schema]) -> None:
        self._definitions = {DEFINITION_PREFIX + name: inner for name, inner in definitions.items()}
        self._expansions = 0

    def rewrite(self, original: Schema, open_references: tuple[str, ...], depth: int) -> Schema:
        """Rewrite a schema and those within it. `open_references` are those that led to it."""
        if depth > _MAX_DEPTH:
            return {}
        schema, open_references = self._with_parts_merged(original, open_references)
        schema = _with_one_type(schema)
        options = schema.get("anyOf", [])
        if len(options) == 1:
            del schema["anyOf"]
            return self.rewrite(_merged(schema, options[0]), open_references, depth + 1)

        def rewrite_inner(inner: Schema) -> Schema:
            return self.rewrite(inner, open_references, depth + 1)

        rewritten, rules = _split_off_unknown_keywords(schema)
        add_to_description(rewritten, self._written_out(rules, open_references, depth))
        if options:
            rewritten["anyOf"] = [rewrite_inner(option) for option in options]
        if "properties" in rewritten:
            properties = dict(rewritten["properties"])
            for name in rewritten.get("required", ()):
                properties.setdefault(name, {})
            rewritten["properties"] = {name: rewrite_inner(inner) for name, inner in properties.items()}
        if rewritten.get("type") == "array":
            items = rewrite_inner(rewritten.get("items", {}))
            rewritten["items"] = items if items.keys() & {"type", "anyOf"} else items | _ANY_ITEM
        return rewritten

    def _with_parts_merged(
        self, original: Schema, open_references: tuple[str, ...]
    ) -> tuple[Schema, tuple[str, ...]]:
        """Return a schema without `$ref` or `allOf`, and the references that are open within it."""
        schema = dict(original)
        while "$ref" in schema or schema.get("allOf"):
            if "$ref" in schema:
                reference = schema.pop("$ref")
                part = self._follow(reference, open_references)
                open_references = (*open_references, reference)
            else:
                part, *schema["allOf"] = schema["allOf"]
            schema = _merged(schema, part)
        schema.pop("allOf", None)
        return schema, open_references

    def _follow(self, reference: str, open_references: tuple[str, ...]) -> Schema:
        """Return a definition, or only its type if writing it out would not end."""
        target = self._definitions[reference]
        self._expansions += 1
        if self._expansions > _MAX_EXPANSIONS or (reference in open_references and self._recurs(reference)):
            return {"type": target.get("type", "object")}
        return target

    def _recurs(self, reference: str) -> bool:
        """Return whether a definition leads back to itself. A base that is merely shared does not."""
        reached: set[str] = set()
        waiting = [reference]
        while waiting:
            found = set(_REFERENCE.findall(json.dumps(self._definitions.get(waiting.pop()))))
            waiting += found - reached
            reached |= found
        return reference in reached

    def _written_out(self, rule: Any, open_references: tuple[str, ...], depth: int) -> Any:
        """Return a rule for a description, with definitions in place of its references."""
        if depth > _MAX_DEPTH or not isinstance(rule, list | dict):
            return rule
        if isinstance(rule, list):
            return [self._written_out(inner, open_references, depth + 1) for inner in rule]
        written = {name: self._written_out(inner, open_references, depth + 1) for name, inner in rule.items()}
        if str(rule.get("$ref")) in self._definitions:
            return self.rewrite({"$ref": written.pop("$ref")}, open_references, depth + 1) | written
        return written


def _merged(schema: Schema, part: Schema) -> Schema:
    """Return a schema with the rules of a part too. Where only one can be kept, it is the schema's own."""
    merged = part | schema
    shared = part.keys() & schema.keys()
    if "allOf" in shared:
        merged["allOf"] = [*part["allOf"], *schema["allOf"]]
    if "required" in shared:
        merged["required"] = list(dict.fromkeys([*schema["required"], *part["required"]]))
    if "enum" in shared:
        merged["enum"] = [value for value in schema["enum"] if value in part["enum"]] or schema["enum"]
    if "items" in shared:
        merged["items"] = {"allOf": [schema["items"], part["items"]]}
    if "properties" in shared:
        properties = dict(schema["properties"])
        for name, inner in part["properties"].items():
            properties[name] = {"allOf": [properties[name], inner]} if name in properties else inner
        merged["properties"] = properties
    return merged


def _with_one_type(schema: Schema) -> Schema:
    """Return a schema with at most one type. Several become `anyOf`, and null becomes `nullable`."""
    types = types_of(schema)
    rest = {keyword: value for keyword, value in schema.items() if keyword not in ("type", "anyOf", "oneOf")}
    options = schema.get("anyOf") or schema.get("oneOf") or []
    if "null" in types or any(types_of(option) == ["null"] for option in options):
        rest["nullable"] = True
    types = [name for name in types if name != "null"]
    options = [option for option in options if types_of(option) != ["null"]]

    if isinstance(rest.get("const"), str):
        rest["enum"] = [rest.pop("const")]
        types = ["string"]
    if len(types) == 1:
        rest["type"] = types[0]
    elif types and not options:
        typed = {keyword: rest.pop(keyword) for keyword in sorted(_TYPED_KEYWORDS) if keyword in rest}
        for name in types:
            keywords = _KEYWORDS_OF_TYPE.get(name, set()) | {"enum"}
            options.append(
                {"type": name} | {keyword: typed[keyword] for keyword in typed if keyword in keywords}
            )
    if options:
        rest["anyOf"] = options
    return rest


def _split_off_unknown_keywords(schema: Schema) -> tuple[Schema, Schema]:
    """Return the keywords that Gemini takes, and those that are worth saying in a description."""
    known = _COMMON_KEYWORDS | _KEYWORDS_OF_TYPE.get(schema.get("type", ""), set())
    if not all(value and isinstance(value, str) for value in schema.get("enum", ())):
        known -= {"enum"}
    if "properties" not in schema:
        known -= {"required"}
    kept = {keyword: value for keyword, value in schema.items() if keyword in known}
    dropped = {keyword: value for keyword, value in schema.items() if keyword not in known}
    if dropped.get("additionalProperties") is False:
        del dropped["additionalProperties"]
    dropped.pop("discriminator", None)  # It holds references, and each option shows its own tag.
    return kept, dropped
