"""Turning an agent's `output` in a team file into a Python type.

An output is written in a subset of JSON Schema, or in one of two short forms: the name of a type, such as
`integer`, or a list of choices, such as `[yes, no]`.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, get_origin

from pydantic import Field
from typing_extensions import TypedDict

from coterie._documents.attachment import Attachment
from coterie._documents.citation import Citation
from coterie._foundation.names import did_you_mean
from coterie._teamfile.nodes import YamlNode, matching_names

_JSON_TYPES: dict[str, type] = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
}
# Python's names for these types are accepted too.
_TYPES: dict[str, type | None] = {
    **_JSON_TYPES,
    **{python_type.__name__: python_type for python_type in _JSON_TYPES.values()},
    "null": None,
    "citation": Citation,
    "attachment": Attachment,
}


class _Bound(NamedTuple):
    """A numeric keyword of JSON Schema: its name in pydantic's `Field`, and the types that it applies to."""

    argument: str
    types: tuple[type, ...]


_BOUNDS = {
    "minimum": _Bound("ge", (int, float)),
    "maximum": _Bound("le", (int, float)),
    "exclusiveMinimum": _Bound("gt", (int, float)),
    "exclusiveMaximum": _Bound("lt", (int, float)),
    "minLength": _Bound("min_length", (str,)),
    "maxLength": _Bound("max_length", (str,)),
    "minItems": _Bound("min_length", (list,)),
    "maxItems": _Bound("max_length", (list,)),
}
# These keywords are accepted so that a schema can be pasted in, and are not used.
_IGNORED_KEYWORDS = ("title", "additionalProperties", "$schema")
_KEYWORDS = (
    "type",
    "properties",
    "required",
    "items",
    "enum",
    "description",
    "pattern",
    *_BOUNDS,
    *_IGNORED_KEYWORDS,
)
_OPENING_CURLY_QUOTES = ("\u201c", "\u2018", "\u201e")

# The keywords that one schema has, each with its value.
_Schema = dict[str, YamlNode]


def output_type(node: YamlNode) -> Any:
    """Return the type that a node describes, or raise `ConfigError` with the line of a mistake."""
    if isinstance(node.content, str):
        return _named_type(node)
    if isinstance(node.content, list):
        _check_is_not_a_list_type(node)
        return _choice_type(node)
    if not any(matching_names(key, _KEYWORDS) for key in node.content):
        raise node.error(
            "list the fields of an output under `properties`, as in {properties: {ship: boolean}}."
        )
    return _schema_type(node)


# The short forms


def _named_type(node: YamlNode) -> type | None:
    name = node.as_text("A type").strip().lower()
    if name not in _TYPES:
        raise node.error(f"{name!r:.60} is not a type. {did_you_mean(name, [*_JSON_TYPES, 'citation'])}")
    return _TYPES[name]


def _check_is_not_a_list_type(node: YamlNode) -> None:
    """Refuse `[string]`, whose author surely wanted a list of strings and not the word "string"."""
    choices = node.as_list()
    if len(choices) != 1 or choices[0].quoted:
        return
    word = choices[0].content
    if isinstance(word, str) and word in _TYPES:
        raise node.error(f"this is a choice of one word. For a list, write {{items: {word}}}.")


def _choice_type(node: YamlNode, declared_type: type | None = None) -> Any:
    """Return a `Literal` of a node's items. Choices that are declared as strings stay as they were typed."""
    choices = []
    for item in node.as_list():
        choice = item.as_data()
        if declared_type is str and choice is not None:
            choice = item.as_text("A choice")
        choices.append(choice)

    for item in node.as_list():
        if not item.quoted and str(item.content).startswith(_OPENING_CURLY_QUOTES):
            raise item.error("these quotes are curly. Use straight ones, or none.")
    if not choices or any(isinstance(choice, list | dict) for choice in choices):
        raise node.error(
            "a list of choices holds words or numbers. For a list of answers, write {items: string}."
        )
    return Literal[tuple(choices)]


# JSON Schema


def _schema_type(node: YamlNode) -> Any:
    schema = node.as_fields("An output", _KEYWORDS)
    field_arguments = _field_arguments(schema)
    declared_type, is_nullable = _declared_type(schema)

    python_type = _unconstrained_type(node, schema, declared_type)
    _check_constraints_apply(schema, python_type)
    if field_arguments:
        python_type = Annotated[python_type, Field(**field_arguments)]
    if is_nullable:
        return python_type | None
    return python_type


def _field_arguments(schema: _Schema) -> dict[str, Any]:
    """Return a schema's description and constraints, as arguments for pydantic's `Field`."""
    arguments: dict[str, Any] = {}
    for keyword in ("description", "pattern"):
        if keyword in schema:
            arguments[keyword] = schema[keyword].as_text(keyword)
    for keyword, bound in _BOUNDS.items():
        if keyword in schema:
            # A number counts as one even in quotes.
            number = replace(schema[keyword], quoted=False).as_data()
            if type(number) not in (int, float):
                raise schema[keyword].error(f"{keyword} should be a number.")
            arguments[bound.argument] = number
    return arguments


def _declared_type(schema: _Schema) -> tuple[type | None, bool]:
    """Return the type that the keyword `type` names, if any, and whether it also allows null."""
    if "type" not in schema:
        return None, False
    named = [_named_type(item) for item in schema["type"].as_list()]
    not_null = [python_type for python_type in named if python_type is not None]
    if len(not_null) > 1:
        raise schema["type"].error("type may be one type, or one type and null.")
    declared_type = not_null[0] if not_null else None
    return declared_type, None in named


def _unconstrained_type(node: YamlNode, schema: _Schema, declared_type: type | None) -> Any:
    """Return the type that `enum`, `items`, `properties` or `type` describes, whichever comes first."""
    if "enum" in schema:
        return _choice_type(schema["enum"], declared_type)
    if declared_type is not None:
        _check_applies(schema, "items", declared_type, (list,))
        _check_applies(schema, "properties", declared_type, (dict,))
    if "items" in schema:
        return list[output_type(schema["items"])]  # type: ignore[misc]
    if "properties" in schema:
        return _object_type(schema)
    if declared_type is None:
        raise node.error("an output needs `type`, `properties`, `items` or `enum`.")
    return declared_type


def _object_type(schema: _Schema) -> Any:
    """Return a `TypedDict` of a schema's properties. Without `required`, all of them are required."""
    property_nodes = schema["properties"].as_mapping("properties")
    properties = {name: output_type(node) for name, node in property_nodes.items()}
    if "required" in schema:
        required = {item.as_text("required") for item in schema["required"].as_list()}
        unknown = required - properties.keys()
        if unknown:
            name = min(unknown)
            raise schema["required"].error(f"{name!r} is not a property. {did_you_mean(name, properties)}")
        for name in properties.keys() - required:
            properties[name] = NotRequired[properties[name]]
    return TypedDict("Output", properties)  # type: ignore[operator]


def _check_constraints_apply(schema: _Schema, python_type: Any) -> None:
    bare_type = get_origin(python_type) or python_type
    for keyword, bound in _BOUNDS.items():
        _check_applies(schema, keyword, bare_type, bound.types)
    _check_applies(schema, "pattern", bare_type, (str,))


def _check_applies(schema: _Schema, keyword: str, actual: Any, suitable: tuple[type, ...]) -> None:
    if keyword in schema and actual not in suitable:
        raise schema[keyword].error(f"{keyword} does not apply to this type.")
