"""Serving each team as a tool of the Model Context Protocol, over HTTP or standard input and output."""

from __future__ import annotations

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import asynccontextmanager
from hashlib import sha256
from importlib.metadata import version
from typing import IO, Any

import anyio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.types import ASGIApp

from coterie._foundation.blocking import on_signal
from coterie._foundation.json_reader import JsonReader
from coterie._foundation.jsonvalue import strip_titles
from coterie._foundation.names import did_you_mean
from coterie._foundation.redaction import redact
from coterie._http.guard import MAX_BODY, HTTPError
from coterie._server.active_runs import ActiveRun
from coterie._server.answers import check_answer, give_answer, unanswered_questions
from coterie._server.callers import Caller, caller_of
from coterie._server.feed import Working
from coterie._server.mcp_forms import answer_in, form_of
from coterie._server.service import Service
from coterie._team.member import Member
from coterie._team.task import task_type
from coterie._tools.toolbox import provider_safe_name
from coterie._types.record import RunRecord
from coterie._types.warnings import RunWarning

_EXIT_INTERRUPTED = 130
# Progress is sent at least this often, in seconds.
_PROGRESS_INTERVAL = 1.0
# The last results have this many seconds to be written, since the MCP library does not say when they are.
_WRITE_TIME = 0.5
# A tool's name has at most 64 characters, which leaves room for these.
_NAME_START_LENGTH = 55
_NAME_HASH_LENGTH = 8


@asynccontextmanager
async def open_http_handler(service: Service) -> AsyncIterator[ASGIApp]:
    """Yield the ASGI app that speaks MCP over HTTP. It keeps no sessions, so a restart loses none."""
    manager = StreamableHTTPSessionManager(
        _make_server(service), stateless=True, max_request_body_size=MAX_BODY
    )
    async with manager.run():
        yield manager.handle_request


async def serve_stdio(service: Service, out: IO[str]) -> None:
    """Speak MCP on standard input and `out`, until the input ends or a signal stops the process."""
    server = _make_server(service)
    interrupted = asyncio.Event()

    async def exit_when_interrupted() -> None:
        await interrupted.wait()
        had_runs = bool(service.active_runs)
        await service.active_runs.suspend()
        if had_runs:
            await asyncio.sleep(_WRITE_TIME)
        os._exit(_EXIT_INTERRUPTED)  # An ordinary exit would wait for the thread that reads the input.

    def stop() -> None:
        service.active_runs.stop()
        interrupted.set()

    on_signal(signal.SIGINT, stop)
    on_signal(signal.SIGTERM, stop)
    exit_task = asyncio.create_task(exit_when_interrupted())
    async with service.opened(), stdio_server(stdout=anyio.wrap_file(out)) as (read_stream, write_stream):
        await server.run(read_stream, write_stream, server.create_initialization_options())
    exit_task.cancel()


def _make_server(service: Service) -> Server[Any]:
    tools = _TeamTools(service)
    server: Server[Any] = Server(
        "coterie", version=version("coterie"), on_list_tools=tools.list_tools, on_call_tool=tools.call_tool
    )
    server.add_notification_handler(
        "notifications/cancelled", types.CancelledNotificationParams, tools.on_cancelled
    )
    return server


class _TeamTools:
    """Offers one tool for each team. A tool takes one argument, `task`, and returns the team's output."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._team_names = {_tool_name(name, service.teams): name for name in service.teams}
        """The name of each team, by the name of its tool."""
        self._request_ids: dict[ActiveRun, tuple[str | None, object]] = {}
        """The owner and the id of the request that waits for each run."""
        self._tools = [
            types.Tool(
                name=tool_name,
                description=service.description_of(team_name),
                input_schema=_input_schema(service.teams[team_name]),
            )
            for tool_name, team_name in self._team_names.items()
        ]

    async def list_tools(self, context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._tools)

    async def call_tool(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        """A client that takes questions is asked the team's. For any other, a waiting run is an error."""
        disclosure = self._service.disclosure
        try:
            if params.request_state:
                record = await self._service.read_run(self._caller(context), params.request_state)
                record, may_ask = await self._take_replies(record, params.input_responses or {}, context)
            else:
                record = await self._wait_for(await self._start(context, params), context)
                may_ask = _takes_questions(context)
            while may_ask and (questions := await unanswered_questions(self._service, record)):
                forms = {question.id: form_of(question) for question in questions}
                if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    requests = {id: types.ElicitRequest(params=form) for id, form in forms.items()}
                    return types.InputRequiredResult(input_requests={**requests}, request_state=record.id)
                replies = {
                    id: await context.session.elicit_form(
                        form.message, form.requested_schema, context.request_id
                    )
                    for id, form in forms.items()
                }
                record, may_ask = await self._take_replies(record, replies, context)
            output = disclosure.output_text(record)
        except HTTPError as error:  # An MCP client is shown only the message.
            return _text_result([redact(error.message)], is_error=True)
        # The warnings are text, and not metadata, so that the model which called the tool reads them.
        warnings = [f"Warning: {RunWarning(**warning)}" for warning in disclosure.warnings(record)]
        return _text_result([output, *warnings], is_error=False)

    async def on_cancelled(
        self, context: ServerRequestContext[Any], params: types.CancelledNotificationParams
    ) -> None:
        """Let a retry have the run of a call that a client of an older protocol has given up on over HTTP.

        Without sessions, the id may be that of another client's call. So the run is never cancelled for this.
        """
        owner = self._caller(context).owner
        for run, request in self._request_ids.items():
            if context.request is not None and request == (owner, params.request_id):
                self._service.left_runs.add(run, owner, cancels=False)

    async def _start(
        self, context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> ActiveRun:
        if params.name not in self._team_names:
            suggestion = did_you_mean(params.name, self._team_names)
            raise HTTPError(404, "unknown_tool", f"There is no tool {params.name!r:.80}. {suggestion}")
        arguments = params.arguments or {}
        if arguments.keys() != {"task"}:
            raise HTTPError(400, "invalid_request", "It takes one argument, `task`.")
        team_name = self._team_names[params.name]
        return await self._service.start(
            self._caller(context), team_name, arguments["task"], user=_user_of(params)
        )

    async def _take_replies(
        self, record: RunRecord, replies: Mapping[str, object], context: ServerRequestContext[Any]
    ) -> tuple[RunRecord, bool]:
        """Answer a run and wait for it. Return its record, and whether no question was turned down."""
        service = self._service
        questions = [each for each in await unanswered_questions(service, record) if each.id in replies]
        values = [answer_in(question, replies[question.id]) for question in questions]
        pairs = [pair for pair in zip(questions, values, strict=True) if pair[1] is not None]
        for answer in [check_answer(service, record, *pair) for pair in pairs]:
            await give_answer(service, answer)
        return await self._wait_for(await service.rejoin(record), context), len(pairs) == len(questions)

    async def _wait_for(self, run: ActiveRun, context: ServerRequestContext[Any]) -> RunRecord:
        """Return a run's record. Meanwhile send progress, by which a client knows not to time out."""
        owner = self._caller(context).owner
        self._request_ids[run] = (owner, context.request_id)
        count = 0
        message = "The team is working."
        try:
            async for update in run.feed.follow(_PROGRESS_INTERVAL):
                if isinstance(update, Working) and not update.has_ended:
                    message = f"{update.agent} is working."
                elif update is not None:
                    continue
                count += 1
                await context.session.report_progress(count, message=message)
            return await run.result()
        except asyncio.CancelledError:
            self._service.left_runs.add(run, owner)
            raise
        finally:
            self._request_ids.pop(run, None)

    def _caller(self, context: ServerRequestContext[Any]) -> Caller:
        """On standard input there is no request, and the caller is whoever started the server."""
        return self._service.default_caller if context.request is None else caller_of(context.request)


def _takes_questions(context: ServerRequestContext[Any]) -> bool:
    """Under the older protocol a question is a request of the server's, for which HTTP needs a session."""
    capabilities = context.session.client_capabilities
    can_be_asked = context.protocol_version in MODERN_PROTOCOL_VERSIONS or context.session.can_send_request
    return bool(can_be_asked and capabilities and capabilities.elicitation is not None)


def _user_of(params: types.CallToolRequestParams) -> str | None:
    """Return the user whom a call is for. It is read from `_meta`, which a client sets and a model cannot."""
    user = (params.meta or {}).get("user")
    if user is not None and not isinstance(user, str):
        raise HTTPError(400, "invalid_request", "`user` in `_meta` should be text.")
    return user


def _tool_name(team_name: str, all_team_names: Collection[str]) -> str:
    """Return the name of a team's tool. If making it safe would make it another's, it gets a hash."""
    safe_name = provider_safe_name(team_name)
    is_shared = any(provider_safe_name(other) == safe_name for other in all_team_names if other != team_name)
    if safe_name == team_name or not is_shared:
        return safe_name
    name_hash = sha256(team_name.encode()).hexdigest()
    return f"{safe_name[:_NAME_START_LENGTH]}_{name_hash[:_NAME_HASH_LENGTH]}"


def _text_result(texts: list[str], *, is_error: bool) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(type="text", text=text) for text in texts]
    return types.CallToolResult(content=content, is_error=is_error)


def _input_schema(team: Member[Any]) -> dict[str, Any]:
    """Return the JSON Schema of a tool's arguments. The task is text unless the team asks for a type."""
    annotation = task_type(team)
    if annotation is Any:
        annotation = str
    task_schema = strip_titles(JsonReader(annotation).json_schema())
    schema = {"type": "object", "properties": {"task": task_schema}, "required": ["task"]}
    if "$defs" in task_schema:
        # References are resolved from the root of a schema, so the definitions have to move there.
        schema["$defs"] = task_schema.pop("$defs")
    return schema
