"""The /runs API, with which a client starts, reads, follows, answers and cancels runs."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator
from typing import Any

from pydantic import BaseModel, ConfigDict
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import to_json_text
from coterie._http.guard import HTTPError
from coterie._server.responses import (
    KEEP_ALIVE_COMMENT,
    KEEP_ALIVE_INTERVAL,
    EventStream,
    json_response,
    parse_body,
    read_idempotency_key,
)
from coterie._server.service import Service
from coterie._store.open import summary_of
from coterie._trace.data import event_data, record_result
from coterie._types.answers import find_question, refuse_if_withdrawn

_POLL_INTERVAL = 0.1  # Seconds between looks for new events of a run that a client follows.
_MAX_EVENT_ID_DIGITS = 9


class StartBody(BaseModel):
    """The body of a request to start a run."""

    model_config = ConfigDict(extra="forbid")

    team: str
    task: Any
    values: dict[str, Any] | None = None
    budget: str | None = None


class AnswerBody(BaseModel):
    """The body of an answer. It need not name its question if only one is open."""

    model_config = ConfigDict(extra="forbid")

    question: str | None = None
    value: Any


class RunsAPI:
    """The routes under /runs."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self.routes = [
            Route("/runs", self.start, methods=["POST"]),
            Route("/runs/{id}", self.read),
            Route("/runs/{id}/events", self.follow),
            Route("/runs/{id}/answers", self.answer, methods=["POST"]),
            Route("/runs/{id}/cancel", self.cancel, methods=["POST"]),
        ]

    async def start(self, request: Request) -> Response:
        """Start a run, and respond as soon as it is in the store."""
        body = await parse_body(request, StartBody)
        run = self._service.start(
            body.team,
            body.task,
            values=body.values,
            budget=body.budget,
            idempotency_key=read_idempotency_key(request),
        )
        await run.wait_until_stored()
        return json_response(await self._run_state(run.id), 202)

    async def read(self, request: Request) -> Response:
        """Respond with the state of a run."""
        return json_response(await self._run_state(request.path_params["id"]))

    async def follow(self, request: Request) -> Response:
        """Stream the events of a run until it ends or pauses."""
        id = request.path_params["id"]
        position = _first_position(request)
        await self._service.check_run(id)
        return EventStream(self._stream_events(id, position))

    async def answer(self, request: Request) -> Response:
        """Answer one of a run's questions, and continue the run."""
        id = request.path_params["id"]
        body = await parse_body(request, AnswerBody)
        record = await self._service.read_run(id)
        questions = record.questions
        try:
            refuse_if_withdrawn(record, body.question)
            question = find_question(body.question, questions)
            await self._service.engine.answer(id, question, body.value)
        except ConfigError as error:
            status = 400 if questions else 409
            raise HTTPError(status, "invalid_answer", str(error)) from None
        run = await self._service.resumer.resume(id)
        if run:
            await run.wait_until_stored()
        return json_response(await self._run_state(id), 202)

    async def cancel(self, request: Request) -> Response:
        """Cancel a run, and respond once it has stopped."""
        id = request.path_params["id"]
        await self._service.check_run(id)
        try:
            await self._service.engine.cancel(id)
        except ConfigError as error:
            raise HTTPError(409, "already_ended", str(error)) from None
        run = self._service.active_runs.get(id)
        if run:
            await run.wait_until_stopped()
        return json_response(await self._run_state(id))

    async def _run_state(self, id: str) -> dict[str, Any]:
        """Return the JSON that describes a run."""
        # The journal is read last. Whatever has left these two places by then has reached the journal.
        active_run = self._service.active_runs.get(id)
        is_driven_here = active_run is not None and active_run.record is None
        answered = {message.question for message in await self._service.store.read_inbox(id)}
        record = await self._service.read_run(id)

        unanswered = {question.id for question in record.questions} - answered
        state = record_result(record)
        state["questions"] = [question for question in state["questions"] if question["id"] in unanswered]

        # A run that has just been answered or continued is running, though its journal may not say so yet.
        is_continuing = is_driven_here or bool(answered)
        if is_continuing and record.status in ("waiting", "failed") and not unanswered:
            state["status"] = "running"
            state["error"] = None
        return state

    async def _stream_events(self, id: str, position: int) -> AsyncGenerator[str, None]:
        """Yield a run's events from `position` on. Each event's id is its position."""
        last_sent = time.monotonic()
        while True:
            # This is asked before reading, so that the last events of a run that stops in between are sent.
            expects_more = await self._is_under_way(id)
            for event in await self._service.store.read(id, position):
                yield f"id: {position}\ndata: {to_json_text(event_data(event))}"
                position += 1
                last_sent = time.monotonic()
            if not expects_more:
                return
            if time.monotonic() > last_sent + KEEP_ALIVE_INTERVAL:
                last_sent = time.monotonic()
                yield KEEP_ALIVE_COMMENT
            await asyncio.sleep(_POLL_INTERVAL)

    async def _is_under_way(self, id: str) -> bool:
        """Return whether some process is driving a run, or a worker is about to."""
        if id in self._service.active_runs:
            return True
        store = self._service.store
        is_on_cluster = self._service.engine.is_remote
        if is_on_cluster and await store.read_inbox(id):
            return True
        summary = await summary_of(store, id)
        if summary is None:
            return False
        status = summary.status
        if is_on_cluster:
            return status in ("running", "queued", "crashed")
        return status == "running"


def _first_position(request: Request) -> int:
    """Return the position of the first event to send. A client that reconnects names the last that it got."""
    last_event_id = request.headers.get("last-event-id")
    if last_event_id is None:
        return 0
    if not last_event_id.isdecimal() or len(last_event_id) > _MAX_EVENT_ID_DIGITS:
        raise HTTPError(400, "invalid_request", "Last-Event-ID should be an event's id.")
    return int(last_event_id) + 1
