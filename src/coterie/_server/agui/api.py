"""`POST /agui/TEAM`: answering a thread's interrupts, and running a turn for its newest message."""

from __future__ import annotations

from collections.abc import AsyncGenerator

from ag_ui.core import BaseEvent, RunAgentInput, RunErrorEvent
from ag_ui.encoder import EventEncoder
from starlette.requests import Request
from starlette.responses import Response

from coterie._foundation.redaction import redact
from coterie._http.guard import HTTPError
from coterie._server.active_runs import ActiveRun
from coterie._server.agui.events import EventWriter
from coterie._server.agui.interrupts import as_interrupt, take_answers
from coterie._server.agui.thread import Thread
from coterie._server.answers import unanswered_questions
from coterie._server.callers import Caller, caller_of
from coterie._server.responses import KEEP_ALIVE_COMMENT, EventStream, parse_body
from coterie._server.service import Service
from coterie._store.chats import Chat
from coterie._types.record import RunRecord


async def run_agent(service: Service, request: Request) -> Response:
    """Respond to AG-UI's one request. Once its form is known to be right, an error is an event."""
    team_name = request.path_params["team"]
    service.team(team_name)
    body = await parse_body(request, RunAgentInput)
    caller = caller_of(request)
    chat = await service.find_chat(caller, body.thread_id)
    return EventStream(_AgentRun(service, caller, team_name, chat, body).stream())


class _AgentRun:
    """What AG-UI calls a run: one request, in which a turn may go on and another may begin."""

    def __init__(
        self, service: Service, caller: Caller, team_name: str, chat: Chat, body: RunAgentInput
    ) -> None:
        self._service = service
        self._caller = caller
        self._team_name = team_name
        self._chat = chat
        self._body = body
        self._thread = Thread(service, chat, body)
        self._writer = EventWriter(body)
        self._stopped: list[RunRecord] = []

    async def stream(self) -> AsyncGenerator[str, None]:
        encoder = EventEncoder()
        try:
            async for event in self._events():
                yield encoder.encode(event).rstrip() if event else KEEP_ALIVE_COMMENT
        except Exception as problem:  # Whatever breaks the stream, its last event says so.
            error = self._service.disclosure.as_http_error(problem)
            yield encoder.encode(RunErrorEvent(message=redact(error.message), code=error.code)).rstrip()

    async def _events(self) -> AsyncGenerator[BaseEvent | None, None]:
        """Yield the events of the stream, and None where it has been silent for a while."""
        service = self._service
        yield self._writer.started()
        message = await self._thread.new_message()
        resumed = await take_answers(service, self._caller, self._chat, self._body.resume or [])
        for record, was_open in resumed:
            if was_open or message is None:
                self._writer.begin_turn(is_new=False, is_clients_last=message is None)
                # A client keeps an interrupt until a run finishes, so cancelling a closed one never fails.
                async for event in self._follow(await service.rejoin(record), may_fail=was_open):
                    yield event

        if message:
            run = await service.start(
                self._caller,
                self._team_name,
                message.task,
                history=message.history,
                attachments=message.attachments,
                chat=self._chat.name,
                idempotency_key=message.id,
            )
        elif not resumed:
            run = await self._thread.last_turn(self._caller)
        if message or not resumed:
            self._writer.begin_turn(is_new=bool(message), is_clients_last=message is None)
            async for event in self._follow(run, may_fail=True):
                yield event
        yield await self._finished()

    async def _follow(self, run: ActiveRun, *, may_fail: bool) -> AsyncGenerator[BaseEvent | None, None]:
        """Yield the events of one turn. With `may_fail`, raise `HTTPError` if it stops with no answer."""
        writer = self._writer
        while not await run.is_stored_within_keep_alive():
            yield None
        yield writer.turn(run.id)
        async for update in run.feed.follow():
            if update is None:
                yield None
            else:
                for event in writer.update(update):
                    yield event
        record = await run.result()
        self._stopped.append(record)
        is_paused = bool(self._service.disclosure.questions(record))
        needs_answer = record.status == "done" or (
            may_fail and not is_paused and record.status != "cancelled"
        )
        for event in writer.end_turn(self._service.disclosure.output_text(record) if needs_answer else None):
            yield event

    async def _finished(self) -> BaseEvent:
        interrupts = []
        for record in self._stopped:
            questions = await unanswered_questions(self._service, record)
            if self._service.disclosure.questions(record) and not questions:
                # Its question has just been answered elsewhere, so there is no answer and no interrupt.
                raise HTTPError(
                    409, "waiting", f"Run {record.id} goes on. Send the same message to rejoin it."
                )
            interrupts += [as_interrupt(self._service, record, question) for question in questions]
        last = self._stopped[-1]
        return self._writer.finished(last, interrupts, self._service.disclosure.warnings(last))
