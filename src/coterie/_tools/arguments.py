"""Putting a model's arguments into the form that a tool's JSON Schema asks for, where only one reading fits.

A value of a type that the schema allows is never read as another. One that has no single reading is left as
it is, for the tool's own check to refuse.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from coterie._foundation.names import fold_name
from coterie._tools.loose_json import WrittenNumber, read_loose_json, write_json

Schema = dict[str, Any]
# The keys and indexes that lead to a value within the arguments.
Place = tuple[str | int, ...]

# Models put the arguments under one of these keys, when they copy a whole call or a schema.
_WRAPPER_KEYS = ("arguments", "parameters", "properties", "args", "kwargs", "params", "input")
# Text with any other character, such as a comma or a space, may be meant as several items.
_SINGLE_ITEM = re.compile(r"[./:@-]*\w[\w./:@-]*")
# In place of a list, these may mean no items, every item or the default, as well as an item.
_STAND_INS = re.compile(
    r"none|null|nil|nan|n[/.]?a\.?|undefined|unknown|unspecified|empty|nothing|no|false|tbd|default|all|any|"
    r"everything|not[_-](applicable|available|provided|specified|set)",
    re.IGNORECASE,
)
_MAX_REFERENCES = 10  # References can lead in a circle.

_JSON_TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    WrittenNumber: "number",
    str: "string",
    list: "array",
    dict: "object",
}


def fit_arguments(text: str, schema: Schema, tool_name: str, *, only: list[Place] | None = None) -> str:
    """Return what a model wrote as a tool's arguments, as JSON. Raise ValueError if it cannot be read.

    If `only` is given, no value is changed but those at these places and on the way to them.
    """
    arguments = _decoded(read_loose_json(text))
    fitter = _Fitter(schema, only)
    return write_json(fitter.fit(fitter.as_arguments(arguments, tool_name), schema, ()))


class _Fitter:
    """Fits values to the parts of one tool's schema. A server's schema may be malformed in any way."""

    def __init__(self, root: Schema, only: list[Place] | None) -> None:
        self._document = root
        self._only = only
        self._root = self._with_parts_merged(root)
        self._parameters = _properties_of(self._root)

    # The arguments as a whole

    def as_arguments(self, value: Any, tool_name: str) -> Any:
        """Return the object of arguments that a model's value stands for, or else the value itself."""
        if value in (None, "", {"": ""}, {"": {}}):
            return {}
        if isinstance(value, dict):
            return self._nested(self._unwrapped(value, tool_name))
        holds_one_object = isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict)
        if holds_one_object and _has_only_keys_of(value[0], self._root):
            return value[0]
        is_broken_json = isinstance(value, str) and value.lstrip().startswith(("{", "[", "```"))
        if len(self._parameters) == 1 and _required_by(self._root) and not is_broken_json:
            [(name, parameter)] = self._parameters.items()
            if self._options_for(value, self._options(parameter)):
                return {name: value}
        return {} if value == [] else value

    def _unwrapped(self, given: dict[str, Any], tool_name: str) -> dict[str, Any]:
        """Return the arguments within an object such as `{"name": "search", "arguments": {...}}`."""
        keys = [key for key in given if (key, given[key]) not in (("name", tool_name), ("type", "object"))]
        if len(keys) != 1 or keys[0] not in _WRAPPER_KEYS:
            return given
        if keys[0] in self._parameters or _invites_other_keys(self._root):
            return given
        inner = _decoded(given[keys[0]])
        if isinstance(inner, dict) and inner.keys() <= self._parameters.keys():
            return inner
        return given

    def _nested(self, given: dict[str, Any]) -> dict[str, Any]:
        """Put the fields of a tool's only parameter under its name, if they were given without it."""
        if len(self._parameters) != 1 or _invites_other_keys(self._root):
            return given
        [(name, parameter)] = self._parameters.items()
        if name not in given and any(_has_only_keys_of(given, option) for option in self._options(parameter)):
            return {name: given}
        return given

    # Single values

    def fit(self, value: Any, schema: Any, place: Place) -> Any:
        """Return a value, and all that it holds, in the form that a schema asks for."""
        if not self._may_change(place):
            return value
        options = self._options(schema) if place else [self._root]
        if not self._options_for(value, options):
            value = None if value == "" and self._is_blank_null(schema) else self._converted(value, options)
        fitting = self._options_for(value, options)
        if len(fitting) != 1:
            return value
        [option] = fitting
        if isinstance(value, dict):
            return self._fit_object(value, option, place)
        if isinstance(value, list):
            return [
                self.fit(item, _schema_of_item(option, index), (*place, index))
                for index, item in enumerate(value)
            ]
        if isinstance(value, str):
            return _only_match(value, _choices_of(option))
        return value

    def _may_change(self, place: Place) -> bool:
        if self._only is None or not place:
            return True
        return any(_leads_to(place, allowed) for allowed in self._only)

    def _is_blank_null(self, schema: Any) -> bool:
        """Return whether "" can only mean null. It could also mean another default, or an empty list."""
        types = {name for option in self._options(schema) for name in _types_of(option)}
        is_null_by_default = "default" in schema and schema["default"] is None
        return is_null_by_default and "null" in types and types.isdisjoint({"array", "object"})

    def _fit_object(self, given: dict[str, Any], schema: Schema, place: Place) -> dict[str, Any]:
        properties = _properties_of(schema)
        fitted: dict[str, Any] = {}
        for key, item in given.items():
            name = key if _invites_other_keys(schema) else _only_property(key, properties)
            if name in given or name in fitted:
                name = key
            item_schema = properties.get(name, schema.get("additionalProperties"))
            is_optional = name in properties and name not in _required_by(schema)
            is_stray_null = item is None and not self._options_for(None, self._options(item_schema))
            if is_stray_null and is_optional and self._may_change((*place, key)):
                continue  # A null that the type does not allow stands for "not given".
            fitted[name] = self.fit(item, item_schema, (*place, name))
        return fitted

    def _converted(self, value: Any, options: list[Schema]) -> Any:
        """Return the one reading of a value whose own type is not allowed, or else the value itself."""
        if isinstance(value, str):
            decoded = _decoded(value)
            if self._options_for(decoded, options):
                return decoded
        not_null = [option for option in options if _types_of(option) != {"null"}]
        if len(not_null) != 1:
            return value
        [option] = not_null
        if type(value) is int and "string" in _types_of(option) and "format" not in option:
            return str(value)
        if "array" in _types_of(option) and self._is_one_item(value, option.get("items")):
            return [value]
        return value

    def _is_one_item(self, value: Any, item_schema: Any) -> bool:
        options = self._options(item_schema)
        if isinstance(value, dict):
            return any(_has_only_keys_of(value, option) for option in options)
        if isinstance(value, str):
            is_a_choice = any(value in _choices_of(option) for option in options)
            if not is_a_choice and (_STAND_INS.fullmatch(value) or not _SINGLE_ITEM.fullmatch(value)):
                return False
        if value is None or value is False:
            return False
        return bool(self._options_for(value, options))

    # Reading the schema

    def _options(self, schema: Any, references: int = 0) -> list[Schema]:
        """Return the schemas among which a union lets a value choose. An empty one allows anything."""
        if not isinstance(schema, dict) or references > _MAX_REFERENCES:
            return [{}]
        if "$ref" in schema:
            return self._options(self._referred_to(schema["$ref"]), references + 1)
        parts = schema.get("anyOf") or schema.get("oneOf")
        if len(_list_at(schema, "allOf")) == 1:
            parts = schema["allOf"]
        if "type" in schema or not isinstance(parts, list):
            return [self._with_parts_merged(schema)]
        return [option for part in parts for option in self._options(part, references)]

    def _with_parts_merged(self, schema: Any, followed: tuple[Any, ...] = ()) -> Schema:
        """Return a schema with the properties of its `$ref`, `allOf`, `anyOf` and `oneOf` as its own.

        A property that several alternatives have may take the form that any of them allows.
        """
        if not isinstance(schema, dict):
            return {}
        parts = [self._with_parts_merged(part, followed) for part in _list_at(schema, "allOf")]
        if "$ref" in schema and schema["$ref"] not in followed:
            target = self._referred_to(schema["$ref"])
            parts.append(self._with_parts_merged(target, (*followed, schema["$ref"])))
        choices = [*_list_at(schema, "anyOf"), *_list_at(schema, "oneOf")]
        alternatives = [self._with_parts_merged(choice, followed) for choice in choices]
        described = [part for part in (*parts, *alternatives) if _properties_of(part)]
        if not described:
            return schema

        properties = _properties_of_any(alternatives)
        for part in (*parts, schema):
            for name, definition in _properties_of(part).items():
                if name not in properties or _says_its_type(definition):
                    properties[name] = definition
        required = [name for part in (schema, *parts, *alternatives) for name in _required_by(part)]
        merged = schema | {"properties": properties, "required": required}
        if any(map(_invites_other_keys, described)):
            merged.setdefault("additionalProperties", True)
        return merged

    def _referred_to(self, reference: Any) -> Any:
        start, *path = str(reference).split("/")
        target: Any = self._document if start == "#" else None
        for key in path:
            target = target.get(key) if isinstance(target, dict) else None
        return target

    def _options_for(self, value: Any, options: list[Schema]) -> list[Schema]:
        """Return the options that allow the type of a value."""
        return [option for option in options if _JSON_TYPES[type(value)] in _types_of(option)]


def _leads_to(place: Place, target: Place) -> bool:
    """Return whether a place is on the way to one in pydantic's error, which also names a union's choices."""
    steps = iter(target[1:])
    return place[:1] == target[:1] and all(step in steps for step in place[1:])


def _properties_of_any(alternatives: list[Schema]) -> Schema:
    definitions: dict[str, list[Any]] = {}
    for alternative in alternatives:
        for name, definition in _properties_of(alternative).items():
            if definition not in definitions.setdefault(name, []):
                definitions[name].append(definition)
    return {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in definitions.items()}


def _says_its_type(schema: Any) -> bool:
    keywords = ("type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf")
    return isinstance(schema, dict) and not schema.keys().isdisjoint(keywords)


def _decoded(value: Any) -> Any:
    """Return what a text holds as JSON, however often it was encoded. Return anything else as it is."""
    with suppress(ValueError):
        while isinstance(value, str):
            value = read_loose_json(value)
    return value


def _types_of(schema: Schema) -> set[str]:
    """Return the JSON types that a schema allows."""
    if isinstance(schema.get("type"), str):
        types = {schema["type"]}
    else:
        types = set(map(str, _list_at(schema, "type")))
    types = types or {_JSON_TYPES.get(type(choice), "") for choice in _choices_of(schema)}
    if "number" in types:
        types.add("integer")
    if types and schema.get("nullable"):
        types.add("null")
    return types or set(_JSON_TYPES.values())


def _choices_of(schema: Schema) -> list[Any]:
    return [schema["const"]] if "const" in schema else _list_at(schema, "enum")


def _properties_of(schema: Schema) -> Schema:
    properties = schema.get("properties")
    return properties if isinstance(properties, dict) else {}


def _required_by(schema: Schema) -> list[Any]:
    return _list_at(schema, "required")


def _list_at(schema: Schema, keyword: str) -> list[Any]:
    value = schema.get(keyword)
    return value if isinstance(value, list) else []


def _schema_of_item(schema: Schema, index: int) -> Any:
    first_items = _list_at(schema, "prefixItems")
    return first_items[index] if index < len(first_items) else schema.get("items")


def _invites_other_keys(schema: Schema) -> bool:
    """Return whether a key that is not among an object's properties may well be meant as it stands."""
    if "properties" not in schema or "patternProperties" in schema:
        return True
    return schema.get("additionalProperties", False) is not False


def _has_only_keys_of(given: dict[str, Any], schema: Schema) -> bool:
    return bool(given) and given.keys() <= _properties_of(schema).keys()


def _only_match(text: str, choices: Iterable[Any]) -> str:
    """Return the choice that a text is if case is ignored and no other looks alike, or else the text."""
    alike = [choice for choice in choices if isinstance(choice, str) and fold_name(choice) == fold_name(text)]
    return alike[0] if len(alike) == 1 and alike[0].lower() == text.lower() else text


def _only_property(key: str, properties: Schema) -> str:
    """Return the one property that a key spells in another style, such as `userId`, or else the key."""
    if key in properties:
        return key
    matches = [name for name in properties if _letters_of(name) == _letters_of(key)]
    return matches[0] if len(matches) == 1 else key


def _letters_of(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()
