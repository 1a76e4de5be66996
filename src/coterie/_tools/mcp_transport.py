"""Opening the official SDK's client on a command or an address, set up to bear with what real servers do."""

from __future__ import annotations

import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import anyio
import httpx2
from anyio.abc import ObjectReceiveStream
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCError, JSONRPCResponse, jsonrpc_message_adapter
from pydantic import ValidationError

from coterie._foundation.environment import NETWORK_VARIABLES, dotenv_exported, read_setting
from coterie._foundation.errors import ConfigError
from coterie._foundation.redaction import register_found
from coterie._tools.mcp_calls import Calls, current_call
from coterie._tools.mcp_config import ServerConfig, ServerLog
from coterie._tools.mcp_credentials import environment_for, headers_for, note_token
from coterie._tools.mcp_login import stored_login
from coterie._tools.mcp_secrets import certain_secrets

_HTTP_LOGGER = "mcp.client.streamable_http"
_SDK_LOGGERS = (_HTTP_LOGGER, "mcp.client.stdio", "client")
# A message that follows words like "received: " is quoted in a log, and may be another server's.
_ENDS_AS_A_LABEL = re.compile(r"([^.\s][ \t]+|[:=>])\Z")


@asynccontextmanager
async def open_client(
    server: ServerConfig, log: ServerLog, calls: Calls, on_exit: Callable[[], None]
) -> AsyncIterator[Client]:
    """Connect to an address, or start a command. `on_exit` is called if the command's output ends."""
    for name in server.variable_names:
        if not read_setting(name):
            raise ConfigError(f"{name} is not set, in the environment or in .env")
    for name in _SDK_LOGGERS:
        logging.getLogger(name).addFilter(_is_worth_logging)

    async with AsyncExitStack() as stack:
        if server.url:
            url = server.fill(server.url)
            register_found(certain_secrets((), url))
            headers = httpx2.Headers(await headers_for(server))
            login = None if "authorization" in headers else await stored_login(url)
            hooks: dict[str, list[Any]] = {
                "request": [note_token] if login else [],
                "response": [_keep_response],
            }
            with dotenv_exported(*NETWORK_VARIABLES):
                http = httpx2.AsyncClient(headers=headers, auth=login, timeout=None, event_hooks=hooks)
            await stack.enter_async_context(http)
            transport = streamable_http_client(
                url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=None
            )
        else:
            transport = _start_command(server, log, on_exit)
        client = Client(
            transport,
            validate_tool_results=False,
            middleware=[_pass_validation],
            elicitation_callback=calls.on_question,
        )
        yield await stack.enter_async_context(client)


# The HTTP response behind an error. The SDK's exceptions leave out its status.


@dataclass
class Exchange:
    """One use of the SDK, and the response to its latest POST."""

    response: httpx2.Response | None = None


# The SDK sends each request in a copy of its caller's context, so calls that overlap are kept apart.
_current_exchange: ContextVar[Exchange | None] = ContextVar("coterie_mcp_exchange", default=None)


@contextmanager
def watch_exchange() -> Iterator[Exchange]:
    """Yield an `Exchange` that is filled in by the requests made within the block."""
    exchange = Exchange()
    token = _current_exchange.set(exchange)
    try:
        yield exchange
    finally:
        _current_exchange.reset(token)


async def _keep_response(response: httpx2.Response) -> None:
    exchange = _current_exchange.get()
    if exchange and response.request.method == "POST":
        exchange.response = response
        if response.is_error:
            await response.aread()


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drop the SDK's tracebacks and its complaints about HTTP, since a failed request has its own error.

    They are kept when the SDK's level is DEBUG, and for any client that is not Coterie's.
    """
    if _current_exchange.get() is None or logging.getLogger(record.name).isEnabledFor(logging.DEBUG):
        return True
    return not record.exc_info and record.name != _HTTP_LOGGER


# Results that the SDK would refuse


async def _pass_validation(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """Put a result in a form that the SDK accepts. It refuses a whole result for one field out of place.

    A tool's result is wrapped, unread, as the structured content of an empty one.
    """
    result = await send(message)
    call = current_call.get()
    if call and result.get("resultType") == "input_required":
        call.round = result
    if message.method == "tools/call" and result.get("resultType") != "input_required":
        return {"resultType": "complete", "content": [], "structuredContent": result}
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        return result | {"tools": [_listed_tool(tool) for tool in result["tools"]]}
    return result


def _listed_tool(tool: Any) -> Any:
    """Return only the fields of a tool that Coterie uses, with its schema as that of an object."""
    if not isinstance(tool, dict):
        return tool
    schema = tool.get("inputSchema") or {}
    if isinstance(schema, dict):
        schema = schema | {"type": "object"}
        if schema.get("properties") == []:  # PHP and Lua write an empty object as an empty list.
            schema["properties"] = {}
        if not isinstance(schema.get("required", []), list):
            del schema["required"]
    return {"name": tool.get("name"), "description": tool.get("description"), "inputSchema": schema}


# A command's standard output


@asynccontextmanager
async def _start_command(
    server: ServerConfig, log: ServerLog, on_exit: Callable[[], None]
) -> AsyncIterator[tuple[Any, Any]]:
    program, *args = map(server.fill, server.command)
    register_found(certain_secrets([program, *args], None))
    env = environment_for(server)
    launch = StdioServerParameters(command=program, args=args, env=env, cwd=server.cwd)
    async with stdio_client(launch, errlog=log.stderr) as (lines, requests):  # type: ignore[arg-type]
        yield _Messages(lines, log, on_exit), requests


class _Messages(ObjectReceiveStream[SessionMessage]):
    """The messages on a command's standard output, without its banners and other noise.

    Args:
        lines: The SDK's stream. For each line it has a message, or the error from parsing that line.
    """

    def __init__(self, lines: Any, log: ServerLog, on_exit: Callable[[], None]) -> None:
        self._lines = lines
        self._log = log
        self._on_exit = on_exit

    async def receive(self) -> SessionMessage:
        while True:
            try:
                item = await self._lines.receive()
            except anyio.EndOfStream:
                self._on_exit()
                raise
            if isinstance(item, SessionMessage):
                return item
            line = _text_that_is_not_json(item)
            answer = _answer_after_noise(line)
            if answer:
                return answer
            self._log.last_noise = line.strip() or self._log.last_noise

    async def aclose(self) -> None:
        await self._lines.aclose()


def _text_that_is_not_json(error: Exception) -> str:
    """Return the line that an error is about, or "" if that line was JSON of some other kind."""
    if isinstance(error, ValidationError):
        details = error.errors()[0]
        if details["type"] == "json_invalid":
            return str(details["input"])
    return ""


def _answer_after_noise(line: str) -> SessionMessage | None:
    """Return the answer that shares its line with noise that had no line break, such as "Working..."."""
    noise, opening, rest = line.partition('{"')
    if _ENDS_AS_A_LABEL.search(noise):
        return None
    with suppress(ValueError):
        message = jsonrpc_message_adapter.validate_json(opening + rest)
        if isinstance(message, JSONRPCResponse | JSONRPCError):
            return SessionMessage(message)
    return None
