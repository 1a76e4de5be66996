"""Rewrite a tool's repaired schema in the subset of OpenAPI that Gemini takes."""

from __future__ import annotations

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


def to_gemini_schema(schema: Schema) -> Schema:
    """Return a schema with no references. A rule that Gemini lacks moves into the description."""
    root = dict(schema)
    definitions = root.pop("$defs", {})
    return _Rewriter(definitions).rewrite(root, open_references=(), depth=0)


class _Rewriter:
    def __init__(self, definitions: dict[str, Schema]) -> None:
        self._definitions = definitions
        self._expansions = 0

    def rewrite(self, original: Schema, open_references: tuple[str, ...], depth: int) -> Schema:
        """Rewrite a schema and those within it. `open_references` are those that led to it."""
        schema = dict(original)
        if depth > _MAX_DEPTH:
            return {}
        if "$ref" in schema:
            reference = schema.pop("$ref")
            target = self._definitions[reference.removeprefix(DEFINITION_PREFIX)]
            self._expansions += 1
            if reference in open_references or self._expansions > _MAX_EXPANSIONS:
                target = {"type": target.get("type", "object")}
            return self.rewrite(target | schema, (*open_references, reference), depth + 1)
        if len(schema.get("allOf", ())) == 1:
            [part] = schema.pop("allOf")
            return self.rewrite(part | schema, open_references, depth + 1)

        schema = _with_one_type(schema)
        options = schema.get("anyOf", [])
        if len(options) == 1:
            del schema["anyOf"]
            return self.rewrite(options[0] | schema, open_references, depth + 1)

        def rewrite_inner(inner: Schema) -> Schema:
            return self.rewrite(inner, open_references, depth + 1)

        rewritten = _keep_known_keywords(schema)
        if options:
            rewritten["anyOf"] = [rewrite_inner(option) for option in options]
        if "properties" in rewritten:
            properties = rewritten["properties"]
            rewritten["properties"] = {name: rewrite_inner(inner) for name, inner in properties.items()}
        if rewritten.get("type") == "array":
            items = rewrite_inner(rewritten.get("items", {}))
            rewritten["items"] = items if items.keys() & {"type", "anyOf"} else items | _ANY_ITEM
        return rewritten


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


def _keep_known_keywords(schema: Schema) -> Schema:
    known = _COMMON_KEYWORDS | _KEYWORDS_OF_TYPE.get(schema.get("type", ""), set())
    if not all(value and isinstance(value, str) for value in schema.get("enum", ())):
        known -= {"enum"}
    if "properties" not in schema:
        known -= {"required"}
    kept = {keyword: value for keyword, value in schema.items() if keyword in known}
    dropped = {keyword: value for keyword, value in schema.items() if keyword not in known}
    if dropped.get("additionalProperties") is False:
        del dropped["additionalProperties"]
    add_to_description(kept, dropped)
    return kept
