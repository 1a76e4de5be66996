"""Serving each team as a model of OpenAI's Chat Completions API."""

from __future__ import annotations

import secrets
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from coterie._foundation.jsonvalue import to_json_text
from coterie._foundation.usage import Usage
from coterie._http.guard import HTTPError
from coterie._server.active_runs import ActiveRun
from coterie._server.callers import caller_of
from coterie._server.completion_request import CompletionBody
from coterie._server.feed import Piece, Withdrawn, rest_of
from coterie._server.front_end_tasks import reply_to_front_end
from coterie._server.responses import (
    KEEP_ALIVE_COMMENT,
    RUN_ID_HEADER,
    EventStream,
    error_body,
    json_response,
    parse_body,
    read_idempotency_key,
    run_while_connected,
)
from coterie._server.service import Service

_CLIENT_CLOSED_REQUEST = 499
_BETWEEN_REPLIES = "\n\n"


class Result(NamedTuple):
    """The answer to a request, and what the client is told of it."""

    text: str
    usage: dict[str, Any]
    warnings: list[dict[str, Any]]


@dataclass(frozen=True, slots=True)
class Completion:
    """Formats the response to one request, either whole or as the events of a stream."""

    id: str
    created: int
    body: CompletionBody

    def whole(self, result: Result) -> dict[str, Any]:
        message = {"role": "assistant", "content": result.text, "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
        return self._object("chat.completion", choices=[choice], usage=result.usage, warnings=result.warnings)

    def first_event(self) -> str:
        return self._delta_event({"role": "assistant", "content": ""})

    def text_event(self, text: str) -> str:
        return self._delta_event({"content": text})

    def last_events(self, result: Result) -> list[str]:
        choice = {"index": 0, "delta": {}, "finish_reason": "stop"}
        events = [self._event(choices=[choice], warnings=result.warnings)]
        if self.body.stream_options and self.body.stream_options.include_usage:
            events.append(self._event(choices=[], usage=result.usage))
        return [*events, "data: [DONE]"]

    def _delta_event(self, delta: dict[str, str]) -> str:
        return self._event(choices=[{"index": 0, "delta": delta, "finish_reason": None}])

    def _event(self, **fields: Any) -> str:
        chunk = self._object("chat.completion.chunk", **fields)
        return f"data: {to_json_text(chunk)}"

    def _object(self, kind: str, **fields: Any) -> dict[str, Any]:
        return {"id": self.id, "created": self.created, "model": self.body.model, "object": kind, **fields}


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
        self._service.team(name)
        return json_response(self._model_data(name))

    async def complete(self, request: Request) -> Response:
        """Run a team on the last message, and respond with its output."""
        body = await parse_body(request, CompletionBody)
        team = self._service.team(body.model)
        *earlier_messages, last_message = body.messages
        if last_message.role != "user":
            raise HTTPError(400, "invalid_request", "The last message must be the user's.")
        task = last_message.task()
        own_reply = reply_to_front_end(task) if isinstance(task, str) and not earlier_messages else None
        if own_reply:
            return _respond_without_a_run(body, own_reply)
        body.refuse_what_cannot_be_met(team)

        caller = caller_of(request)
        idempotency_key = read_idempotency_key(request)
        run = await self._service.start(
            caller,
            body.model,
            task,
            history=earlier_messages,
            user=body.safety_identifier if body.user is None else body.user,
            idempotency_key=idempotency_key,
        )
        await run.wait_until_stored()
        completion = Completion(run.id, int(time.time()), body)
        headers = {RUN_ID_HEADER: run.id}

        def on_disconnect() -> None:
            if idempotency_key:
                return  # The client may come back for the run at any time.
            if body.stream:
                run.cancel()  # No client retries a stream that has begun, so its user has stopped it.
            else:
                self._service.left_runs.add(run, caller.owner)

        if body.stream:
            return EventStream(self._stream(run, completion), headers, on_disconnect)
        await run_while_connected(run.wait_until_stopped(), request.receive, on_disconnect)
        if not run.task.done():
            return Response(status_code=_CLIENT_CLOSED_REQUEST)
        return json_response(completion.whole(await self._result(run, body)), headers=headers)

    async def _stream(self, run: ActiveRun, completion: Completion) -> AsyncGenerator[str, None]:
        """Yield the events of a streamed response.

        This protocol cannot take text back. After a reply is withdrawn, the stream therefore waits for the
        answer, and ends in an error unless that goes on from what was sent.
        """
        yield completion.first_event()
        sent: dict[str, str] = {}
        may_send = completion.body.answer_schema is None  # Otherwise the answer has to be checked first.
        is_withdrawn = False
        async for update in run.feed.follow():
            if isinstance(update, Piece) and may_send and not is_withdrawn:
                separator = _BETWEEN_REPLIES if sent and update.path not in sent else ""
                sent[update.path] = sent.get(update.path, "") + update.text
                yield completion.text_event(separator + update.text)
            elif isinstance(update, Withdrawn):
                is_withdrawn = is_withdrawn or update.path in sent
            elif update is None:
                yield KEEP_ALIVE_COMMENT

        try:
            result = await self._result(run, completion.body)
            rest = rest_of(result.text, sent.values())
            if is_withdrawn and not rest.continues_last_reply:
                message = f"The text so far was withdrawn, and is not the answer. That is at /runs/{run.id}."
                raise HTTPError(502, "stream_broken", message)
        except HTTPError as error:
            yield f"data: {to_json_text(error_body(error))}"
            return
        if rest.text:
            separator = _BETWEEN_REPLIES if sent and not rest.continues_last_reply else ""
            yield completion.text_event(separator + rest.text)
        for event in completion.last_events(result):
            yield event

    async def _result(self, run: ActiveRun, body: CompletionBody) -> Result:
        """Wait for a run's answer. Raises `HTTPError` if it has none, or none in the right format."""
        disclosure = self._service.disclosure
        record = await run.result()
        text = disclosure.output_text(record)
        body.check_answer(record.id, text)
        usage = _usage_data(record.usage, shows_cost=disclosure.is_for_operator)
        return Result(text, usage, disclosure.warnings(record))

    def _model_data(self, name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": self._created, "owned_by": "coterie"}


def _respond_without_a_run(body: CompletionBody, text: str) -> Response:
    completion = Completion(f"no-run-{secrets.token_hex(8)}", int(time.time()), body)
    result = Result(text, _usage_data(Usage(), shows_cost=True), [])
    if not body.stream:
        return json_response(completion.whole(result))

    async def events() -> AsyncGenerator[str, None]:
        for event in (
            completion.first_event(),
            completion.text_event(text),
            *completion.last_events(result),
        ):
            yield event

    return EventStream(events())


def _usage_data(usage: Usage, *, shows_cost: bool) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
        "cost": usage.cost if shows_cost else None,
    }
