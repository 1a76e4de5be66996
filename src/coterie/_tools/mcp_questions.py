"""An MCP server's questions (elicitation) as the run's.

A step cannot wait for a person. So a call that meets a question ends with that as its result. Team code then
asks, and makes the call again with the answers.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal, NotRequired

from pydantic import BaseModel, Field, ValidationError
from typing_extensions import TypedDict

from coterie._team.frame import Frame

# A call's result has this as its one key if it is not an answer but a pause. Stored steps hold it.
_PAUSE_KEY = "coterie.mcp_questions"
_DECLINE = "decline"
_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list[str]}
_LIMITS = {"minimum": "ge", "maximum": "le", "minLength": "min_length", "maxLength": "max_length"}
_CALLED_AGAIN = (
    " Any answer but a refusal calls the tool again from its start, since this server cannot pause it."
)


class Form(BaseModel):
    """One question. `key` is its name in its round, or "" under the older protocol."""

    key: str = ""
    message: str
    fields: dict[str, Any]


class Reply(BaseModel):
    """The reply to a form. `content` is None if the person has declined."""

    form: Form
    content: dict[str, Any] | None

    def to_json(self) -> dict[str, Any]:
        return (
            {"action": "decline"} if self.content is None else {"action": "accept", "content": self.content}
        )


class Pause(BaseModel):
    """A call that waits for replies. `state` is what the server needs to go on from there."""

    arguments: dict[str, Any]
    forms: list[Form]
    state: str | None = None

    def as_result(self) -> dict[str, Any]:
        return {_PAUSE_KEY: self.model_dump()}

    @classmethod
    def within(cls, result: Any) -> Pause | None:
        if not isinstance(result, dict) or result.keys() != {_PAUSE_KEY}:
            return None
        try:
            return cls.model_validate(result[_PAUSE_KEY])
        except ValidationError:
            return None


async def ask_person(frame: Frame, asker: str, form: Form) -> Reply:
    """Put a form to a person. One of a single field takes just its value, and one of none takes yes or no."""
    properties = form.fields.get("properties") or {}
    text = f"{asker} asks: {form.message}{'' if form.key else _CALLED_AGAIN}"
    if not properties:
        return Reply(form=form, content={} if await frame.ask(text, None, "question", bool) else None)

    types = {name: _type_of(schema) for name, schema in properties.items()}
    text += "".join(_hint(name, schema) for name, schema in properties.items())
    required = form.fields.get("required") or ()
    is_single = len(types) == 1
    if is_single:
        [(name, answer_type)] = types.items()
    else:
        fields = {name: each if name in required else NotRequired[each] for name, each in types.items()}
        make_type: Any = TypedDict
        answer_type = make_type("Answer", fields)
    answer = await frame.ask(
        f"{text} To refuse, answer {_DECLINE}.", None, "question", answer_type | Literal["decline"]
    )
    if answer == _DECLINE:
        return Reply(form=form, content=None)
    return Reply(form=form, content={name: answer} if is_single else answer)


def _type_of(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return str
    choices = schema.get("enum") or [each.get("const") for each in schema.get("oneOf", ())]
    if choices and all(isinstance(choice, str) for choice in choices):
        return Literal[tuple(choices)]
    limits: dict[str, Any] = {
        name: schema[word] for word, name in _LIMITS.items() if isinstance(schema.get(word), int | float)
    }
    return Annotated[_TYPES.get(str(schema.get("type")), str), Field(**limits)]


def _hint(name: str, schema: Any) -> str:
    """Return a sentence with what the server says of a field, or "" if it says nothing."""
    if not isinstance(schema, dict):
        return ""
    details = [schema.get("description"), *(f"{word} {schema[word]}" for word in _LIMITS if word in schema)]
    said = ", ".join(str(detail).rstrip(".") for detail in details if detail)
    return f" {schema.get('title') or name}: {said}." if said else ""
