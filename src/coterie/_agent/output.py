"""`TypedOutput`: reading an agent's answer as a type."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeAlias, TypeVar

from pydantic import PlainValidator, ValidationError, WithJsonSchema
from typing_extensions import TypeForm

from coterie._agent import format_1_replies
from coterie._agent.json_in_prose import Json, as_json, fenced_texts, find_json
from coterie._foundation.jsonvalue import describe_validation_error, encode_json, strip_titles, type_adapter
from coterie._store.defaults import CURRENT_DEFAULTS, Defaults

T = TypeVar("T")

_NOT_JSON = "it is not JSON"
_BYTE_ORDER_MARK = "\ufeff"


def _check_is_type(output: Any) -> Any:
    if isinstance(output, str | dict | list):
        raise ValueError(f"should be a type, such as a pydantic model or list[str], not {output!r:.60}.")
    return output


# The annotation of a member's `output` field. Pydantic does not know TypeForm, so it gets another.
if TYPE_CHECKING:
    OutputField: TypeAlias = TypeForm[T] | None
else:
    OutputField = Annotated[
        type[T] | None, PlainValidator(_check_is_type), WithJsonSchema({"x-coterie": "output"})
    ]


class Parsed(NamedTuple):
    value: Any
    was_embedded: bool  # The reply had other text around the JSON.


class TypedOutput:
    """A Python type, as the schema that a model is given and as the reader of its reply."""

    def __init__(self, annotation: Any, defaults: Defaults = CURRENT_DEFAULTS) -> None:
        self._annotation = annotation
        self._defaults = defaults
        self._adapter = type_adapter(annotation)
        self._reader = defaults.json_reader(annotation)
        schema = strip_titles(self._reader.json_schema())
        definitions = schema.pop("$defs", None)
        # Providers take only an object at the root, so any other type is wrapped in one.
        self._is_wrapped = "properties" not in schema
        if self._is_wrapped:
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
        if definitions:
            schema["$defs"] = definitions
        self.schema: dict[str, Any] = schema
        self.described = encode_json(schema).decode()
        """The schema as text, for a prompt."""
        self.has_default_factory = _has_default_factory(self._adapter.core_schema)
        """Whether reading one reply twice may give two values, as when a field defaults to a new id."""

    def read(self, text: str) -> Parsed:
        """Return the value in a reply. Raises ValueError with a reason that the model can act on."""
        if self._defaults.takes_replies_as_written:
            return self._read_as_format_1(text)
        whole = as_json(text.removeprefix(_BYTE_ORDER_MARK))
        if whole:
            return Parsed(self._read_whole(whole, text), was_embedded=False)

        found = find_json(text)
        # What has a fence to itself is the answer, whatever the prose mentions, unless it is other data.
        candidates = found.fenced
        if not any(self._fits(fenced) or self._names_a_field(fenced.text) for fenced in found.fenced):
            candidates = [*found.fenced, *found.ending_a_line]
            # Where text is an answer, so is a sentence about some JSON.
            if not (self._is_wrapped and self._fits(_from_data(text))):
                candidates += found.within_a_sentence
        try:
            return Parsed(self._only_value(candidates), was_embedded=True)
        except _NoValue as unfit:
            if not self._is_wrapped or self._names_a_field(text):
                raise
            try:
                return self._read_bare_text(text)
            except _NoValue as error:
                raise (unfit if candidates else error) from None

    def is_all_of(self, text: str) -> bool:
        """Return whether a reply is a JSON object whose every key is one of this type's fields."""
        with suppress(ValueError):
            whole = as_json(text)
            if whole and isinstance(whole.data, dict):
                return bool(whole.data.keys() <= self.schema["properties"].keys())
        return False

    def write(self, value: Any) -> str:
        """Return the reply that would give a value, for an example. Raises ValueError if it does not fit."""
        data = value
        if self._reader.differs_from_pydantic:
            data = self._reader.as_written(value, json.loads(encode_json(value, by_alias=True)))
        text = encode_json({"value": data} if self._is_wrapped else data, by_alias=True).decode()
        try:
            self.read(text)
        except ValueError:
            if self._reader.has_tags and not self._is_tagged_reply(value):  # The example names no class.
                untagged = self._defaults._replace(leaves_twins_untagged=True)
                return TypedOutput(self._annotation, untagged).write(value)
            if not isinstance(value, str):
                raise
            # The example was written as the text of a reply.
            meant = self.read(value).value
            data = self._adapter.dump_python(meant, mode="json", by_alias=True)
            return self.write(self._reader.as_written(meant, data))
        return text

    def _is_tagged_reply(self, example: Any) -> bool:
        with suppress(ValueError):
            return isinstance(example, str) and bool(self.read(example))
        return False

    def _read_whole(self, whole: Json, text: str) -> Any:
        """Read a reply that is JSON alone."""
        try:
            return self._validate(whole)
        except ValueError:
            if isinstance(whole.data, dict | list):
                raise
            # The JSON was written inside a string, or what looks like JSON is a word, such as 42 or true.
            inner = as_json(whole.data) if isinstance(whole.data, str) else None
            with suppress(ValueError):
                return self._validate(inner or _from_data(text.strip()))
            raise

    def _read_bare_text(self, text: str) -> Parsed:
        """Read a reply with no object in it, such as text for `str | Invoice` or a word of a Literal."""
        with suppress(ValueError):
            return Parsed(self._validate(_from_data(text)), was_embedded=False)
        words = [as_json(code) or _from_data(code) for code in fenced_texts(text) or [text.strip()]]
        return Parsed(self._only_value(words), was_embedded=True)

    def _read_as_format_1(self, text: str) -> Parsed:
        try:
            data = json.loads(text)
        except (ValueError, RecursionError):
            candidates = format_1_replies.candidates_in(text, may_be_a_word=self._is_wrapped)
            return Parsed(self._only_value(map(_from_data, candidates)), was_embedded=True)
        return Parsed(self._validate(_from_data(data)), was_embedded=False)

    def _fits(self, candidate: Json) -> bool:
        try:
            self._validate(candidate)
        except ValueError:
            return False
        return True

    def _names_a_field(self, text: str) -> bool:
        """Return whether a reply has tried to write an object of this type."""
        objects = [self.schema, *self.schema.get("$defs", {}).values()]
        names = "|".join(re.escape(name) for schema in objects for name in schema.get("properties", ()))
        return bool(re.search(rf"""[{{,]\s*["']({names})["']\s*:""", text))

    def _only_value(self, candidates: Iterable[Json]) -> Any:
        """Return the one value that the valid candidates give."""
        values = []
        problem = _NOT_JSON
        for candidate in candidates:
            try:
                value = self._validate(candidate)
            except ValueError as error:
                problem = str(error)
                continue
            if value not in values:
                values.append(value)
        if len(values) > 1:
            raise ValueError("it holds several different answers")
        if not values:
            raise _NoValue(problem)
        return values[0]

    def _validate(self, found: Json) -> Any:
        text = found.text
        if isinstance(found.data, dict):
            if self._is_wrapped and found.data.keys() == {"value"}:
                text = text.partition(":")[2].rpartition("}")[0]
            elif self._is_own_schema(found.data):
                raise ValueError("it repeats the schema, and should be an object that fits it")
        try:
            return self._reader.read(text)
        except ValidationError as error:
            raise ValueError(describe_validation_error(error).rstrip(".")) from None

    def _is_own_schema(self, data: dict[str, Any]) -> bool:
        if self._defaults.takes_replies_as_written:
            return False
        return bool(data.get("properties") == self.schema["properties"] != {})


class _NoValue(ValueError):
    """None of the JSON in a reply fits the type."""


def _from_data(data: Any) -> Json:
    return Json(data, json.dumps(data))


def _has_default_factory(schema: Any) -> bool:
    """Return whether a pydantic core schema has a default that is made anew and is not empty."""
    if isinstance(schema, dict):
        if schema.get("type") == "default" and schema.get("default_factory", list) not in (list, dict, set):
            return True
        return any(_has_default_factory(inner) for inner in schema.values())
    if isinstance(schema, list | tuple):
        return any(_has_default_factory(inner) for inner in schema)
    return False
