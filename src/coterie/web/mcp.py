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

from ..errors import nearest
from ..jsonvalue import adapter, as_text, tidy
from ..keys import redact
from ..member import Declared, Member
from ..runtime.blocking import on_signal
from ..runtime.replaying import task_type
from ..tools.toolbox import legal_name
from .guard import Refusal
from .replies import unfinished
from .service import Service


def mcp_server(service: Service) -> Server[Any]:
    names = {legal_name(name): name for name in service.teams}
    tools = [_tool(legal, name, service.teams[name]) for legal, name in names.items()]

    async def list_tools(context: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            text, failed = await answer(params.name, params.arguments or {}), False
        except Refusal as refusal:
            text, failed = redact(refusal.message), True
        return types.CallToolResult(content=[types.TextContent(type="text", text=text)], is_error=failed)

    async def answer(name: str, arguments: dict[str, Any]) -> str:
        if name not in names:
            raise Refusal(404, "", f"There is no tool {name!r:.80}. {nearest(name, names)}")
        if arguments.keys() != {"task"}:
            raise Refusal(400, "", "It takes one argument, `task`.")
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
    about = team.description if isinstance(team, Declared) else (team.__doc__ or "").strip()
    task = tidy(adapter(str if task_type(team) is Any else task_type(team)).json_schema())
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
