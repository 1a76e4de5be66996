"""`Handler`: A2A's methods, each in terms of a team's runs."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn

from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors

from coterie._documents.task_files import with_files
from coterie._foundation.errors import ConfigError, StoreError
from coterie._foundation.redaction import redact
from coterie._http.guard import HTTPError
from coterie._remote.parts import value_in
from coterie._server.a2a.tasks import ARTIFACT_ID, context_of, say, task_of
from coterie._server.active_runs import ActiveRun
from coterie._server.answers import check_answer, give_answer, unanswered_questions
from coterie._server.callers import Caller
from coterie._server.feed import Piece, Working
from coterie._server.origin import ServedOrigin, make_run_id
from coterie._server.service import Service
from coterie._store.shared_steps import question_of_message
from coterie._types.record import RunRecord

_DEFAULT_PAGE_SIZE = 50
_MAX_PAGE_SIZE = 100
# The statuses that a run may have when its task is in each state.
_STATUSES = {
    a2a.TASK_STATE_WORKING: ("running",),
    a2a.TASK_STATE_INPUT_REQUIRED: ("waiting",),
    a2a.TASK_STATE_COMPLETED: ("done",),
    a2a.TASK_STATE_FAILED: ("failed", "out_of_budget"),
    a2a.TASK_STATE_CANCELED: ("cancelled",),
}
_OPEN_STATES = (a2a.TASK_STATE_WORKING, a2a.TASK_STATE_INPUT_REQUIRED)


class _Asker(NamedTuple):
    """Who a request is from, and which team it is for."""

    caller: Caller
    team: str


class Handler(RequestHandler):
    """A caller reaches only its own runs of the team that it addresses. A run outlives its request."""

    def __init__(self, service: Service) -> None:
        self._service = service

    async def on_message_send(self, params: a2a.SendMessageRequest, context: ServerCallContext) -> a2a.Task:
        with self._answering(context) as asker:
            run = await self._take(asker, params)
            if not params.configuration.return_immediately:
                await run.result()
            return await self._task(asker, run.id)

    async def on_message_send_stream(
        self, params: a2a.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with self._answering(context) as asker:
            async for event in self._follow(asker, await self._take(asker, params)):
                yield event

    async def on_subscribe_to_task(
        self, params: a2a.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        with self._answering(context) as asker:
            run = await self._service.rejoin(await self._open_run(asker, params.id))
            async for event in self._follow(asker, run):
                yield event

    async def on_get_task(self, params: a2a.GetTaskRequest, context: ServerCallContext) -> a2a.Task:
        with self._answering(context) as asker:
            return await self._task(asker, params.id)

    async def on_cancel_task(self, params: a2a.CancelTaskRequest, context: ServerCallContext) -> a2a.Task:
        with self._answering(context) as asker:
            await self._read(asker, params.id)
            try:
                await self._service.engine.cancel(params.id)
            except ConfigError as error:
                raise errors.TaskNotCancelableError(str(error)) from None
            run = self._service.active_runs.get(params.id)
            if run:
                await run.wait_until_stopped()
            return await self._task(asker, params.id)

    async def on_list_tasks(
        self, params: a2a.ListTasksRequest, context: ServerCallContext
    ) -> a2a.ListTasksResponse:
        size = params.page_size if params.HasField("page_size") else _DEFAULT_PAGE_SIZE
        if not 0 < size <= _MAX_PAGE_SIZE:
            raise errors.InvalidParamsError(f"pageSize is from 1 to {_MAX_PAGE_SIZE}.")
        with self._answering(context) as asker:
            ids = await self._matching_ids(asker, params)
            if params.page_token and params.page_token not in ids:
                raise errors.InvalidParamsError("That pageToken is not from this list.")
            rest = ids[ids.index(params.page_token) :] if params.page_token else ids
            page = a2a.ListTasksResponse(page_size=size, total_size=len(ids))
            page.next_page_token = rest[size] if len(rest) > size else ""
            for id in rest[:size]:
                try:
                    page.tasks.append(await self._task(asker, id))
                except HTTPError:  # Another program began it, with a team of the same name.
                    page.total_size -= 1
            for task in () if params.include_artifacts else page.tasks:
                task.ClearField("artifacts")
            return page

    async def _refuse_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.PushNotificationNotSupportedError

    on_create_task_push_notification_config = on_get_task_push_notification_config = _refuse_push
    on_list_task_push_notification_configs = on_delete_task_push_notification_config = _refuse_push

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise errors.UnsupportedOperationError("This agent has only its one card.")

    @contextmanager
    def _answering(self, context: ServerCallContext) -> Iterator[_Asker]:
        """Yield who asks, and turn the server's errors into the protocol's."""
        try:
            self._service.team(context.state["team"])
            yield _Asker(context.state["caller"], context.state["team"])
        except (HTTPError, StoreError) as problem:
            error = self._service.disclosure.as_http_error(problem)
            if error.code == "run_not_found":
                raise errors.TaskNotFoundError from None
            is_clients = error.status < 500 and error.status != 429
            kind = errors.InvalidParamsError if is_clients else errors.InternalError
            raise kind(redact(error.message)) from None

    # Messages

    async def _take(self, asker: _Asker, params: a2a.SendMessageRequest) -> ActiveRun:
        """Begin a message's run, or give it as the answer to its task's question."""
        message = params.message
        if params.configuration.HasField("task_push_notification_config"):
            raise errors.PushNotificationNotSupportedError
        if not message.message_id or not message.parts:
            raise errors.InvalidParamsError("A message needs a messageId, and at least one part.")
        try:
            values = [value_in(part) for part in message.parts]
        except ConfigError as error:
            raise errors.ContentTypeNotSupportedError(error.message) from None
        value = with_files(None, values)
        if message.task_id:
            run = await self._answer(asker, message, value)
        else:
            # A retry has the same message id, and so it comes to the same chat and the same run.
            key = f"{asker.team} {message.message_id}"
            chat = message.context_id or make_run_id(key, asker.caller.owner)
            run = await self._service.start(asker.caller, asker.team, value, chat=chat, idempotency_key=key)
        await run.wait_until_stored()
        return run

    async def _answer(self, asker: _Asker, message: a2a.Message, value: Any) -> ActiveRun:
        service = self._service
        record = await self._read(asker, message.task_id)
        if message.context_id not in ("", context_of(record.id)):
            raise errors.InvalidParamsError("That task belongs to another context.")
        questions = {question.id: question for question in await unanswered_questions(service, record)}
        meant = (
            str(message.metadata["question"])
            if "question" in message.metadata
            else next(iter(questions), None)
        )
        store = service.store
        id = await store.submit(
            question_of_message,
            store.database,
            record.id,
            message.message_id,
            meant if meant in questions else None,
        )
        if id is None:
            raise errors.UnsupportedOperationError("The task has ended, or is not waiting for that answer.")
        if id in questions:  # Otherwise this is a retry of an answer that has been given.
            await give_answer(service, check_answer(service, record, questions[id], value))
        return await service.rejoin(record)

    async def _follow(self, asker: _Asker, run: ActiveRun) -> AsyncGenerator[Event]:
        """Yield a task, its answer as it is written, and its last status. The whole answer is sent again."""
        ids: dict[str, Any] = {"task_id": run.id, "context_id": context_of(run.id)}
        working = a2a.Task(id=run.id, context_id=context_of(run.id))
        working.status.state = a2a.TASK_STATE_WORKING
        yield working
        count = 0
        async for update in run.feed.follow():
            if isinstance(update, Piece):
                piece = a2a.Artifact(artifact_id=ARTIFACT_ID, parts=[a2a.Part(text=update.text)])
                yield a2a.TaskArtifactUpdateEvent(artifact=piece, append=update.offset > 0, **ids)
            elif isinstance(update, Working) and not update.has_ended:
                count += 1
                progress = a2a.Task(id=run.id, context_id=working.context_id, status=working.status)
                say(progress, f"working-{count}", f"{update.agent} is working.")
                yield a2a.TaskStatusUpdateEvent(status=progress.status, **ids)
        task = await task_of(self._service, await run.result())
        for artifact in task.artifacts:
            yield a2a.TaskArtifactUpdateEvent(artifact=artifact, last_chunk=True, **ids)
        yield a2a.TaskStatusUpdateEvent(status=task.status, **ids)

    # Reading

    async def _read(self, asker: _Asker, id: str) -> RunRecord:
        record = await self._service.read_run(asker.caller, id)
        if ServedOrigin.of(record.started).team_name != asker.team:
            raise HTTPError(404, "run_not_found", "There is no such run.")
        return record

    async def _task(self, asker: _Asker, id: str) -> a2a.Task:
        task = await task_of(self._service, await self._read(asker, id))
        if task.status.state != a2a.TASK_STATE_INPUT_REQUIRED:
            return task
        # Its answer may have left the inbox for the journal between the readings of the two.
        return await task_of(self._service, await self._read(asker, id))

    async def _open_run(self, asker: _Asker, id: str) -> RunRecord:
        record = await self._read(asker, id)
        if (await task_of(self._service, record)).status.state not in _OPEN_STATES:
            raise errors.UnsupportedOperationError("The task has ended. Send a message with no taskId.")
        return record

    async def _matching_ids(self, asker: _Asker, params: a2a.ListTasksRequest) -> list[str]:
        service = self._service
        chat = await service.find_chat(asker.caller, params.context_id) if params.context_id else None
        runs = await service.store.list_runs(team=asker.team, owner=asker.caller.owner, chat=chat)
        since = params.status_timestamp_after.ToMilliseconds() / 1000
        return [
            run.id
            for run in runs
            if run.updated >= since and (not params.status or run.status in _STATUSES.get(params.status, ()))
        ]
