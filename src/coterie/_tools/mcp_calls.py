"""The calls that are under way on one connection, and the questions that their server asks of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from mcp.types import INVALID_REQUEST, ElicitResult, ErrorData

from coterie._tools.mcp_questions import Form, Reply


@dataclass(eq=False)
class Call:
    """One call of a tool, with the replies that it may give and the forms that it has no reply to."""

    replies: list[Reply]
    unanswered: list[Form] = field(default_factory=list)
    round: dict[str, Any] = field(default_factory=dict)
    """The server's latest result that asked for input, under the newer protocol."""


current_call: ContextVar[Call | None] = ContextVar("coterie_mcp_call", default=None)


class Calls:
    """Answers a server's question from its call's replies, or else refuses it, which ends that call."""

    def __init__(self) -> None:
        self._under_way: list[Call] = []

    @contextmanager
    def begin(self, replies: Sequence[Reply]) -> Iterator[Call]:
        call = Call(list(replies))
        self._under_way.append(call)
        token = current_call.set(call)
        try:
            yield call
        finally:
            current_call.reset(token)
            self._under_way.remove(call)

    async def on_question(self, context: Any, params: Any) -> ElicitResult | ErrorData:
        # Under the older protocol, a question does not say which call it is about.
        calls = [call] if (call := current_call.get()) else self._under_way
        if len(calls) != 1:
            return ErrorData(
                code=INVALID_REQUEST, message="A question can be taken for only one call at a time."
            )
        [call] = calls
        if params.mode != "form":
            return ErrorData(code=INVALID_REQUEST, message="Only a form can be answered here.")

        for reply in call.replies:
            if (reply.form.message, reply.form.fields) == (params.message, params.requested_schema):
                call.replies.remove(reply)
                return ElicitResult.model_validate(reply.to_json())
        call.unanswered = _forms_in(call.round) or [
            Form(message=params.message, fields=params.requested_schema)
        ]
        return ErrorData(code=INVALID_REQUEST, message="A person is being asked.")


def _forms_in(result: dict[str, Any]) -> list[Form]:
    return [
        Form(key=key, message=request["params"]["message"], fields=request["params"]["requestedSchema"])
        for key, request in (result.get("inputRequests") or {}).items()
        if "requestedSchema" in (request.get("params") or {})
    ]
