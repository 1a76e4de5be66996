"""The form for an open question, and the answer that a filled one stands for."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text, to_json_text
from coterie._foundation.terminal import escape_for_terminal, escape_json
from coterie._trace.entries import describe_answer
from coterie._types.answers import read_answer
from coterie._types.events import Question

_MAX_BUTTONS = 50


class ArgumentField(NamedTuple):
    """The box for one argument of a call. A text stands in it as it is, and any other value as JSON."""

    name: str
    text: str
    is_json: bool

    @property
    def key(self) -> str:
        """Its name in the form, which is plain whatever the argument is called."""
        return f"argument-{self.name.encode().hex()}"


class QuestionForm(NamedTuple):
    """An open question, and the ways in which the viewer offers to answer it."""

    question: Question
    is_approval: bool
    buttons: list[str]
    has_text_box: bool
    arguments: list[ArgumentField]

    @classmethod
    def of(cls, question: Question) -> QuestionForm:
        is_approval = question.kind != "question"
        if is_approval or question.schema.get("type") == "boolean":
            choices = ["yes", "no"]
        else:
            choices = question.schema.get("enum", [])
        buttons = [as_text(choice) for choice in choices[:_MAX_BUTTONS]]
        # An approval always has a box, since it can be answered with more than yes or no.
        has_text_box = is_approval or not choices or len(choices) > _MAX_BUTTONS
        return cls(question, is_approval, buttons, has_text_box, _argument_fields(question))

    def read(self, fields: Mapping[str, str]) -> Any:
        """Return the answer in a filled form: the button pressed, the text, and any changed arguments.

        Raises:
            ConfigError: If these do not fit together, since none of them may be ignored.
        """
        choice = fields.get("choice")
        text = fields.get("value", "")
        if choice == "no" and self.is_approval and text.strip():
            return f"no: {text.removeprefix('no:').strip()}"
        if choice is not None and text.strip():
            raise ConfigError(
                f"The button {choice!r:.40} would ignore what you typed. Send that, or clear it."
            )
        answer = text if choice is None else choice

        changes = self._changed_arguments(fields)
        if not changes or answer.strip().lower().startswith("no"):
            return answer
        if answer.strip().lower() not in ("", "yes"):
            raise ConfigError(
                "You have changed the arguments and also typed an answer. Keep only one of them."
            )
        return changes

    def _changed_arguments(self, fields: Mapping[str, str]) -> dict[str, Any]:
        changes = {}
        for argument in self.arguments:
            text = fields.get(argument.key, argument.text)
            if text == argument.text:
                continue
            try:
                changes[argument.name] = json.loads(text) if argument.is_json else text
            except (ValueError, RecursionError):
                raise ConfigError(
                    f'{argument.name} takes JSON, such as 5, true, "text" or [1, 2], and not {text!r:.60}.'
                ) from None
        return changes


def describe_given_answer(question: Question, given: Any) -> str:
    """Return what an answer that waits in an inbox says."""
    try:
        return describe_answer(read_answer(question, given), is_verdict=question.kind != "question")
    except ConfigError:  # The question has been asked again since, and now takes another type.
        return as_text(given)


def _argument_fields(question: Question) -> list[ArgumentField]:
    """Return a box for each argument that an approver may change, and that the call has."""
    schema = question.schema.get("arguments")
    if question.kind != "approval" or not schema or not isinstance(question.show, dict):
        return []
    fields = []
    for name, value in question.show.items():
        if name in schema["properties"] or schema.get("additionalProperties"):
            # A page cannot hold a control character, so a text that has one is shown as JSON.
            is_plain = isinstance(value, str) and escape_for_terminal(value) == value
            text = value if is_plain else escape_json(to_json_text(value))
            fields.append(ArgumentField(name, text, is_json=not is_plain))
    return fields
