"""The /runs API: start, read, follow, answer and cancel."""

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
from coterie._foundation.jsonvalue import dumps
from coterie._http.guard import HTTPError
from coterie._server.replies import KEEP_ALIVE, EventStream, as_json, idempotency_key, parsed
from coterie._server.service import Service
from coterie._trace.data import event_data, run_result
from coterie._types.answers import find_question
from coterie._types.record import RunRecord
from coterie._types.run import Run

_LOOK_EVERY = 0.1  # seconds


class Start(BaseModel):
    model_config = ConfigDict(extra="forbid")

    team: str
    task: Any
    values: dict[str, Any] | None = None
    budget: str | None = None


class Answer(BaseModel):
    model_config = ConfigDict(extra="forbid")

    question: str | None = None
    value: Any


class Runs:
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
        asked, key = await parsed(request, Start), idempotency_key(request)
        job = self._service.start(asked.team, asked.task, values=asked.values, budget=asked.budget, key=key)
        await job.recorded()
        return await self._state(job.id, 202)

    async def read(self, request: Request) -> Response:
        return await self._state(request.path_params["id"])

    async def follow(self, request: Request) -> Response:
        id, last = request.path_params["id"], request.headers.get("last-event-id")
        if last is not None and not (last.isdecimal() and len(last) < 10):
            raise HTTPError(400, "invalid_request", "Last-Event-ID should be an event's id.")
        await self._service.read(id, 2**40)
        return EventStream(self._events(id, 0 if last is None else int(last) + 1), {})

    async def answer(self, request: Request) -> Response:
        id, given, service = request.path_params["id"], await parsed(request, Answer), self._service
        run = Run(RunRecord(await service.read(id)))
        waiting = [] if run.status == "cancelled" else run.questions
        try:
            await service.runner.answer(id, find_question(given.question, waiting), given.value)
        except ConfigError as error:
            raise HTTPError(400 if waiting else 409, "invalid_answer", str(error)) from None
        if job := await service.go_on(id):
            await job.recorded()
        return await self._state(id, 202)

    async def cancel(self, request: Request) -> Response:
        id, service = request.path_params["id"], self._service
        await service.read(id, 2**40)
        try:
            await service.runner.cancel(id)
        except ConfigError as error:
            raise HTTPError(409, "already_ended", str(error)) from None
        if job := service.jobs.get(id):
            await job.ended()
        return await self._state(id)

    async def _state(self, id: str, status: int = 200) -> Response:
        """A run that has just been continued is running, though the store may not say so yet."""
        service, is_driven = self._service, id in self._service.jobs and not self._service.jobs[id].run
        answered = {letter.question for letter in await service.store.read_inbox(id)}
        state = run_result(Run(RunRecord(await service.read(id))))
        asked = [] if state["status"] == "cancelled" else state["questions"]
        state["questions"] = [each for each in asked if each["id"] not in answered]
        if (is_driven or answered) and state["status"] in ("waiting", "failed") and not state["questions"]:
            state |= {"status": "running", "error": None}
        return as_json(state, status)

    async def _events(self, id: str, position: int) -> AsyncGenerator[str, None]:
        """Until the run stops, for good or to wait."""
        service, heard = self._service, time.monotonic()
        going = ("running", "queued", "crashed") if service.runner.is_remote else ("running",)
        while True:
            is_driven = id in service.jobs or bool(
                service.runner.is_remote and await service.store.read_inbox(id)
            )
            found = await service.store.list_runs(prefix=id, limit=1)
            for event in await service.store.read(id, position):
                yield f"id: {position}\ndata: {dumps(event_data(event))}"
                position, heard = position + 1, time.monotonic()
            if not is_driven and (not found or found[0].status not in going):
                return
            if time.monotonic() > heard + KEEP_ALIVE:
                heard = time.monotonic()
                yield ": working"
            await asyncio.sleep(_LOOK_EVERY)
