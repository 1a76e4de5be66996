"""Serving each team as a model of OpenAI's Chat Completions API."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator
from dataclasses import asdict, dataclass
from typing import Any, Literal

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from coterie._foundation.jsonvalue import to_json_text
from coterie._foundation.redaction import redact_value
from coterie._foundation.usage import Usage
from coterie._http.guard import HTTPError
from coterie._server.active_runs import ActiveRun
from coterie._server.responses import (
    KEEP_ALIVE_COMMENT,
    KEEP_ALIVE_INTERVAL,
    RUN_ID_HEADER,
    EventStream,
    error_body,
    json_response,
    output_text,
    parse_body,
    read_idempotency_key,
    run_while_connected,
)
from coterie._server.service import Service
from coterie._types.messages import Message
from coterie._types.record import RunRecord

# A client's system message reaches the team as a user message with this label.
CLIENT_INSTRUCTIONS = "The client's instructions:\n{text}"
UNTRUSTED_SOURCE = "the client's earlier messages"

MAX_MESSAGES = 2000
_CLIENT_CLOSED_REQUEST = 499


class Part(BaseModel):
    """One part of a message's content. Clients see this class's name in the errors for a malformed part."""

    type: str
    text: str = ""


class ChatMessage(BaseModel):
    """One message of the conversation that a client sends."""

    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part] | None = None

    def text(self) -> str:
        """Return the content as one text. Raises `HTTPError` if it holds anything else, such as an image."""
        if not isinstance(self.content, list):
            return self.content or ""
        for part in self.content:
            if part.type != "text":
                raise HTTPError(400, "invalid_request", f"A team takes only text, and not {part.type!r:.40}.")
        return "\n".join(part.text for part in self.content)


class StreamOptions(BaseModel):
    include_usage: bool | None = None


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


@dataclass(frozen=True, slots=True)
class Completion:
    """Formats the response to one request, either whole or as the events of a stream."""

    id: str
    created: int
    model: str

    def whole(self, record: RunRecord) -> dict[str, Any]:
        message = {"role": "assistant", "content": output_text(record), "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
        usage = _usage_data(record.usage)
        return self._object("chat.completion", choices=[choice], usage=usage, warnings=_warnings_data(record))

    def delta_event(self, delta: dict[str, str]) -> str:
        choice = {"index": 0, "delta": delta, "finish_reason": None}
        return self._event(choices=[choice])

    def finish_event(self, record: RunRecord) -> str:
        choice = {"index": 0, "delta": {}, "finish_reason": "stop"}
        return self._event(choices=[choice], warnings=_warnings_data(record))

    def usage_event(self, usage: Usage) -> str:
        return self._event(choices=[], usage=_usage_data(usage))

    def _event(self, **fields: Any) -> str:
        chunk = self._object("chat.completion.chunk", **fields)
        return f"data: {to_json_text(chunk)}"

    def _object(self, kind: str, **fields: Any) -> dict[str, Any]:
        return {"id": self.id, "created": self.created, "model": self.model, "object": kind, **fields}


class ChatCompletionsAPI:
    """The routes under /v1."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._created = int(time.time())
        self.routes = [
            Route("/v1/models", self.list_models),
            Route("/v1/models/{name:path}", self.get_model),
            Route("/v1/chat/completions", self.complete, methods=["POST"]),
        ]

    async def list_models(self, request: Request) -> Response:
        models = [self._model_data(name) for name in self._service.teams]
        return json_response({"object": "list", "data": models})

    async def get_model(self, request: Request) -> Response:
        name = request.path_params["name"]
        if name not in self._service.teams:
            raise HTTPError(404, "model_not_found", f"No team is called {name!r:.80}.")
        return json_response(self._model_data(name))

    async def complete(self, request: Request) -> Response:
        """Run a team on the last message, and respond with its output."""
        body = await parse_body(request, CompletionBody)
        idempotency_key = read_idempotency_key(request)
        run = self._start_run(body, idempotency_key)
        await run.wait_until_stored()
        completion = Completion(run.id, int(time.time()), body.model)
        headers = {RUN_ID_HEADER: run.id}

        def on_disconnect() -> None:
            # A client that sent a key may come back for the run, so only a run without one is cancelled.
            if not idempotency_key:
                run.cancel()

        if body.stream:
            include_usage = bool(body.stream_options and body.stream_options.include_usage)
            return EventStream(_stream_output(run, completion, include_usage), headers, on_disconnect)

        await run_while_connected(run.wait_until_stopped(), request.receive, on_disconnect)
        if not run.task.done():
            return Response(status_code=_CLIENT_CLOSED_REQUEST)
        record = await run.result()
        return json_response(completion.whole(record), headers=headers)

    def _start_run(self, body: CompletionBody, idempotency_key: str | None) -> ActiveRun:
        *earlier_messages, last_message = body.messages
        if last_message.role != "user":
            raise HTTPError(400, "invalid_request", "The last message must be the user's.")
        user = body.safety_identifier if body.user is None else body.user
        return self._service.start(
            body.model,
            last_message.text(),
            history=_to_history(earlier_messages),
            values=None if user is None else {"user": user},
            idempotency_key=idempotency_key,
        )

    def _model_data(self, name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": self._created, "owned_by": "coterie"}


def _to_history(messages: list[ChatMessage]) -> list[Message]:
    """Return a client's earlier messages as a run's history, without the blank ones."""
    history = []
    for message in messages:
        text = message.text()
        if not text.strip():
            continue
        if message.role == "assistant":
            # The client's copy of an answer does not show whether it drew on untrusted text, so it may have.
            history.append(Message("assistant", (text,), _untrusted=UNTRUSTED_SOURCE))
        elif message.role == "user":
            history.append(Message("user", (text,)))
        else:
            history.append(Message("user", (CLIENT_INSTRUCTIONS.format(text=text),)))
    return history


async def _stream_output(
    run: ActiveRun, completion: Completion, include_usage: bool
) -> AsyncGenerator[str, None]:
    """Yield the events of a streamed response.

    The output comes in one piece, because streamed text could not be taken back if a guard then refused it.
    """
    yield completion.delta_event({"role": "assistant", "content": ""})
    while True:
        done, _ = await asyncio.wait([run.task], timeout=KEEP_ALIVE_INTERVAL)
        if done:
            break
        yield KEEP_ALIVE_COMMENT

    try:
        record = await run.result()
        text = output_text(record)
    except HTTPError as error:
        yield f"data: {to_json_text(error_body(error))}"
        return
    yield completion.delta_event({"content": text})
    yield completion.finish_event(record)
    if include_usage:
        yield completion.usage_event(record.usage)
    yield "data: [DONE]"


def _warnings_data(record: RunRecord) -> Any:
    return redact_value([asdict(warning) for warning in record.warnings])


def _usage_data(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "cost": usage.cost,
    }
