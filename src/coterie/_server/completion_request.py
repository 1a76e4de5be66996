"""The body of a request for a chat completion. A field that changes what the answer is, is met or refused."""

from __future__ import annotations

import json
from typing import Any, Literal

from pydantic import BaseModel, Field

from coterie._foundation.jsonvalue import to_json_text
from coterie._http.guard import HTTPError
from coterie._patterns.answering import answering_agents
from coterie._server.client_messages import MAX_MESSAGES, ChatMessage
from coterie._server.responses import RUN_ID_HEADER
from coterie._team.member import Member

_MAX_PROBLEM_LENGTH = 300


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
        _validator_for(self.answer_schema)
        writers = [each.agent.name for each in answering_agents(team) if each.agent.output in (None, str)]
        if writers:
            raise _unsupported(
                f"response_format asks for JSON, and {self.model} answers in text. A request cannot change "
                f"that: give {writers[0]} an `output`, or leave response_format out."
            )

    def check_answer(self, run_id: str, answer: str) -> None:
        """Raise `HTTPError` if a run's answer is not in the format that was asked for."""
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        if self.answer_schema is None:
            return
        try:
            mismatch = best_match(_validator_for(self.answer_schema).iter_errors(json.loads(answer)))
            problem = mismatch.message if mismatch else None
        except ValueError:
            problem = "it is not JSON"
        except (Unresolvable, RecursionError):
            problem = "the schema has a $ref that leads nowhere"
        if problem:
            message = (
                f"The answer of run {run_id} does not fit response_format: {problem:.{_MAX_PROBLEM_LENGTH}}."
            )
            raise HTTPError(
                502, "invalid_output", message, {"X-Should-Retry": "false", RUN_ID_HEADER: run_id}
            )


def _validator_for(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, SchemaError
    from referencing import Registry

    # A client's regular expression could keep the server busy for ever.
    text = to_json_text(schema).replace(" ", "")
    if '"pattern":"' in text or '"patternProperties":{' in text:
        raise _unsupported("response_format's schema may not have `pattern` or `patternProperties`.")
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise _unsupported(
            f"response_format's schema is invalid: {error.message:.{_MAX_PROBLEM_LENGTH}}."
        ) from None
    # With an empty registry, a `$ref` to another address is never fetched.
    return Draft202012Validator(schema, registry=Registry())


def _unsupported(message: str) -> HTTPError:
    return HTTPError(400, "unsupported_parameter", message)
