"""Reading what a person answered, against the question as it was recorded."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from types import MappingProxyType
from typing import Any, NamedTuple

from coterie._foundation.enum_names import with_enum_names
from coterie._foundation.errors import ConfigError
from coterie._foundation.given_values import answer_to_store, with_tags
from coterie._foundation.jsonvalue import encode_json, to_jsonable
from coterie._foundation.names import did_you_mean
from coterie._foundation.twins import add_tags_from_schema
from coterie._types.events import Question
from coterie._types.record import RunRecord

# This many characters of a random id stand for it. Fewer could match by chance, or be a name of their own.
MIN_PREFIX_LENGTH = 4

_YES = ("yes", "y", "true", "approve")
_NO = ("no", "n", "false", "refuse")
# A verdict is one word, and then perhaps a reason or a result, as in "no: too dear".
_VERDICT = re.compile(r"\s*(?P<word>\w+)\s*[:,.!]?\s*(?P<rest>.*?)\s*", re.DOTALL)
_SIMPLE_TYPES = {"string": "text", "boolean": "yes or no", "integer": "a whole number", "number": "a number"}
_MAX_LISTED_QUESTIONS = 20
# Only these keywords of a schema are checked here. Pydantic is more lenient about the others: it strips text
# before measuring it, drops a set's repeated items, and has its own dialect of regular expressions.
_SHAPE_KEYWORDS = (
    *("$ref", "anyOf", "type", "enum", "const"),
    *("properties", "required", "additionalProperties", "items"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
)


class Approved(NamedTuple):
    """The step may run, with any arguments that the approver has changed."""

    changes: Mapping[str, Any] = MappingProxyType({})


class Denied(NamedTuple):
    """The step may not run."""

    feedback: str = ""


class AlreadyDone(NamedTuple):
    """The step took effect before its result was lost, and a person has supplied the result."""

    result: Any


Verdict = Approved | Denied | AlreadyDone


def verdict_from_json(answer: dict[str, Any]) -> Verdict:
    """Return the verdict in the stored answer to an approval or a repeat."""
    if "result" in answer:
        return AlreadyDone(answer["result"])
    if answer["approved"]:
        return Approved(answer.get("arguments", {}))
    return Denied(answer.get("feedback", ""))


def expected_answer(question: Question) -> str:
    """Say in a few words what kind of answer a question takes."""
    if question.kind == "approval" and "arguments" in question.schema:
        return "yes, no, 'no: REASON', or changed arguments as JSON"
    if question.kind == "approval":
        return "yes, no, or 'no: REASON'"
    if question.kind == "repeat":
        usual = "yes to run it again, 'no: REASON' to fail it, or 'done: RESULT' if it did its work"
        return str(question.schema.get("description", usual))
    schema = question.schema
    if "enum" in schema:
        return f"one of {', '.join(map(str, schema['enum']))}"
    if schema.keys() == {"type"} and str(schema["type"]) in _SIMPLE_TYPES:
        return _SIMPLE_TYPES[schema["type"]]
    return f"JSON that matches {encode_json(schema).decode()}"


def find_question(name: str | None, waiting: Iterable[Question]) -> Question:
    """Return the question whose id is or begins with `name`. With no name, there must be only one.

    Raises:
        ConfigError: If no question matches, or several do.
    """
    questions = list(waiting)
    if not questions:
        raise bad_answer("No question is waiting.")
    matches = questions
    if name is not None:
        matches = [question for question in questions if stands_for(name, question.id)]
    if len(matches) == 1:
        return matches[0]
    problem = f"{len(matches)} questions are waiting" if matches else f"No question {name!r:.40} is waiting"
    listed = (matches or questions)[:_MAX_LISTED_QUESTIONS]
    lines = "".join(f"\n  {question.id}  {question.text:.200}" for question in listed)
    raise bad_answer(f"{problem}. Say which one you are answering:{lines}")


def refuse_if_withdrawn(record: RunRecord, name: str | None) -> None:
    """Raise `ConfigError`, with the reason, if an answer is meant for a question that has been withdrawn."""
    if any(name is None or stands_for(name, id) for id in record.open_questions):
        return
    for id, reason in reversed(record.withdrawn.items()):
        if name is None and record.status != "cancelled":
            return
        if name is None or stands_for(name, id):
            raise bad_answer(f"{id} was withdrawn, and takes no answer: {reason}")


def stands_for(name: str, id: str) -> bool:
    """Return whether a name is a question's id, or enough of its beginning."""
    return name == id or (len(name) >= MIN_PREFIX_LENGTH and id.startswith(name))


def read_answer(question: Question, given: Any) -> Any:
    """Return an answer in the JSON form in which it is stored. This needs none of the team's code.

    Text may stand for a value of any type, as it must on a command line.

    Raises:
        ConfigError: If the answer does not fit the question's schema.
    """
    changes = _changes_in(given) if question.kind == "approval" and "arguments" in question.schema else None
    if changes:
        return {"approved": True, "arguments": _check_changes(question, changes)}
    with suppress(ValueError):
        value = add_tags_from_schema(given, to_jsonable(given), question.schema)
        if question.kind != "question":
            return _read_verdict(value, may_be_done=question.kind == "repeat")
        for reading in [*_readings(value, question.schema), with_enum_names(given, value)]:
            if _shape_problem(reading, question.schema) is None:
                return reading
    raise bad_answer(f"{given!r:.80} does not answer {question.id}, which takes {expected_answer(question)}.")


def read_typed_answer(question: Question, annotation: Any, given: Any) -> Any:
    """Like `read_answer`, but also check the answer against the Python type that team code expects."""
    answer = read_answer(question, given)
    try:
        if question.kind == "question":
            return answer_to_store(answer, annotation, given)
        if "result" in answer:
            answer["result"] = _read_result(answer["result"], annotation)
    except ValueError as error:
        raise bad_answer(f"{given!r:.80} does not answer {question.id}: {error}.") from None
    return answer


def is_same_answer(given: Any, recorded: Any) -> bool:
    """Return whether an answer from `read_answer` repeats one that has been recorded."""
    if not isinstance(given, dict) or not isinstance(recorded, dict):
        return bool(given == recorded)
    if given.keys() == {"approved", "result"}:  # The recorded result has been converted from its text.
        return "result" in recorded
    if "approved" in given and "arguments" in {*given, *recorded}:
        return given == recorded
    # What was recorded also holds the defaults of the fields that were left out.
    return recorded == recorded | given


def _changes_in(given: Any) -> Any:
    """Return the JSON object that an answer is or spells out, or None if it is none."""
    with suppress(ValueError, RecursionError):
        value = json.loads(given) if isinstance(given, str) else given
        if isinstance(value, Mapping):
            return with_enum_names(dict(value), to_jsonable(dict(value)))
    return None


def _check_changes(question: Question, changes: dict[str, Any]) -> dict[str, Any]:
    """Return an approver's changed arguments, if they have the shape that the tool takes."""
    schema = question.schema["arguments"]
    for name, value in changes.items():
        if name not in schema["properties"] and not schema.get("additionalProperties"):
            hint = did_you_mean(name, schema["properties"])
            raise bad_answer(f"The call in {question.id} has no argument {name!r:.40}. {hint}")
        problem = _shape_problem({name: value}, schema | {"required": []})
        if problem:
            raise bad_answer(f"{value!r:.80} cannot be the {name} in {question.id}: {problem:.200}.")
    return changes


def _read_verdict(given: Any, *, may_be_done: bool) -> dict[str, Any]:
    """Return the stored form of a verdict. Raises ValueError if `given` is none."""
    if isinstance(given, bool):
        return {"approved": given}
    match = _VERDICT.fullmatch(given) if isinstance(given, str) else None
    if match:
        word = match["word"].lower()
        # "Yes, but only 5" approves something other than what was asked, so a yes must stand alone.
        if word in _YES and not match["rest"]:
            return {"approved": True}
        if word in _NO:
            return {"approved": False, "feedback": match["rest"]}
        if word == "done" and may_be_done:
            return {"approved": False, "result": match["rest"]}
    raise ValueError(given)


def _readings(given: Any, schema: dict[str, Any]) -> Iterator[Any]:
    """Yield the values that an answer could mean, the most literal first."""
    yield given
    if not isinstance(given, str):
        return
    word = given.strip().lower()
    for choice in schema.get("enum", ()):
        if str(choice).lower() == word:
            yield choice
    if word in _YES + _NO:
        yield word in _YES
    with suppress(ValueError, RecursionError):
        yield to_jsonable(json.loads(given))


def _shape_problem(value: Any, schema: dict[str, Any]) -> str | None:
    """Return how a value lacks the shape that a schema describes. Its Python type has the last word."""
    from jsonschema.exceptions import best_match
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    try:
        # With an empty registry, a `$ref` to another address is never fetched.
        error = best_match(_shape_validator()(schema, registry=Registry()).iter_errors(value))
    except Unresolvable:
        return None
    return error.message if error else None


@cache
def _shape_validator() -> Any:
    from jsonschema import Draft202012Validator, validators

    keywords = {keyword: Draft202012Validator.VALIDATORS[keyword] for keyword in _SHAPE_KEYWORDS}
    keywords["oneOf"] = keywords["anyOf"]  # Pydantic can tell apart two branches that both fit.
    return validators.create(Draft202012Validator.META_SCHEMA, validators=keywords)


def _read_result(text: str, annotation: Any) -> Any:
    """Read what a person says that a step returned, as the step's return annotation would have it."""
    if annotation is not str:
        with suppress(ValueError, RecursionError):
            return answer_to_store(json.loads(text or "null"), with_tags(annotation))
    return answer_to_store(text, annotation)


def bad_answer(problem: str) -> ConfigError:
    """Return the error for an answer that a run does not take."""
    return ConfigError(problem, code="bad_answer")
