"""A real MCP server that lists one tool a page: over stdio, or over HTTP on the socket that it is handed."""

import asyncio
import os
import socket
import sys
import time
from pathlib import Path

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ListToolsResult, PaginatedRequestParams

server = MCPServer("tests", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="shop.stock")
def stock(item: str) -> str:
    """How many of an item the shop has in stock."""
    return f"There are 4071 of {item} in stock."


@server.tool()
async def act(how: str):
    if how == "die":
        os._exit(1)
    if how == "hang":
        await asyncio.sleep(1000)
    if how == "block":
        time.sleep(1000)
    if how == "fail":
        raise ToolError("out of paper")
    if how == "photograph":
        return Image(path="photo.png")
    return Image(data=b"png", format="png") if how == "draw" else os.environ.get(how, "unset")


async def paged(context, params):
    tools, at = await server.list_tools(), int((params and params.cursor) or 0)
    return ListToolsResult(tools=tools[at : at + 1], next_cursor=str(at + 1) if at + 1 < len(tools) else None)


def guarded(app):
    async def check(scope, receive, send):
        if scope["type"] == "http" and (b"authorization", b"Bearer s3cret-t0ken") not in scope["headers"]:
            await send({"type": "http.response.start", "status": 401})
            await send({"type": "http.response.body"})
        else:
            await app(scope, receive, send)

    return check


if __name__ == "__main__":
    server._lowlevel_server.add_request_handler("tools/list", PaginatedRequestParams, paged)
    with Path("started").open("a", encoding="utf-8") as file:
        print(os.getpid(), file=file)
    if sys.argv[1:]:
        config = uvicorn.Config(guarded(server.streamable_http_app()), log_level="error")
        uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
