"""Storing a value that a person gave as JSON, so that reading it by its type gives what they meant."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from coterie._foundation.enum_names import with_enum_names
from coterie._foundation.json_reader import JsonReader
from coterie._foundation.jsonvalue import from_jsonable, to_jsonable
from coterie._foundation.recorded import PlainJson, Recorded, record_result


def answer_to_store(answer: Any, annotation: Any, given: Any = None) -> Any:
    """Return JSON that reads as the same value as `answer` does now, with its defaults where possible.

    `given` is what the caller passed, which may be an instance of the annotated class.

    Raises:
        ValueError: If the answer does not fit, or would be read as another value each time.
    """
    from coterie._foundation.exact import is_record, is_same_value  # Most runs ask nobody.

    value = from_jsonable(answer, annotation)
    if is_record(type(given)) and isinstance(given, type(value)) and not is_same_value(given, value):
        name = type(given).__name__
        raise ValueError(f"this {name} would be read back as another value, so give its fields as a dict")
    for candidate in _forms_of(value, answer):
        with suppress(ValueError):
            if is_same_value(from_jsonable(candidate, annotation), value):
                return candidate
    raise ValueError("its type reads it as another value each time, so give every field that has a default")


def _forms_of(value: Any, answer: Any) -> Iterator[Any]:
    # The type's defaults are stored with the answer, since they may be different next time.
    complete = to_jsonable(value)
    named = with_enum_names(value, complete)
    if named != complete and _overlay(named, answer) == named:  # The answer gives an enum by its name.
        yield named
    # A tag is in the answer alone, and must be kept for the answer to be recognised if it is given again.
    if not isinstance(answer, dict) or not isinstance(complete, dict) or answer.keys() <= complete.keys():
        yield complete
    yield _overlay(complete, answer)
    yield complete
    yield answer


def _overlay(complete: Any, answer: Any) -> Any:
    """Return an answer, with whatever it leaves out taken from `complete`."""
    if isinstance(complete, dict) and isinstance(answer, dict):
        return complete | {name: _overlay(complete.get(name), part) for name, part in answer.items()}
    if isinstance(complete, list) and isinstance(answer, list) and len(complete) == len(answer):
        return list(map(_overlay, complete, answer))
    return answer


def with_tags(annotation: Any) -> Any:
    """Return a type that reads JSON as this one does, but needs the tags of any twins."""
    return JsonReader(annotation).annotation


def record_given_result(result: Any, annotation: Any) -> Recorded:
    """Return what to store of the result that a person says a step had."""
    if annotation is not PlainJson:
        with suppress(ValueError):
            return record_result(from_jsonable(result, with_tags(annotation)), annotation)
    return Recorded(result)
