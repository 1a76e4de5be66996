"""Each team as a tool of the Model Context Protocol."""

from __future__ import annotations

import asyncio
import os
import signal
from importlib.metadata import version
from typing import IO, Any

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server

from coterie._foundation.blocking import on_signal
from coterie._foundation.jsonvalue import as_text, strip_titles, type_adapter
from coterie._foundation.names import did_you_mean
from coterie._foundation.redaction import redact
from coterie._http.guard import HTTPError
from coterie._server.replies import unfinished
from coterie._server.service import Service
from coterie._team.member import DeclaredMember, Member
from coterie._team.task import task_type
from coterie._tools.toolbox import provider_safe_name


def mcp_server(service: Service) -> Server[Any]:
    names = {provider_safe_name(name): name for name in service.teams}
    tools = [_tool(legal, name, service.teams[name]) for legal, name in names.items()]

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            text, failed = await answer(params.name, params.arguments or {}), False
        except HTTPError as refusal:
            text, failed = redact(refusal.message), True
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    async def answer(name: str, arguments: dict[str, Any]) -> str:
        if name not in names:
            raise HTTPError(404, "", f"There is no tool {name!r:.80}. {did_you_mean(name, names)}")
        if arguments.keys() != {"task"}:
            raise HTTPError(400, "", "It takes one argument, `task`.")
        job = service.start(names[name], arguments["task"])
        try:
            run = await job.result()
        except asyncio.CancelledError:
            job.task.cancel()
            raise
        if run.status != "done":
            raise unfinished(run)
        return as_text(run.output)

    return Server("coterie", version=version("coterie"), on_list_tools=list_tools, on_call_tool=call_tool)


def _tool(legal: str, name: str, team: Member[Any]) -> types.Tool:
    about = team.description if isinstance(team, DeclaredMember) else (team.__doc__ or "").strip()
    task = strip_titles(type_adapter(str if task_type(team) is Any else task_type(team)).json_schema())
    shared = {"$defs": task.pop("$defs")} if "$defs" in task else {}
    schema = {"type": "object", "properties": {"task": task}, "required": ["task"], **shared}
    return types.Tool(
        name=legal, description=about or f"Give a task to the team {name}.", input_schema=schema
    )


async def serve_stdio(service: Service, out: IO[str]) -> None:
    server, stopping = mcp_server(service), asyncio.Event()

    async def stop() -> None:
        await stopping.wait()
        await service.suspend()
        os._exit(130)  # the thread that waits for input cannot be ended

    for number in (signal.SIGINT, signal.SIGTERM):
        on_signal(number, stopping.set)
    stopper = asyncio.create_task(stop())
    async with service.opened(), stdio_server(stdout=anyio.wrap_file(out)) as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())
    stopper.cancel()
