"""Reading an agent's answer out of a model's reply."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar

from pydantic import PlainValidator, ValidationError, WithJsonSchema
from typing_extensions import TypeForm

from coterie._foundation.jsonvalue import describe_validation_error, encode_json, strip_titles, type_adapter

_THINKING = re.compile(r"\s*<(think|thinking)>.*?(?:</\1>|\Z)", re.DOTALL)
_FENCE = re.compile(r"```\w*\s(.*?)```", re.DOTALL)
_OPENING = re.compile(r"[{\[]")
_MAX_OPENINGS = 200  # bounds the search in a reply that is nothing but brackets


def _check_type(output: Any) -> Any:
    if isinstance(output, str | dict | list):
        raise ValueError(f"should be a type, such as a pydantic model or list[str], not {output!r:.60}.")
    return output


T = TypeVar("T")
if TYPE_CHECKING:
    OutputField: TypeAlias = TypeForm[T] | None
else:  # pydantic does not know TypeForm
    OutputField = Annotated[
        type[T] | None, PlainValidator(_check_type), WithJsonSchema({"x-coterie": "output"})
    ]


def strip_reasoning(text: str) -> str:
    """A reply without the reasoning that some models put before it."""
    if "<think>" not in text:  # some chat templates write the opening tag themselves
        text = text.rpartition("</think>\n")[2]
    while thinking := _THINKING.match(text):
        text = text[thinking.end() :]
    text, trimmed = text.rstrip(), text.strip()
    indent = text[: len(text) - len(trimmed)].rpartition("\n")[2]
    return indent + trimmed if "\n" in trimmed and indent != " " else trimmed  # code keeps its shape


class TypedOutput:
    """A Python type, as the schema that a model is given and the reader of its reply."""

    def __init__(self, annotation: Any) -> None:
        self._adapter = type_adapter(annotation)
        schema = strip_titles(self._adapter.json_schema())
        definitions = schema.pop("$defs", None)
        # Providers take only an object at the root, so any other type goes in one.
        self._wrapped = "properties" not in schema
        if self._wrapped:
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
        self.schema: dict[str, Any] = schema | ({"$defs": definitions} if definitions else {})
        self.varies = _has_factory(self._adapter.core_schema)
        """Whether reading one reply twice may give two values, as with a field that defaults to a new id."""
        self.described = encode_json(self.schema).decode()

    def write(self, value: Any) -> str:
        """The reply that would give `value`. Raises ValueError if it is not of the type."""
        text = encode_json({"value": value} if self._wrapped else value, by_alias=True).decode()
        try:
            self.read(text)
        except ValueError:
            if not isinstance(value, str):
                raise
            return self.write(self._adapter.dump_python(self.read(value)[0], mode="json", by_alias=True))
        return text

    def read(self, text: str) -> tuple[Any, bool]:
        """The value in a reply, and whether it had to be dug out. Raises ValueError with the reason."""
        try:
            data = json.loads(text)
        except (ValueError, RecursionError):
            pass
        else:
            return self._validate(data), False
        found, reason = [], "it is not JSON"
        for data in self._candidates(text.rpartition("</think>")[2].strip()):
            try:
                if (value := self._validate(data)) not in found:
                    found.append(value)
            except ValueError as error:
                reason = str(error)
        if len(found) == 1:
            return found[0], True
        raise ValueError("it holds several different answers" if found else reason)

    def _validate(self, data: Any) -> Any:
        if self._wrapped and isinstance(data, dict) and data.keys() == {"value"}:
            data = data["value"]
        try:
            return self._adapter.validate_json(json.dumps(data))
        except ValidationError as error:
            raise ValueError(describe_validation_error(error).rstrip(".")) from None

    def _candidates(self, text: str) -> Iterator[Any]:
        text = "\n".join(_FENCE.findall(text)).strip() or text
        with suppress(ValueError, RecursionError):
            yield json.loads(text)
            return
        if self._wrapped and not _OPENING.search(text):
            yield text
        position = 0
        for _ in range(_MAX_OPENINGS):
            if not (opening := _OPENING.search(text, position)):
                return
            try:
                data, position = json.JSONDecoder().raw_decode(text, opening.start())
            except json.JSONDecodeError as error:
                # What lies inside broken JSON is a fragment of an answer, not an answer.
                position = _past_broken(text, opening.start(), error.pos)
            except (ValueError, RecursionError):
                return
            else:
                if isinstance(data, dict):  # in prose, [1] is more likely a citation than an answer
                    yield data


def _has_factory(schema: Any) -> bool:
    if isinstance(schema, dict):
        own = schema.get("type") == "default" and schema.get("default_factory", list) not in (list, dict, set)
        return own or any(map(_has_factory, schema.values()))
    return isinstance(schema, list | tuple) and any(map(_has_factory, schema))


def _past_broken(text: str, start: int, stopped: int) -> int:
    """Where the bracket at `start` closes, or failing that the end."""
    depth = 0
    for mark in re.finditer(r"[\[\]{}]", text[start:]):
        depth += 1 if mark[0] in "[{" else -1
        if depth == 0:
            return max(start + mark.end(), stopped)
    return len(text)
