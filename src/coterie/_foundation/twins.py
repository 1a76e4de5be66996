"""Tags for twins: the classes in a union whose JSON can look alike, such as `Approve | Reject`.

Pydantic reads such JSON as the first class that fits. So whoever writes it, a model or a person, is asked for
one more property, such as `"type": "Reject"`. That tag chooses the class, and is no part of the value.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import combinations, count
from typing import Annotated, Any, NamedTuple, TypeVar

from pydantic import PlainValidator, PydanticUserError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaValidator, core_schema, to_json

from coterie._foundation.jsonvalue import type_adapter
from coterie._foundation.recorded import schema_nodes
from coterie._foundation.twin_marks import mark_instances, with_tags

# A tag has the first of these names that no twin uses for a field.
_TAG_NAMES = ("type", "kind", "type_name", "chosen_type")
_METADATA_KEY = "coterie_tag"
# These nodes only wrap another, which is under "schema".
_WRAPPERS = ("function-before", "function-after", "function-wrap", "default", "nullable")
# Values of two of these kinds cannot be mistaken for each other.
_JSON_KINDS = {"str": "text", "int": "number", "float": "number", "bool": "boolean", "list": "list"}

T = TypeVar("T")
_Node = dict[str, Any]


class _Tag(NamedTuple):
    name: str
    value: str | None
    """None if the tag is a `Literal` field of the class's own, which must then not be left to its default."""
    telling_fields: frozenset[str] = frozenset()
    """The fields that none of its twins has. JSON with one of these needs no tag."""


class _Field(NamedTuple):
    is_required: bool
    schema: _Node


class JsonReader:
    """Reads JSON as a type, and gives the schema of that JSON. With `tags_twins`, twins need their tags."""

    def __init__(self, annotation: Any, *, tags_twins: bool = True) -> None:
        self._adapter = type_adapter(annotation)
        self._tags = _choose_tags(self._adapter.core_schema) if tags_twins else {}
        self._validator: Any = self._adapter
        self.annotation = annotation
        """A type as which `from_jsonable` reads what this reader does."""
        if self._tags:
            self._schema = _with_tag_checks(self._adapter.core_schema, self._tags)
            with _without_prebuilt_validators(self._schema):
                self._validator = SchemaValidator(self._schema)
            self.annotation = Annotated[Any, PlainValidator(self._read_by_name_or_alias)]

    @property
    def has_tags(self) -> bool:
        return bool(self._tags)

    def json_schema(self) -> dict[str, Any]:
        if not self._tags:
            return self._adapter.json_schema()
        return _TaggedJsonSchema().generate(self._schema)

    def read(self, text: str) -> Any:
        """Return the value in some JSON. Raises pydantic's `ValidationError`."""
        return self.mark(self._validator.validate_json(text))

    def mark(self, value: T) -> T:
        """Have each twin in a value shown with its tag from now on, and return the value."""
        if self._tags:
            mark_instances(value, self._tag_properties())
        return value

    def add_tags(self, value: Any, data: Any) -> Any:
        """Return `data`, which is the JSON of `value`, with the tag of each twin in it."""
        return _add_tags(value, data, self._tag_properties())

    def _tag_properties(self) -> dict[Any, dict[str, str]]:
        return {cls: {tag.name: tag.value} for cls, tag in self._tags.items() if tag.value}

    def _read_by_name_or_alias(self, data: Any) -> Any:
        return self.mark(self._validator.validate_json(to_json(data), by_alias=True, by_name=True))


def add_tags_from_schema(value: Any, data: Any, schema: Mapping[str, Any]) -> Any:
    """Do as `JsonReader.add_tags` does, where only the reader's JSON Schema is known."""
    tags: dict[Any, dict[str, str]] = {}
    for definition in schema.get("$defs", {}).values():
        for name in _TAG_NAMES:
            class_name = definition.get("properties", {}).get(name, {}).get("const")
            if isinstance(class_name, str):
                tags.setdefault(class_name, {name: class_name})
    return _add_tags(value, data, tags)


def reader_of_twins(annotation: Any) -> JsonReader | None:
    """Return the reader of a type that has twins in it, or None for any other annotation."""
    try:
        reader = _cached_reader(annotation)
    except (TypeError, PydanticUserError):  # It is unhashable, or has no JSON form.
        return None
    return reader if reader.has_tags else None


_cached_reader = lru_cache(maxsize=256)(JsonReader)


def _add_tags(value: Any, data: Any, tags: Mapping[Any, dict[str, str]]) -> Any:
    """`tags` is keyed by class, or by the name of a class."""

    def tag_of(instance: Any) -> dict[str, str]:
        return tags.get(type(instance)) or tags.get(type(instance).__name__, {})

    return with_tags(value, data, tag_of) if tags else data


# Finding the twins


def _choose_tags(schema: Any) -> dict[type, _Tag]:
    nodes = list(schema_nodes(schema))
    by_reference = {node["ref"]: node for node in nodes if "ref" in node}
    fields_of: dict[type, dict[str, _Field]] = {}
    twins_of: dict[type, list[type]] = {}
    tags: dict[type, _Tag] = {}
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
                tags[first] = tags[second] = _Tag(own_tag, None)
            else:
                twins_of.setdefault(first, []).append(second)
                twins_of.setdefault(second, []).append(first)

    taken = {name for cls in twins_of for name in fields_of[cls]}
    tag_name = next((name for name in _TAG_NAMES if name not in taken), "_type")
    for cls, twins in twins_of.items():
        telling_fields = frozenset(fields_of[cls]).difference(*[fields_of[twin] for twin in twins])
        tags[cls] = _Tag(tag_name, _unused_name(cls, tags), telling_fields)
    return tags


def _unused_name(cls: type, tags: dict[type, _Tag]) -> str:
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


def _with_tag_checks(schema: Any, tags: dict[type, _Tag]) -> Any:
    """Return a copy of a core schema in which each twin first checks its tag, and takes it off."""
    nodes = set(map(id, schema_nodes(schema)))

    def copy(part: Any) -> Any:
        if type(part) in (list, tuple):
            return type(part)(map(copy, part))
        if type(part) is not dict:
            return part
        copied = {key: copy(inner) for key, inner in part.items()}
        if id(part) not in nodes or part["type"] not in ("model", "dataclass") or part["cls"] not in tags:
            return copied
        tag = tags[part["cls"]]
        reference = copied.pop("ref", None)
        return core_schema.no_info_before_validator_function(
            partial(_take_tag, tag),
            core_schema.json_schema(copied),
            ref=reference,
            metadata={_METADATA_KEY: tag},
        )

    labelled = copy(schema)
    by_reference = {node["ref"]: node for node in schema_nodes(schema) if "ref" in node}
    unions = [node for node in schema_nodes(schema) if node["type"] == "union"]
    copies = [node for node in schema_nodes(labelled) if node["type"] == "union"]
    for union, copied_union in zip(unions, copies, strict=True):
        # Without a label, an error would name a choice by the validators that wrap it.
        for index, choice in enumerate(union["choices"]):
            classes = [] if isinstance(choice, tuple) else list(_class_nodes(choice, by_reference))
            if len(classes) == 1:
                copied_union["choices"][index] = (copied_union["choices"][index], classes[0]["cls"].__name__)
    return labelled


def _take_tag(tag: _Tag, data: Any) -> bytes:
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


@contextmanager
def _without_prebuilt_validators(schema: Any) -> Iterator[None]:
    """Make pydantic follow a schema into its classes. It uses a complete class's own validator instead."""
    classes = {node["cls"] for node in schema_nodes(schema) if node["type"] in ("model", "dataclass")}
    complete = [cls for cls in classes if vars(cls).get("__pydantic_complete__")]
    for cls in complete:
        cls.__pydantic_complete__ = False
    try:
        yield
    finally:
        for cls in complete:
            cls.__pydantic_complete__ = True


class _TaggedJsonSchema(GenerateJsonSchema):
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
