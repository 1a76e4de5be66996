"""Schemas that tools come with, each with arguments that fit it."""

TEXT = {"type": "string"}
BY_ID = {"properties": {"kind": {"const": "id"}, "id": {"type": "integer"}}, "required": ["kind", "id"]}
BY_NAME = {"properties": {"kind": {"const": "name"}, "name": TEXT}, "required": ["kind", "name"]}
NODE = {"type": "object", "properties": {"x": {"type": "array", "items": {"$ref": "#/definitions/Node"}}}}
BASE = {"$ref": "#/$defs/Base"}
DEFINES_BASE = {"$defs": {"Base": {"type": "object", "properties": {"owner": TEXT}, "required": ["owner"]}}}


def with_x(schema, **keywords):
    return {"type": "object", "properties": {"x": schema}, **keywords}


ODD_SCHEMAS = {
    "no_items": (with_x({"type": "array"}), {"x": [1, "a"]}),
    "no_items_within": (
        with_x({"anyOf": [{"type": "array", "items": {"type": "array"}}, TEXT]}),
        {"x": [[1]]},
    ),
    "no_items_or_null": (with_x({"type": ["array", "null"]}), {"x": [1]}),
    "several_types": (with_x({"type": ["array", "string"], "items": TEXT}), {"x": "a"}),
    "tuple": (with_x({"type": "array", "prefixItems": [TEXT, {"type": "integer"}]}), {"x": ["a", 1]}),
    "old_tuple": (with_x({"type": "array", "items": [TEXT, {"type": "integer"}]}), {"x": ["a", 1]}),
    "one_of": ({"oneOf": [BY_ID, BY_NAME]}, {"kind": "name", "name": "a"}),
    "any_of": (with_x(TEXT, anyOf=[{"required": ["x"]}, {"required": ["y"]}]), {"x": "a"}),
    "all_of": ({"allOf": [BY_ID, with_x(TEXT)]}, {"kind": "id", "id": 1, "x": "a"}),
    "all_of_within": (
        with_x({"allOf": [{"allOf": [BASE, BY_ID]}, with_x(TEXT)]}, **DEFINES_BASE),
        {"x": {"owner": "a", "kind": "id", "id": 1, "x": "a"}},
    ),
    "shared_base": (
        {"oneOf": [{"allOf": [BASE, BY_ID]}, {"allOf": [BASE, BY_NAME]}], **DEFINES_BASE},
        {"owner": "a", "kind": "name", "name": "a"},
    ),
    "not": (with_x(TEXT, **{"not": {"required": ["y"]}}), {"x": "a"}),
    "root_reference": ({"$ref": "#/definitions/Node", "definitions": {"Node": NODE}}, {"x": [{"x": []}]}),
    "reference_to_root": (with_x({"type": "array", "items": {"$ref": "#"}}), {"x": [{}]}),
    "reference_to_an_option": ({"anyOf": [BY_ID, with_x({"$ref": "#/anyOf/0/properties/id"})]}, {"x": 1}),
    "reference_to_nothing": (with_x({"$ref": "other.json#/Thing"}), {"x": 1}),
    "empty": ({}, {}),
    "nulls": ({"type": None, "properties": None, "required": None}, {}),
    "properties_as_a_list": ({"type": "object", "properties": []}, {}),
    "no_types": (
        {"properties": {"x": {"properties": {"y": {"items": {"enum": ["a"]}}}}}},
        {"x": {"y": ["a"]}},
    ),
    "pythons_types": ({"type": "dict", "properties": {"x": {"type": "int"}, "y": "STRING"}}, {"x": 1}),
    "unknown_type": (with_x({"type": "any"}), {"x": 1}),
    "true": (with_x(True), {"x": 1}),
    "old_draft": (
        with_x(
            {"type": "number", "minimum": 0, "exclusiveMinimum": True, "required": True}, **{"$schema": "4"}
        ),
        {"x": 1},
    ),
    "undeclared": (with_x(TEXT, required=["y"]), {"y": 1}),
    "numbers_as_enum": (with_x({"type": "integer", "enum": [1, 2]}), {"x": 1}),
    "patterns": (
        {"properties": {"x": TEXT | {"pattern": r"^\p{L}+$"}, "y": TEXT | {"pattern": r"\d"}}},
        {"x": "a"},
    ),
    "odd_names": (
        {"properties": {"$top": TEXT, "_top": TEXT, "a[b]": TEXT, "é" * 70: TEXT}, "required": ["$top"]},
        {"$top": "a", "_top": "b"},
    ),
}
