"""Reading what a person answered, against the question as it was recorded."""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import encode_json, to_jsonable
from coterie._types.events import Question

_YES, _NO = ("yes", "y", "true", "approve"), ("no", "n", "false", "refuse")
_VERDICT = re.compile(r"\s*(\w+)\s*[:,.!]?\s*(.*?)\s*", re.DOTALL)
_TYPES = {"string": str, "boolean": bool, "array": list, "object": dict, "null": type(None), "integer": int}
_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}


def expected_answer(question: Question) -> str:
    """What kind of answer is wanted, in a few words."""
    if question.kind == "approval":
        return "yes, no, or 'no: REASON'"
    if question.kind == "repeat":
        return "yes to run it again, 'no: REASON' to fail it, or 'done: RESULT' if it did its work"
    schema = question.schema
    if "enum" in schema:
        return f"one of {', '.join(map(str, schema['enum']))}"
    simple = {"string": "text", "boolean": "yes or no", "integer": "a whole number", "number": "a number"}
    if schema.keys() == {"type"} and str(schema["type"]) in simple:
        return simple[schema["type"]]
    return f"JSON that matches {encode_json(schema).decode()}"


def read_answer(question: Question, given: Any) -> Any:
    """The answer as JSON. Text may stand for any type, as it must on a command line. Raises `ConfigError`."""
    with suppress(ValueError):
        data = to_jsonable(given)
        if question.kind != "question":
            return _verdict(data, may_be_done=question.kind == "repeat")
        for reading in _readings(data, question.schema):
            if _fits(reading, question.schema, question.schema):
                return reading
    raise ConfigError(
        f"{given!r:.80} does not answer {question.id}, which takes {expected_answer(question)}."
    )


def find_question(name: str | None, waiting: Iterable[Question]) -> Question:
    """The question that an id or a prefix of one means. Without either there must be just one."""
    questions = list(waiting)
    found = [each for each in questions if name is None or (name and each.id.startswith(name))]
    if len(found) == 1:
        return found[0]
    if not questions:
        raise ConfigError("No question is waiting.")
    listed = "".join(f"\n  {each.id}  {each.text:.200}" for each in (found or questions)[:20])
    problem = f"{len(found)} questions are waiting" if found else f"No question {name!r:.40} is waiting"
    raise ConfigError(f"{problem}. Say which one you are answering:{listed}")


def _verdict(given: Any, may_be_done: bool) -> dict[str, Any]:
    if isinstance(given, bool):
        return {"approved": given}
    found = _VERDICT.fullmatch(given) if isinstance(given, str) else None
    word, rest = (found[1].lower(), found[2]) if found else ("", "")
    if word in _YES and not rest:  # "yes, but only 5" approves something other than what was asked
        return {"approved": True}
    if word in _NO:
        return {"approved": False, "feedback": rest}
    if word == "done" and may_be_done:
        return {"approved": False, "result": rest}
    raise ValueError(given)


def _readings(given: Any, schema: dict[str, Any]) -> Iterable[Any]:
    yield given
    if isinstance(given, str):
        word = given.strip().lower()
        yield from (each for each in schema.get("enum", ()) if str(each).lower() == word)
        if word in _YES + _NO:
            yield word in _YES
        with suppress(ValueError, RecursionError):
            yield to_jsonable(json.loads(given))


def _fits(value: Any, schema: Any, root: dict[str, Any]) -> bool:
    """The shape of a value, checked without the team's code. Its real type has the last word later."""
    if not isinstance(schema, dict):
        return bool(schema)
    if "$ref" in schema:
        return _fits(value, root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2], True), root)
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return any(_fits(value, each, root) for each in options)
    kind = schema.get("type")
    if kind and type(value) not in ((int, float) if kind == "number" else (_TYPES.get(kind),)):
        return False
    if value not in schema.get("enum", [schema.get("const", value)]):
        return False
    if isinstance(value, dict):
        fields, others = schema.get("properties", {}), schema.get("additionalProperties", True)
        present = value.keys() >= set(schema.get("required", ()))
        return present and all(_fits(item, fields.get(name, others), root) for name, item in value.items())
    if isinstance(value, list):
        return all(_fits(item, schema.get("items", True), root) for item in value)
    return all(holds(value, schema[bound]) for bound, holds in _BOUNDS.items() if bound in schema)
