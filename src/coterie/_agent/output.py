"""Reading an agent's answer out of a model's reply."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeAlias, TypeVar

from pydantic import PlainValidator, ValidationError, WithJsonSchema
from typing_extensions import TypeForm

from coterie._foundation.jsonvalue import describe_validation_error, encode_json, strip_titles, type_adapter
from coterie._foundation.twins import JsonReader

T = TypeVar("T")

_REASONING = re.compile(r"\s*<(think|thinking)>.*?(?:</\1>|\Z)", re.DOTALL)
_CODE_FENCE = re.compile(r"```\w*\s(.*?)```", re.DOTALL)
_OPENING_BRACKET = re.compile(r"[{\[]")
_ANY_BRACKET = re.compile(r"[\[\]{}]")
# This bounds the search for JSON in a reply that is nothing but brackets.
_MAX_OPENINGS = 200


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


def strip_reasoning(text: str) -> str:
    """Return a reply without the reasoning that some models put before it, and without space around it."""
    if "<think>" not in text:  # Some chat templates write the opening tag themselves.
        text = text.rpartition("</think>\n")[2]
    while reasoning := _REASONING.match(text):
        text = text[reasoning.end() :]
    stripped = text.strip()
    if "\n" not in stripped:
        return stripped
    # Several lines may be code, whose first line must keep its indentation. A single space is none.
    leading_space = text[: len(text) - len(text.lstrip())]
    indentation = leading_space.rpartition("\n")[2]
    return stripped if indentation == " " else indentation + stripped


class Parsed(NamedTuple):
    value: Any
    was_embedded: bool  # The reply had other text around the JSON.


class TypedOutput:
    """A Python type, as the schema that a model is given and as the reader of its reply.

    With `tags_twins`, the classes of a union whose JSON can look alike get a tag for the model to choose.
    """

    def __init__(self, annotation: Any, *, tags_twins: bool = True) -> None:
        self._annotation = annotation
        self._adapter = type_adapter(annotation)
        self._reader = JsonReader(annotation, tags_twins=tags_twins)
        self.has_tags = self._reader.has_tags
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
        try:
            data = json.loads(text)
        except (ValueError, RecursionError):
            return Parsed(self._find_in_prose(text), was_embedded=True)
        return Parsed(self._validate(data), was_embedded=False)

    def write(self, value: Any) -> str:
        """Return the reply that would give a value, for an example. Raises ValueError if it does not fit."""
        data = value
        if self.has_tags:
            data = self._reader.add_tags(value, json.loads(encode_json(value, by_alias=True)))
        text = encode_json({"value": data} if self._is_wrapped else data, by_alias=True).decode()
        try:
            self.read(text)
        except ValueError:
            if self.has_tags and not self._is_tagged_reply(value):  # The example names no class.
                return TypedOutput(self._annotation, tags_twins=False).write(value)
            if not isinstance(value, str):
                raise
            # The example was written as the text of a reply.
            meant = self.read(value).value
            data = self._adapter.dump_python(meant, mode="json", by_alias=True)
            return self.write(self._reader.add_tags(meant, data))
        return text

    def _is_tagged_reply(self, example: Any) -> bool:
        with suppress(ValueError):
            return isinstance(example, str) and bool(self.read(example))
        return False

    def _validate(self, data: Any) -> Any:
        if self._is_wrapped and isinstance(data, dict) and data.keys() == {"value"}:
            data = data["value"]
        try:
            return self._reader.read(json.dumps(data))
        except ValidationError as error:
            raise ValueError(describe_validation_error(error).rstrip(".")) from None

    def _find_in_prose(self, text: str) -> Any:
        values = []
        problem = "it is not JSON"
        for candidate in self._candidates(text.rpartition("</think>")[2].strip()):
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
            raise ValueError(problem)
        return values[0]

    def _candidates(self, text: str) -> Iterator[Any]:
        """Yield the pieces of a reply that may be its answer."""
        fenced = "\n".join(_CODE_FENCE.findall(text)).strip()
        text = fenced or text
        with suppress(ValueError, RecursionError):
            yield json.loads(text)
            return
        if self._is_wrapped and not _OPENING_BRACKET.search(text):
            yield text  # It may be a bare word, such as one of a Literal's.
        yield from _objects_in(text)


def _objects_in(text: str) -> Iterator[dict[str, Any]]:
    """Yield the JSON objects in some prose. A list is left out, since [1] is more likely a citation."""
    position = 0
    for _ in range(_MAX_OPENINGS):
        opening = _OPENING_BRACKET.search(text, position)
        if not opening:
            return
        try:
            data, position = json.JSONDecoder().raw_decode(text, opening.start())
        except json.JSONDecodeError as error:
            # What lies inside broken JSON is a fragment of an answer, and not an answer.
            position = max(_end_of_brackets(text, opening.start()), error.pos)
        except (ValueError, RecursionError):
            return
        else:
            if isinstance(data, dict):
                yield data


def _end_of_brackets(text: str, start: int) -> int:
    """Return the position after the bracket that closes the one at `start`, or else the end of the text."""
    depth = 0
    for bracket in _ANY_BRACKET.finditer(text, start):
        depth += 1 if bracket[0] in "[{" else -1
        if depth == 0:
            return bracket.end()
    return len(text)


def _has_default_factory(schema: Any) -> bool:
    """Return whether a pydantic core schema has a default that is made anew and is not empty."""
    if isinstance(schema, dict):
        if schema.get("type") == "default" and schema.get("default_factory", list) not in (list, dict, set):
            return True
        return any(_has_default_factory(inner) for inner in schema.values())
    if isinstance(schema, list | tuple):
        return any(_has_default_factory(inner) for inner in schema)
    return False
