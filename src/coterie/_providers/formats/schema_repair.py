"""Put a JSON Schema from any source in a form that every vendor takes.

A vendor rejects a whole request for one tool's schema that it dislikes, even a valid one. A schema that needs
no repair comes out as it went in. A repair may allow more than the original did, which is safe because the
tool or its server checks the arguments.
"""

from __future__ import annotations

import json
import re
from typing import Any, NamedTuple
from urllib.parse import unquote

Schema = dict[str, Any]

DEFINITION_PREFIX = "#/$defs/"

_TYPES = {"string", "number", "integer", "boolean", "array", "object", "null"}
_TYPE_ALIASES = {
    "str": "string",
    "float": "number",
    "double": "number",
    "int": "integer",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_UNIONS = ("anyOf", "oneOf")
# What each keyword holds: one schema, a list of them, or a mapping of names to them.
_HOLD_ONE = {"items", "not", "if", "then", "else", "contains", "propertyNames", "additionalProperties"}
_HOLD_LIST = {*_UNIONS, "allOf", "prefixItems"}
_HOLD_MAPPING = {"properties", "patternProperties", "dependentSchemas"}
# A keyword whose value is not of its type is left out.
_VALUE_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("description", "title", "format", "pattern"), str),
    **dict.fromkeys(("enum", "required", "examples", *_HOLD_LIST), list),
    **dict.fromkeys(("minimum", "maximum", "multipleOf"), (int, float)),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), int),
    **dict.fromkeys(_HOLD_MAPPING, dict),
}
# Definitions are collected at the root, and the others name a draft or a document that no vendor reads.
_LEFT_OUT = {"$defs", "definitions", "$schema", "$id", "additionalItems"}
_BOUND_OF_FLAG = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}
# OpenAI rejects Unicode classes and named groups as JavaScript writes them.
_FOREIGN_PATTERN = re.compile(r"\\[pP]\{|\(\?<[A-Za-z]")
# llama.cpp can make a grammar of a pattern only if it is anchored, and has none of these.
_BEYOND_GRAMMAR = re.compile(r"\(\?|\\[bBdDsSwW]|[*+?}]\?")
# No model follows a schema that is nested more deeply than this, and Python's stack has its limit.
_MAX_DEPTH = 40
_MAX_OUTLINED_CHARACTERS = 200
# Definitions that each use the next one twice would otherwise be merged without end.
_MAX_REPEATED_MERGES = 1000


class Repairs(NamedTuple):
    """The repairs that some servers need and that would cost others something.

    Attributes:
        items_beside_tuples: Whether a tuple needs `items` too. A grammar would then forget their order.
        only_simple_patterns: Whether a pattern is kept only if llama.cpp can make a grammar of it.
    """

    items_beside_tuples: bool = False
    only_simple_patterns: bool = False


def repair_schema(schema: Schema, repairs: Repairs) -> Schema:
    """Return the schema of a plain object, whose references all point into its own `$defs`."""
    repairer = _Repairer(schema, repairs)
    repaired = repairer.repair(schema, depth=0)
    definitions = repairer.repair_definitions()
    root = _Flattener(definitions).flatten(repaired, open_names=())
    _declare_required(root)
    if definitions:
        root["$defs"] = definitions
    return schema if root == schema else root


def add_to_description(schema: Schema, rules: Schema) -> None:
    """Say rules in a schema's description, where a model still reads them."""
    if rules:
        text = json.dumps(rules, ensure_ascii=False)
        schema["description"] = f"{schema.get('description', '')} {text}".strip()


def types_of(schema: Schema) -> list[str]:
    """Return the types that a repaired schema names."""
    types = schema.get("type", [])
    return [types] if isinstance(types, str) else types


class _Repairer:
    """Repairs one schema, and gathers what its references point to."""

    def __init__(self, root: Schema, repairs: Repairs) -> None:
        self._root = root
        self._repairs = repairs
        self._names_by_reference: dict[str, str] = {}
        self._unrepaired: dict[str, Any] = {}

    def repair_definitions(self) -> dict[str, Schema]:
        """Return what the references so far point to, and what that refers to in turn."""
        definitions: dict[str, Schema] = {}
        while self._unrepaired:
            name = next(iter(self._unrepaired))
            definitions[name] = self.repair(self._unrepaired.pop(name), depth=0)
        return definitions

    def repair(self, original: Any, depth: int) -> Schema:
        if isinstance(original, str):
            original = {"type": original}
        if not isinstance(original, dict) or depth > _MAX_DEPTH:
            return {}
        schema: Schema = {}
        for keyword, value in _in_current_draft(original).items():
            is_well_formed = isinstance(value, _VALUE_TYPES.get(keyword, object))
            is_set = value is not None or keyword in ("default", "const")
            if is_well_formed and is_set and keyword not in _LEFT_OUT:
                schema[keyword] = self._repair_within(keyword, value, depth + 1)
        for keyword in ("enum", *_HOLD_LIST):
            if schema.get(keyword) == []:
                del schema[keyword]

        _repair_type(schema)
        self._repair_reference(schema)
        self._repair_items(schema)
        self._repair_pattern(schema)
        if "properties" in schema:
            _declare_required(schema)
        return schema

    def _repair_within(self, keyword: str, value: Any, depth: int) -> Any:
        if keyword == "additionalProperties" and isinstance(value, bool):
            return value
        if keyword in _HOLD_ONE:
            return self.repair(value, depth)
        if keyword in _HOLD_LIST:
            return [self.repair(inner, depth) for inner in value if inner is not False]
        if keyword in _HOLD_MAPPING:
            return {name: self.repair(inner, depth) for name, inner in value.items() if inner is not False}
        if keyword == "required":
            return list(dict.fromkeys(name for name in value if isinstance(name, str)))
        return value

    def _repair_reference(self, schema: Schema) -> None:
        """Point a reference into the root's `$defs`. One that leads nowhere is left out."""
        if "$ref" not in schema:
            return
        reference = str(schema["$ref"])
        if reference not in self._names_by_reference:
            target = _resolve(self._root, reference)
            if target is None:
                del schema["$ref"]
                return
            name = re.sub(r"[^\w.-]+", "_", reference.rpartition("/")[2], flags=re.ASCII) or "_"
            while name in self._names_by_reference.values():
                name += "_"
            self._names_by_reference[reference] = name
            self._unrepaired[name] = target
        schema["$ref"] = DEFINITION_PREFIX + self._names_by_reference[reference]

    def _repair_items(self, schema: Schema) -> None:
        if "array" not in types_of(schema):
            return
        if "prefixItems" not in schema:
            schema.setdefault("items", {})
        elif self._repairs.items_beside_tuples:
            schema.setdefault("items", _any_of(schema["prefixItems"]))

    def _repair_pattern(self, schema: Schema) -> None:
        if "pattern" not in schema:
            return
        pattern = schema["pattern"]
        is_simple = pattern.startswith("^") and pattern.endswith("$") and not _BEYOND_GRAMMAR.search(pattern)
        if _FOREIGN_PATTERN.search(pattern) or (self._repairs.only_simple_patterns and not is_simple):
            add_to_description(schema, {"pattern": schema.pop("pattern")})


def _in_current_draft(original: Schema) -> Schema:
    """Return a copy of a schema in which the forms of older drafts are written as today's."""
    schema = dict(original)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
    if schema.get("items") is False and isinstance(schema.get("prefixItems"), list):
        del schema["items"]
        schema["maxItems"] = len(schema["prefixItems"])

    for flag, bound in _BOUND_OF_FLAG.items():
        if schema.get(flag) is True and bound in schema:
            schema[flag] = schema.pop(bound)
        elif isinstance(schema.get(flag), bool):
            del schema[flag]

    properties = schema.get("properties")
    if isinstance(properties, dict) and not isinstance(schema.get("required"), list):
        marked = [name for name, inner in properties.items() if _is_marked_required(inner)]
        if marked:
            schema["required"] = marked
    return schema


def _is_marked_required(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("required") is True


def _repair_type(schema: Schema) -> None:
    """Give a schema's types their proper names. If it has none, give it the one that it implies."""
    given = schema.get("type")
    names = [str(name).lower() for name in (given if isinstance(given, list) else [given])]
    types = list(dict.fromkeys(_TYPE_ALIASES.get(name, name) for name in names))
    if types and set(types) <= _TYPES:
        schema["type"] = types if isinstance(given, list) else types[0]
    elif "properties" in schema:
        schema["type"] = "object"
    elif "items" in schema or "prefixItems" in schema:
        schema["type"] = "array"
    elif "enum" in schema and all(isinstance(value, str) for value in schema["enum"]):
        schema["type"] = "string"
    else:
        schema.pop("type", None)


def _declare_required(schema: Schema) -> None:
    """Add each required name to the properties, since Gemini rejects one that is not among them."""
    for name in schema.get("required", ()):
        schema["properties"].setdefault(name, {})


def _resolve(root: Schema, reference: str) -> Any:
    """Return what a reference within the document points to, or None."""
    start, *steps = unquote(reference).split("/")
    target: Any = root if start == "#" else None
    for step in steps:
        if isinstance(target, list):
            target = {str(index): inner for index, inner in enumerate(target)}
        if not isinstance(target, dict):
            return None
        target = target.get(step.replace("~1", "/").replace("~0", "~"))
    return target


def _any_of(options: list[Schema]) -> Schema:
    distinct = list({json.dumps(option, sort_keys=True): option for option in options}.values())
    return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


# Vendors take only a plain object at the root: no reference, union, `enum` or `not`.


class _Flattener:
    """Merges the parts of one schema, and the definitions that they refer to."""

    def __init__(self, definitions: dict[str, Schema]) -> None:
        self._definitions = definitions
        self._merged: set[str] = set()
        self._repeats = 0

    def flatten(self, schema: Schema, open_names: tuple[str, ...]) -> Schema:
        """Return an object with the properties of all a schema's parts.

        `open_names` has the name of each definition that led to the schema, and "" for each other step.
        """
        plain = {**schema, "type": "object", "properties": dict(schema.get("properties", {}))}
        for part in plain.pop("allOf", ()):
            _add_part(plain, self.flatten(part, (*open_names, "")))
        name = plain.pop("$ref", "").removeprefix(DEFINITION_PREFIX)
        if name and self._take_definition(name, open_names):
            _add_part(plain, self.flatten(self._definitions[name], (*open_names, name)))

        for keyword in _UNIONS:
            options = [option for option in plain.pop(keyword, ()) if types_of(option) != ["null"]]
            if options:
                _add_options(plain, [self.flatten(option, (*open_names, "")) for option in options])
        rules: Schema = {rule: plain.pop(rule) for rule in ("not", "enum", "const") if rule in plain}
        add_to_description(plain, rules)
        return plain

    def _take_definition(self, name: str, open_names: tuple[str, ...]) -> bool:
        """Count a use of a definition, and return whether it may be merged."""
        if name in open_names or len(open_names) >= _MAX_DEPTH:
            return False
        if name not in self._merged:
            self._merged.add(name)
            return True
        self._repeats += 1
        return self._repeats <= _MAX_REPEATED_MERGES


def _add_part(plain: Schema, part: Schema) -> None:
    """Add an object that the arguments must also fit."""
    for name, inner in part["properties"].items():
        plain["properties"][name] = inner | plain["properties"].get(name, {})
    _require(plain, part.get("required", []))
    if part.get("description", "") not in plain.get("description", ""):
        plain["description"] = f"{plain.get('description', '')} {part['description']}".strip()


def _add_options(plain: Schema, options: list[Schema]) -> None:
    """Add objects of which the arguments must fit one. The description says what each one needs."""
    forms_by_name: dict[str, list[Schema]] = {}
    for option in options:
        for name, inner in option["properties"].items():
            forms_by_name.setdefault(name, []).append(inner)
    for name, forms in forms_by_name.items():
        plain["properties"][name] = _any_of(forms) | plain["properties"].get(name, {})

    required_by_each = [option.get("required", []) for option in options]
    _require(plain, [name for name in required_by_each[0] if all(name in each for each in required_by_each)])
    if len(options) > 1:
        add_to_description(plain, {"oneOf": [_outline(option) for option in options]})


def _require(plain: Schema, names: list[str]) -> None:
    if names:
        plain["required"] = list(dict.fromkeys([*plain.get("required", ()), *names]))


def _outline(option: Schema) -> Schema:
    """Return what tells an option from the others: its names, its fixed values and what it requires."""
    outline: Schema = {"required": option.get("required", [])}
    if "description" in option:
        outline["description"] = option["description"][:_MAX_OUTLINED_CHARACTERS]
    for name, inner in option["properties"].items():
        fixed = {keyword: inner[keyword] for keyword in ("const", "enum") if keyword in inner}
        outline.setdefault("properties", {})[name] = fixed
    return outline
