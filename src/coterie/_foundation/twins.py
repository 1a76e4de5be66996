"""Tags for twins: the classes in a union whose JSON can look alike, such as `Approve | Reject`.

Pydantic reads such JSON as the first class that fits. So whoever writes it, a model or a person, is asked for
one more property, such as `"type": "Reject"`. That tag chooses the class, and is no part of the value.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import combinations, count
from typing import Any, NamedTuple

from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema, to_json

from coterie._foundation.recorded import schema_nodes
from coterie._foundation.twin_marks import with_tags

# A tag has the first of these names that no twin uses for a field.
_TAG_NAMES = ("type", "kind", "type_name", "chosen_type")
_METADATA_KEY = "coterie_tag"
# These nodes only wrap another, which is under "schema".
_WRAPPERS = ("function-before", "function-after", "function-wrap", "default", "nullable")
# Values of two of these kinds cannot be mistaken for each other.
_JSON_KINDS = {"str": "text", "int": "number", "float": "number", "bool": "boolean", "list": "list"}

_Node = dict[str, Any]


class Tag(NamedTuple):
    name: str
    value: str | None
    """None if the tag is a `Literal` field of the class's own, which must then not be left to its default."""
    telling_fields: frozenset[str] = frozenset()
    """The fields that none of its twins has. JSON with one of these needs no tag."""


class _Field(NamedTuple):
    is_required: bool
    schema: _Node


def add_tags_from_schema(value: Any, data: Any, schema: Mapping[str, Any]) -> Any:
    """Do as `add_tags` does, where only the reader's JSON Schema is known."""
    tags: dict[Any, dict[str, str]] = {}
    for definition in schema.get("$defs", {}).values():
        for name in _TAG_NAMES:
            class_name = definition.get("properties", {}).get(name, {}).get("const")
            if isinstance(class_name, str):
                tags.setdefault(class_name, {name: class_name})
    return add_tags(value, data, tags)


def add_tags(value: Any, data: Any, tags: Mapping[Any, dict[str, str]]) -> Any:
    """Return `data`, the JSON of `value`, with each twin's tag. `tags` is keyed by class, or by its name."""

    def tag_of(instance: Any) -> dict[str, str]:
        return tags.get(type(instance)) or tags.get(type(instance).__name__, {})

    return with_tags(value, data, tag_of) if tags else data


# Finding the twins


def choose_tags(schema: Any) -> dict[type, Tag]:
    nodes = list(schema_nodes(schema))
    by_reference = {node["ref"]: node for node in nodes if "ref" in node}
    fields_of: dict[type, dict[str, _Field]] = {}
    twins_of: dict[type, list[type]] = {}
    tags: dict[type, Tag] = {}
    for union in nodes:
        if union["type"] != "union":
            continue
        choices = {node["cls"]: _fields_of(node) for node in _class_nodes(union, by_reference)}
        fields_of |= choices
        for first, second in combinations(choices, 2):
            if not _can_look_alike(choices[first], choices[second]):
                continue
            own_tag = _own_tag(choices[first], choices[second])
            if own_tag:
                tags[first] = tags[second] = Tag(own_tag, None)
            else:
                twins_of.setdefault(first, []).append(second)
                twins_of.setdefault(second, []).append(first)

    taken = {name for cls in twins_of for name in fields_of[cls]}
    tag_name = next((name for name in _TAG_NAMES if name not in taken), "_type")
    for cls, twins in twins_of.items():
        telling_fields = frozenset(fields_of[cls]).difference(*[fields_of[twin] for twin in twins])
        tags[cls] = Tag(tag_name, _unused_name(cls, tags), telling_fields)
    return tags


def _unused_name(cls: type, tags: dict[type, Tag]) -> str:
    used = {tag.value for tag in tags.values()}
    if cls.__name__ not in used:
        return cls.__name__
    return next(name for number in count(2) if (name := f"{cls.__name__}{number}") not in used)


def _class_nodes(node: _Node, by_reference: dict[str, _Node]) -> Iterator[_Node]:
    """Yield the models and dataclasses that a node is, or is a union of."""
    if node["type"] == "definition-ref" and node["schema_ref"] in by_reference:
        others = {name: other for name, other in by_reference.items() if name != node["schema_ref"]}
        yield from _class_nodes(by_reference[node["schema_ref"]], others)
    elif node["type"] in _WRAPPERS:
        yield from _class_nodes(node["schema"], by_reference)
    elif node["type"] == "union":
        for choice in node["choices"]:
            yield from _class_nodes(choice[0] if isinstance(choice, tuple) else choice, by_reference)
    elif node["type"] in ("model", "dataclass") and not node.get("root_model"):
        yield node


def _fields_of(class_node: _Node) -> dict[str, _Field]:
    """Return a class's fields, by the names that they have in JSON."""
    declared = _unwrapped(class_node["schema"]).get("fields", {})
    if isinstance(declared, list):
        declared = {field["name"]: field for field in declared if field.get("init", True)}
    found = {}
    for name, field in declared.items():
        alias = field.get("validation_alias")
        is_required = field["schema"]["type"] != "default"
        found[alias if isinstance(alias, str) else name] = _Field(is_required, _unwrapped(field["schema"]))
    return found


def _unwrapped(node: _Node) -> _Node:
    while node["type"] in _WRAPPERS:
        node = node["schema"]
    return node


def _can_look_alike(first: dict[str, _Field], second: dict[str, _Field]) -> bool:
    """Return whether some JSON has all the fields that each of two classes requires, and fits both."""
    for name, field in [*first.items(), *second.items()]:
        if not field.is_required:
            continue
        if name not in first or name not in second:
            return False
        kinds = {_JSON_KINDS.get(first[name].schema["type"]), _JSON_KINDS.get(second[name].schema["type"])}
        if (len(kinds) == 2 and None not in kinds) or _are_different_literals(first[name], second[name]):
            return False
    return True


def _own_tag(first: dict[str, _Field], second: dict[str, _Field]) -> str | None:
    for name in first:
        if name in second and _are_different_literals(first[name], second[name]):
            return name
    return None


def _are_different_literals(first: _Field, second: _Field) -> bool:
    if first.schema["type"] != "literal" or second.schema["type"] != "literal":
        return False
    return not any(choice in second.schema["expected"] for choice in first.schema["expected"])


# Asking for the tags


def with_tag_check(tags: dict[type, Tag], node: _Node) -> Any:
    """Return a node of a core schema. If it is a twin, it first checks its tag, and takes it off."""
    if node["type"] not in ("model", "dataclass") or node["cls"] not in tags:
        return node
    tag = tags[node["cls"]]
    inner: Any = {key: part for key, part in node.items() if key != "ref"}
    return core_schema.no_info_before_validator_function(
        partial(_take_tag, tag),
        core_schema.json_schema(inner),
        ref=node.get("ref"),
        metadata={_METADATA_KEY: tag},
    )


def name_of_choice(choice: _Node, by_reference: dict[str, _Node]) -> str | None:
    """Return the name of the class that a choice of a union is, if it is one class."""
    classes = list(_class_nodes(choice, by_reference))
    return classes[0]["cls"].__name__ if len(classes) == 1 else None


def _take_tag(tag: Tag, data: Any) -> bytes:
    """Return an object without its tag. It goes on as JSON text, which a strict class reads more freely."""
    if isinstance(data, dict):
        if tag.value is None:
            if tag.name not in data:
                raise ValueError(f'"{tag.name}" is required')
        elif data.get(tag.name) == tag.value:
            data = {name: value for name, value in data.items() if name != tag.name}
        elif tag.name in data or tag.telling_fields.isdisjoint(data):
            raise ValueError(f'to choose this, "{tag.name}" must be "{tag.value}"')
    return to_json(data)


class TaggedJsonSchema(GenerateJsonSchema):
    def function_before_schema(self, schema: Any) -> dict[str, Any]:
        tag = schema.get("metadata", {}).get(_METADATA_KEY)
        if tag is None:
            return super().function_before_schema(schema)
        described = dict(self.generate_inner(schema["schema"]["schema"]))
        if tag.value:
            tag_schema = {"type": "string", "const": tag.value}
            described["properties"] = {tag.name: tag_schema, **described.get("properties", {})}
        described["required"] = [
            tag.name,
            *[name for name in described.get("required", ()) if name != tag.name],
        ]
        return described
