"""An agent's `output` in a team file: a part of JSON Schema, with short forms, as a Python type."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated, Any, Literal, NotRequired, get_origin

from pydantic import Field
from typing_extensions import TypedDict

from coterie._foundation.names import did_you_mean
from coterie._teamfile.nodes import Node, fold

TYPES: dict[str, Any] = {
    "string": str,
    "integer": int,
    "number": float,
    "boolean": bool,
    "array": list,
    "object": dict,
    "str": str,
    "int": int,
    "float": float,
    "bool": bool,
    "list": list,
    "dict": dict,
    "null": None,
}
_BOUNDS = {
    "minimum": "ge",
    "maximum": "le",
    "exclusiveMinimum": "gt",
    "exclusiveMaximum": "lt",
    "minLength": "min_length",
    "maxLength": "max_length",
    "minItems": "min_length",
    "maxItems": "max_length",
}
KEYWORDS = (
    *("type", "properties", "required", "items", "enum", "description", "pattern", *_BOUNDS),
    *("title", "additionalProperties", "$schema"),  # accepted so that a schema can be pasted, and not used
)


def output_type(node: Node) -> Any:
    if isinstance(node.content, list):
        if len(node.content) == 1 and not (only := node.content[0]).quoted and str(only.content) in TYPES:
            raise node.mistake(f"this is a choice of one word. For a list, write {{items: {only.content}}}.")
        return _choice(node)
    if isinstance(node.content, str):
        return _named(node)
    if not {*map(fold, node.content)} & {*map(fold, KEYWORDS)}:
        raise node.mistake(
            "list the fields of an output under `properties`, as in {properties: {ship: boolean}}."
        )
    fields = node.fields("An output", KEYWORDS)
    limits: dict[str, Any] = {
        name: fields[name].text(name) for name in ("description", "pattern") if name in fields
    }
    for keyword in filter(fields.__contains__, _BOUNDS):
        limits[_BOUNDS[keyword]] = bound = replace(fields[keyword], quoted=False).value()
        if type(bound) not in (int, float):
            raise fields[keyword].mistake(f"{keyword} should be a number.")
    kinds = [_named(each) for each in fields["type"].items()] if "type" in fields else []
    if len([kind for kind in kinds if kind]) > 1:
        raise fields["type"].mistake("type may be one type, or one type and null.")
    shape = _shape(node, fields, next(filter(None, kinds), None))
    kind = get_origin(shape) or shape
    for keyword in filter(fields.__contains__, (*_BOUNDS, "pattern")):
        suits = (list,) if "Items" in keyword else (str,) if "imum" not in keyword else (int, float)
        if kind not in suits:
            raise fields[keyword].mistake(f"{keyword} does not apply to this type.")
    shape = Annotated[shape, Field(**limits)] if limits else shape
    return shape | None if None in kinds else shape


def _shape(node: Node, fields: dict[str, Node], kind: Any) -> Any:
    if "enum" in fields:
        return _choice(fields["enum"], kind)
    for keyword, suits in (("items", list), ("properties", dict)):
        if keyword in fields and kind not in (None, suits):
            raise fields[keyword].mistake(f"{keyword} does not apply to this type.")
    if "items" in fields:
        return list[output_type(fields["items"])]  # type: ignore[misc]
    if "properties" not in fields:
        if kind is None:
            raise node.mistake("an output needs `type`, `properties`, `items` or `enum`.")
        return kind
    properties = {
        name: output_type(each) for name, each in fields["properties"].mapping("properties").items()
    }
    required = set(properties)
    if "required" in fields:
        required = {each.text("required") for each in fields["required"].items()}
        for name in sorted(required - properties.keys()):
            raise fields["required"].mistake(f"{name!r} is not a property. {did_you_mean(name, properties)}")
    annotations = {name: each if name in required else NotRequired[each] for name, each in properties.items()}
    return TypedDict("Output", annotations)  # type: ignore[operator]


def _named(node: Node) -> Any:
    name = node.text("A type").strip().lower()
    if name not in TYPES:
        raise node.mistake(f"{name!r:.60} is not a type. {did_you_mean(name, list(TYPES)[:6])}")
    return TYPES[name]


def _choice(node: Node, kind: Any = None) -> Any:
    options = tuple(
        each.text("A choice") if kind is str and each.value() is not None else each.value()
        for each in node.items()
    )
    for each in node.items():
        if not each.quoted and str(each.content).startswith(("\u201c", "\u2018", "\u201e")):
            raise each.mistake("these quotes are curly. Use straight ones, or none.")
    if not options or any(isinstance(each, list | dict) for each in options):
        raise node.mistake(
            "a list of choices holds words or numbers. For a list of answers, write {items: string}."
        )
    return Literal[options]
