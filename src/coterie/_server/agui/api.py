"""`POST /agui/TEAM`: answering a thread's interrupts, and running a turn for its newest message."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Sequence

from ag_ui.core import BaseEvent, RunAgentInput, RunErrorEvent
from ag_ui.encoder import EventEncoder
from starlette.requests import Request
from starlette.responses import Response

from coterie._foundation.errors import StoreError
from coterie._foundation.redaction import redact
from coterie._http.guard import HTTPError
from coterie._server.active_runs import ActiveRun
from coterie._server.agui.events import EventWriter
from coterie._server.agui.interrupts import as_interrupt, resume
from coterie._server.answers import unanswered_questions
from coterie._server.callers import Caller, caller_of
from coterie._server.chats_api import is_message_of
from coterie._server.client_messages import ChatMessage, to_history
from coterie._server.origin import make_run_id
from coterie._server.responses import KEEP_ALIVE_COMMENT, EventStream, parse_body
from coterie._server.service import Service
from coterie._store.chats import Chat
from coterie._types.record import RunRecord

# These hold what the front end shows beside the conversation.
_ROLES_OF_DISPLAY = ("activity", "reasoning")
# A client may send several messages at once. Of those with no answer yet, this many are looked at.
_MAX_NEW_MESSAGES = 20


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
        self._messages = [message for message in body.messages if message.role not in _ROLES_OF_DISPLAY]
        self._writer = EventWriter(body)

    async def stream(self) -> AsyncGenerator[str, None]:
        encoder = EventEncoder()
        try:
            async for event in self._events():
                yield encoder.encode(event).rstrip() if event else KEEP_ALIVE_COMMENT
        except (HTTPError, StoreError) as problem:
            if isinstance(problem, StoreError):
                error = self._service.disclosure.server_error(503, "store_error", str(problem))
            else:
                error = problem
            yield encoder.encode(RunErrorEvent(message=redact(error.message), code=error.code)).rstrip()

    async def _events(self) -> AsyncGenerator[BaseEvent | None, None]:
        """Yield the events of the stream, and None where it has been silent for a while."""
        service = self._service
        yield self._writer.started()
        new_messages, known_turn = await self._sort_messages()
        task = "\n\n".join(message.task() for message in new_messages)
        if new_messages and not task.strip():
            raise HTTPError(400, "invalid_request", "The message is empty.")
        records = await resume(service, self._caller, self._chat, self._body.resume or [])
        if not new_messages and not records:
            if known_turn is None:
                raise HTTPError(
                    400, "invalid_request", "There is no new message from the user, and no resume."
                )
            records = [await service.read_run(self._caller, known_turn)]

        stopped = []
        for record in records:
            run = await service.rejoin(record)
            async for event in self._follow(run, continues=not new_messages):
                yield event
            stopped.append(await run.result())
        if new_messages:
            run = await self._start_turn(task, len(new_messages))
            async for event in self._follow(run, continues=False):
                yield event
            stopped.append(await run.result())
        yield await self._finished(stopped)

    async def _sort_messages(self) -> tuple[list[ChatMessage], str | None]:
        """Return the user's messages that are new, and the id of the turn of the last one that is not."""
        new_messages: list[ChatMessage] = []
        is_unanswered = True
        for message in reversed(self._messages[-_MAX_NEW_MESSAGES:]):
            if message.role != "user":
                if new_messages:
                    break
                is_unanswered = is_unanswered and message.role != "assistant"
                continue
            turn = await self._turn_of(message.id)
            if turn or not is_unanswered:
                return new_messages, turn
            new_messages.insert(0, ChatMessage.model_validate(message.model_dump()))
        return new_messages, None

    async def _turn_of(self, message_id: str) -> str | None:
        if is_message_of(self._chat, message_id):
            return message_id.rpartition("/")[0]
        key_id = make_run_id(message_id, self._caller.owner, self._chat.name)
        turns = await self._service.store.list_runs(chat=self._chat, message_id=key_id, limit=1)
        return turns[0].id if turns else None

    async def _start_turn(self, task: str, message_count: int) -> ActiveRun:
        """Start the turn of the last `message_count` messages from the user. The last one's id is its key."""
        positions = [position for position, each in enumerate(self._messages) if each.role == "user"]
        earlier = self._messages[: positions[-message_count]]
        history = []
        if earlier and not await self._service.store.list_runs(chat=self._chat, limit=1):
            history = to_history([ChatMessage.model_validate(each.model_dump()) for each in earlier])
        return await self._service.start(
            self._caller,
            self._team_name,
            task,
            history=history,
            chat=self._chat.name,
            idempotency_key=self._messages[positions[-1]].id,
        )

    async def _follow(self, run: ActiveRun, *, continues: bool) -> AsyncGenerator[BaseEvent | None, None]:
        """Yield the events of one turn. If it `continues`, the client's last answers may be a part of it."""
        writer = self._writer
        writer.begin_turn(continues=continues)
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
        is_over = record.status == "cancelled" or self._service.disclosure.questions(record)
        answer = None if is_over else self._service.disclosure.output_text(record)
        for event in writer.end_turn(answer):
            yield event

    async def _finished(self, stopped: Sequence[RunRecord]) -> BaseEvent:
        interrupts = []
        for record in stopped:
            questions = await unanswered_questions(self._service, record)
            if record.status == "waiting" and not questions:
                # Its question has just been answered elsewhere, so there is no answer and no interrupt.
                raise HTTPError(
                    409, "waiting", f"Run {record.id} goes on. Send the same message to rejoin it."
                )
            interrupts += [as_interrupt(self._service, record, question) for question in questions]
        return self._writer.finished(stopped[-1], interrupts, self._service.disclosure.warnings(stopped[-1]))
