"""`JsonReader`: reading what a model or a person has written as a type, and giving its schema."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache, partial
from typing import Annotated, Any, TypeVar

from pydantic import PlainValidator, PydanticUserError
from pydantic_core import SchemaValidator, to_json

from coterie._foundation.careful_reading import (
    Node,
    can_name_enums,
    corrected,
    has_exact_numbers,
    needs_corrections,
    numbers_of,
)
from coterie._foundation.enum_names import is_shown_by_name, with_enum_names
from coterie._foundation.jsonvalue import type_adapter
from coterie._foundation.recorded import schema_nodes
from coterie._foundation.twin_marks import mark_instances
from coterie._foundation.twins import TaggedJsonSchema, add_tags, choose_tags, name_of_choice, with_tag_check

T = TypeVar("T")


class JsonReader:
    """Reads JSON as a type, and gives the schema of that JSON.

    Args:
        annotation: The type.
        tags_twins: Whether the classes of a union whose JSON can look alike need their tags.
        is_careful: Whether to make the corrections of `careful_reading`.

    Attributes:
        annotation: A type as which `from_jsonable` reads what this reader does.
        differs_from_pydantic: Whether the type needs any tag or correction.
    """

    def __init__(self, annotation: Any, *, tags_twins: bool = True, is_careful: bool = True) -> None:
        self._adapter = type_adapter(annotation)
        schema: Any = self._adapter.core_schema
        self._tags = choose_tags(schema) if tags_twins else {}
        has_corrections = is_careful and needs_corrections(schema)
        self._names_enums = has_corrections and can_name_enums(schema)
        self._keeps_digits = has_corrections and has_exact_numbers(schema)
        self.differs_from_pydantic = bool(self._tags) or has_corrections
        self.annotation = annotation
        self._validator: Any = self._adapter
        if not self.differs_from_pydantic:
            return

        self._tagged_schema = _rewrite(schema, partial(with_tag_check, self._tags))
        checked = _rewrite(self._tagged_schema, corrected) if has_corrections else self._tagged_schema
        with _without_prebuilt_validators(checked):
            self._validator = SchemaValidator(checked)
        self.annotation = Annotated[Any, PlainValidator(self._read_by_name_or_alias)]

    @property
    def has_tags(self) -> bool:
        return bool(self._tags)

    def json_schema(self) -> dict[str, Any]:
        if not self.differs_from_pydantic:
            return self._adapter.json_schema()
        generator = _JsonSchemaWithNames() if self._names_enums else TaggedJsonSchema()
        return generator.generate(self._tagged_schema)

    def read(self, text: str) -> Any:
        """Return the value in some JSON. Raises pydantic's `ValidationError`."""
        with numbers_of(text) if self._keeps_digits else nullcontext():
            return self.mark(self._validator.validate_json(text))

    def mark(self, value: T) -> T:
        """Have each twin in a value shown with its tag from now on, and return the value."""
        if self._tags:
            mark_instances(value, self._tag_properties())
        return value

    def as_written(self, value: Any, data: Any) -> Any:
        """Return `data`, which is the JSON of `value`, with the tags and enums' names of the schema."""
        if self._names_enums:
            data = with_enum_names(value, data)
        return add_tags(value, data, self._tag_properties())

    def _tag_properties(self) -> dict[Any, dict[str, str]]:
        return {cls: {tag.name: tag.value} for cls, tag in self._tags.items() if tag.value}

    def _read_by_name_or_alias(self, data: Any) -> Any:
        return self.mark(self._validator.validate_json(to_json(data), by_alias=True, by_name=True))


def reader_of_twins(annotation: Any) -> JsonReader | None:
    """Return the reader of a type that has twins in it, or None for any other annotation."""
    try:
        reader = _cached_reader(annotation)
    except (TypeError, PydanticUserError):  # It is unhashable, or has no JSON form.
        return None
    return reader if reader.has_tags else None


_cached_reader = lru_cache(maxsize=256)(JsonReader)


def _rewrite(schema: Any, change: Callable[[Node], Any]) -> Any:
    """Return a copy of a core schema in which each node is what `change` makes of it."""
    nodes = {id(node): node for node in schema_nodes(schema)}
    by_reference = {node["ref"]: node for node in nodes.values() if "ref" in node}

    def copy(part: Any, config: Node) -> Any:
        if type(part) in (list, tuple):
            return type(part)(copy(item, config) for item in part)
        if type(part) is not dict:
            return part
        if id(part) not in nodes:
            return {key: copy(inner, config) for key, inner in part.items()}
        config = part.get("config", config)
        copied = {key: copy(inner, config) for key, inner in part.items()}
        if part["type"] == "union":
            copied["choices"] = list(map(labelled, part["choices"], copied["choices"]))
        # A class's settings say what becomes of unknown keys, and the node of its fields must know.
        if "fields" in part and "extra_fields_behavior" in config:
            copied.setdefault("extra_behavior", config["extra_fields_behavior"])
        return change(copied)

    def labelled(choice: Any, copied: Any) -> Any:
        # Without a label, an error would name a choice by the validators that wrap it.
        if isinstance(choice, tuple) or choice["type"] == copied["type"] != "definition-ref":
            return copied
        return (copied, name_of_choice(choice, by_reference) or choice["type"])

    return copy(schema, {})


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


class _JsonSchemaWithNames(TaggedJsonSchema):
    """Lists an enum's names in place of values that are not text."""

    def enum_schema(self, schema: Any) -> dict[str, Any]:
        described = super().enum_schema(schema)
        if is_shown_by_name(schema["cls"]):
            described |= {"enum": [member.name for member in schema["members"]], "type": "string"}
        return described

    def encode_default(self, default: Any) -> Any:
        return with_enum_names(default, super().encode_default(default))
