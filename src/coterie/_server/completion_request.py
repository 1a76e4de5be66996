"""The body of a request for a chat completion. A field that changes what the answer is, is met or refused."""

from __future__ import annotations

import json
import time
from typing import Any, Literal

from pydantic import BaseModel, Field

from coterie._foundation.jsonvalue import to_json_text
from coterie._http.guard import HTTPError
from coterie._patterns.answering import answering_agents
from coterie._server.client_messages import MAX_MESSAGES, ChatMessage
from coterie._server.responses import RUN_ID_HEADER
from coterie._team.member import Member

_MAX_PROBLEM_LENGTH = 300
MAX_SCHEMA_LENGTH = 65_536
# References can make a small schema take any time, in which no other request is served.
_VALIDATION_TIMEOUT = 0.25


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class JsonSchemaFormat(BaseModel):
    json_schema: dict[str, Any] = Field(default={}, alias="schema")


class ResponseFormat(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchemaFormat | None = None


class CompletionBody(BaseModel):
    """The body of a request. Other fields, such as `temperature`, are ignored: the team decides those."""

    model: str
    messages: list[ChatMessage] = Field(min_length=1, max_length=MAX_MESSAGES)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    user: str | None = None
    safety_identifier: str | None = None
    """Newer clients send this in place of `user`."""
    response_format: ResponseFormat | None = None
    tool_choice: str | dict[str, Any] | None = None
    function_call: str | dict[str, Any] | None = None
    logprobs: bool | None = None
    modalities: list[str] | None = None

    @property
    def answer_schema(self) -> dict[str, Any] | None:
        """The JSON Schema that the answer must fit, or None if it may be any text."""
        wanted = self.response_format
        if wanted is None or wanted.type == "text":
            return None
        return wanted.json_schema.json_schema if wanted.json_schema else {"type": "object"}

    def refuse_what_cannot_be_met(self, team: Member[Any]) -> None:
        """Raise `HTTPError` for a field that asks for something other than the team's answer."""
        for name, choice in (("tool_choice", self.tool_choice), ("function_call", self.function_call)):
            if choice not in (None, "auto", "none"):
                raise _unsupported(f"{name} requires a call, and a team never calls its client's tools.")
        if self.logprobs:
            raise _unsupported("logprobs cannot be given for a team's answer.")
        if set(self.modalities or ()) - {"text"}:
            raise _unsupported("modalities can only be text.")
        if self.answer_schema is None:
            return
        _check_schema(self.answer_schema)
        writers = [each.agent.name for each in answering_agents(team) if each.agent.output in (None, str)]
        if writers:
            raise _unsupported(
                f"response_format asks for JSON, and {self.model} answers in text. A request cannot change "
                f"that: give {writers[0]} an `output`, or leave response_format out."
            )

    def check_answer(self, run_id: str, answer: str) -> None:
        """Raise `HTTPError` if a run's answer is not in the format that was asked for."""
        if self.answer_schema is None:
            return
        try:
            problem = _mismatch(json.loads(answer), self.answer_schema)
        except ValueError:
            problem = "it is not JSON"
        if problem:
            message = (
                f"The answer of run {run_id} does not fit response_format: {problem:.{_MAX_PROBLEM_LENGTH}}."
            )
            raise HTTPError(
                502, "invalid_output", message, {"X-Should-Retry": "false", RUN_ID_HEADER: run_id}
            )


def _check_schema(schema: dict[str, Any]) -> None:
    """Raise `HTTPError` unless an answer can be checked against a client's schema."""
    from jsonschema import Draft202012Validator, SchemaError

    text = to_json_text(schema).replace(" ", "")
    if len(text) > MAX_SCHEMA_LENGTH:
        raise _unsupported(f"response_format's schema is over {MAX_SCHEMA_LENGTH:,} characters.")
    # A client's regular expression could keep the server busy for ever.
    if '"pattern":"' in text or '"patternProperties":{' in text:
        raise _unsupported("response_format's schema may not have `pattern` or `patternProperties`.")
    try:
        Draft202012Validator.check_schema(schema)
    except (SchemaError, RecursionError) as error:
        problem = error.message if isinstance(error, SchemaError) else "it is nested too deeply"
        raise _unsupported(f"response_format's schema is invalid: {problem[:_MAX_PROBLEM_LENGTH]}.") from None


def _mismatch(value: Any, schema: dict[str, Any]) -> str | None:
    """Return how a value does not fit a schema, or None if it does."""
    from jsonschema import Draft202012Validator, validators
    from referencing import Registry

    deadline = time.monotonic() + _VALIDATION_TIMEOUT

    def in_time(keyword: Any) -> Any:
        def check(*arguments: Any) -> Any:
            if time.monotonic() > deadline:
                raise TimeoutError
            return keyword(*arguments)

        return check

    keywords = {name: in_time(keyword) for name, keyword in Draft202012Validator.VALIDATORS.items()}
    # A `$schema` would bring in another validator. With an empty registry, no `$ref` is ever fetched.
    validator = validators.create({}, keywords)(_without_dialects(schema), registry=Registry())
    try:
        return next((str(error.message) for error in validator.iter_errors(value)), None)
    except TimeoutError:
        return "the schema takes too long to check"
    except Exception:  # A `$ref` may lead anywhere, and what the validator then raises is not defined.
        return "the schema has a $ref that leads to no schema"


def _without_dialects(schema: Any) -> Any:
    if isinstance(schema, list):
        return [_without_dialects(item) for item in schema]
    if isinstance(schema, dict):
        return {key: _without_dialects(item) for key, item in schema.items() if key != "$schema"}
    return schema


def _unsupported(message: str) -> HTTPError:
    return HTTPError(400, "unsupported_parameter", message)
