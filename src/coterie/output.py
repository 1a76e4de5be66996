"""Reading an agent's answer out of a model's reply."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from .jsonvalue import adapter, encode, problems

_THINKING = re.compile(r"\s*<(think|thinking)>.*?(?:</\1>|\Z)", re.DOTALL)
_FENCE = re.compile(r"```\w*\s(.*?)```", re.DOTALL)
_OPENING = re.compile(r"[{\[]")
_MOST_OPENINGS = 200  # bounds the search in a reply that is nothing but brackets


def visible(text: str) -> str:
    """A reply without the reasoning that some models put before it."""
    thinking = _THINKING.match(text)
    return (text[thinking.end() :] if thinking else text).strip()


def tidy(schema: Any) -> Any:
    """A JSON Schema without the titles that pydantic adds, which cost tokens and say nothing."""
    if isinstance(schema, list):
        return [tidy(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    cleaned = {}
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs", "patternProperties"):
            cleaned[keyword] = {name: tidy(inner) for name, inner in value.items()}
        elif keyword in ("default", "const", "enum", "examples"):
            cleaned[keyword] = value
        elif keyword != "title":
            cleaned[keyword] = tidy(value)
    return cleaned


class TypedOutput:
    """A Python type, as the schema that a model is given and the reader of its reply."""

    def __init__(self, annotation: Any) -> None:
        self._adapter = adapter(annotation)
        schema = tidy(self._adapter.json_schema())
        definitions = schema.pop("$defs", None)
        # Providers take only an object at the root, so any other type goes in one.
        self._wrapped = "properties" not in schema
        if self._wrapped:
            schema = {"type": "object", "properties": {"value": schema}, "required": ["value"]}
        self.schema: dict[str, Any] = schema | ({"$defs": definitions} if definitions else {})
        self.described = encode(self.schema).decode()

    def write(self, value: Any) -> str:
        """The reply that would give `value`. Raises ValueError if it is not of the type."""
        text = encode({"value": value} if self._wrapped else value).decode()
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
            raise ValueError(problems(error)) from None

    def _candidates(self, text: str) -> Iterator[Any]:
        text = "\n".join(_FENCE.findall(text)).strip() or text
        if self._wrapped and not _OPENING.search(text):
            with suppress(ValueError):
                yield json.loads(text)
                return
            yield text
        position = 0
        for _ in range(_MOST_OPENINGS):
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
                yield data


def _past_broken(text: str, start: int, stopped: int) -> int:
    """Where the bracket at `start` closes, or failing that the end."""
    depth = 0
    for mark in re.finditer(r"[\[\]{}]", text[start:]):
        depth += 1 if mark[0] in "[{" else -1
        if depth == 0:
            return max(start + mark.end(), stopped)
    return len(text)
