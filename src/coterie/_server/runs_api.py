"""The /runs API, with which a client starts, reads, follows, answers and cancels runs."""

from __future__ import annotations

from typing import Any

from pydantic import BaseModel, ConfigDict
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from coterie._foundation.errors import ConfigError
from coterie._http.downloads import attachment_response
from coterie._http.guard import HTTPError
from coterie._server.answers import check_answer, find_open_question, give_answer
from coterie._server.callers import Caller, caller_of
from coterie._server.responses import EventStream, json_response, parse_body, read_idempotency_key
from coterie._server.run_events import RunEvents
from coterie._server.service import Service

_MAX_EVENT_ID_DIGITS = 9


class StartBody(BaseModel):
    """The body of a request to start a run."""

    model_config = ConfigDict(extra="forbid")

    team: str
    task: Any
    chat: str | None = None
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
            Route("/runs/{id}/attachments/{attachment}", self.download),
            Route("/runs/{id}/answers", self.answer, methods=["POST"]),
            Route("/runs/{id}/cancel", self.cancel, methods=["POST"]),
        ]

    async def start(self, request: Request) -> Response:
        """Start a run, and respond as soon as it is in the store."""
        body = await parse_body(request, StartBody)
        caller = caller_of(request)
        run = await self._service.start(
            caller,
            body.team,
            body.task,
            chat=body.chat,
            values=body.values,
            budget=body.budget,
            idempotency_key=read_idempotency_key(request),
        )
        await run.wait_until_stored()
        return json_response(await self._run_state(caller, run.id), 202)

    async def read(self, request: Request) -> Response:
        """Respond with the state of a run."""
        return json_response(await self._run_state(caller_of(request), request.path_params["id"]))

    async def follow(self, request: Request) -> Response:
        """Stream the events of a run until it ends or pauses."""
        id = request.path_params["id"]
        position = _first_position(request)
        await self._service.check_run(caller_of(request), id)
        return EventStream(RunEvents(self._service, id, position).stream())

    async def download(self, request: Request) -> Response:
        """Respond with an attachment. A caller gets only those of the task, the answer and its questions."""
        disclosure = self._service.disclosure
        record = await self._service.read_run(caller_of(request), request.path_params["id"])
        shown = [question.show for question in disclosure.questions(record)]
        own = record.attachments.named_in([record.started.task, record.output, shown])
        attachments = record.attachments if disclosure.is_for_operator else own
        return attachment_response(attachments, request.path_params["attachment"])

    async def answer(self, request: Request) -> Response:
        """Answer one of a run's questions, and continue the run."""
        service = self._service
        caller = caller_of(request)
        body = await parse_body(request, AnswerBody)
        record = await service.read_run(caller, request.path_params["id"])
        question = await find_open_question(service, record, body.question)
        await give_answer(service, check_answer(service, record, question, body.value))
        run = await service.resumer.resume(record.id)
        if run:
            await run.wait_until_stored()
        return json_response(await self._run_state(caller, record.id), 202)

    async def cancel(self, request: Request) -> Response:
        """Cancel a run, and respond once it has stopped."""
        id = request.path_params["id"]
        caller = caller_of(request)
        await self._service.check_run(caller, id)
        try:
            await self._service.engine.cancel(id)
        except ConfigError as error:
            raise HTTPError(409, "already_ended", str(error)) from None
        run = self._service.active_runs.get(id)
        if run:
            await run.wait_until_stopped()
        return json_response(await self._run_state(caller, id))

    async def _run_state(self, caller: Caller, id: str) -> dict[str, Any]:
        """Return the JSON that describes a run."""
        # The journal is read last. Whatever has left these two places by then has reached the journal.
        active_run = self._service.active_runs.get(id)
        is_driven_here = active_run is not None and active_run.record is None
        inbox = await self._service.store.read_inbox(id) if id.isprintable() else []
        answered = {message.question for message in inbox}
        record = await self._service.read_run(caller, id)

        unanswered = {question.id for question in record.questions} - answered
        state = self._service.disclosure.state(record)
        state["questions"] = [question for question in state["questions"] if question["id"] in unanswered]

        # A run that has just been answered or continued is running, though its journal may not say so yet.
        is_continuing = is_driven_here or bool(answered)
        if is_continuing and record.status in ("waiting", "failed") and not unanswered:
            state["status"] = "running"
            state["error"] = None
        return state


def _first_position(request: Request) -> int:
    """Return the position of the first event to send. A client that reconnects names the last that it got."""
    last_event_id = request.headers.get("last-event-id")
    if last_event_id is None:
        return 0
    if not last_event_id.isdecimal() or len(last_event_id) > _MAX_EVENT_ID_DIGITS:
        raise HTTPError(400, "invalid_request", "Last-Event-ID should be an event's id.")
    return int(last_event_id) + 1
