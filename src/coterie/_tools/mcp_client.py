"""One run's connection to an MCP server, on the official SDK.

The SDK is an optional extra and is slow to load, so it is imported only once a run connects.
"""

from __future__ import annotations

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple, TypeVar

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError, StepError, first_error
from coterie._foundation.extras import require_extra
from coterie._foundation.jsonvalue import digest, encode_json
from coterie._foundation.names import did_you_mean
from coterie._foundation.redaction import SECRET_NAME, read_key, redact, redact_words, register_secret
from coterie._team.step_resources import current_resources
from coterie._tools.mcp_secrets import private_words, public_label

if TYPE_CHECKING:
    from mcp import Client

T = TypeVar("T")

# A server may list its tools on this many pages.
MAX_PAGES = 100
# A server that may be stuck gets at most this many seconds to show that it still answers.
_PROBE_TIMEOUT = 3.0
# This is the SDK's error code for a connection that has gone.
_CONNECTION_CLOSED = -32000
# An error quotes the end of the server's last line on stderr, which is looked for in the log's last bytes.
_LOG_TAIL_BYTES = 2000
_QUOTED_CHARS = 300

# The names of the tools that the user has listed, under the field of `MCP` that lists them.
NamedTools = Mapping[str, Sequence[str]]
# The description and the schema of each of a server's tools, by its name. Runs record it in this form.
ToolListing = dict[str, tuple[str, dict[str, Any]]]


class ToolError(Exception):
    """A server's tool failed. The message is what the server said."""

    stored_as = "ToolError"


class ConnectionLost(Exception):
    """A server went away during a call, so it is not known whether the call took effect."""

    stored_as = "ConnectionLost"


@dataclass(frozen=True)
class ServerConfig:
    """How to reach a server. The attributes are those fields of `MCP` that have the same names."""

    command: Sequence[str]
    url: str | None
    cwd: str | Path | None
    env: Sequence[str]
    api_key_env: str | None
    timeout: float

    @cached_property
    def identity(self) -> str:
        """A hash that tells this server from others. Stored steps hold it, so its form is fixed.

        It covers the names of variables and never their values, which may be secrets.
        """
        return digest(encode_json((self.command, self.url, self.cwd, list(self.env), self.api_key_env)))

    @property
    def label(self) -> str:
        """A short name without secrets, such as "python shop.py". It is fixed, as stored steps hold it."""
        return public_label(self.command, self.url)

    @property
    def variable_names(self) -> list[str]:
        """The environment variables that must be set before connecting."""
        names = list(self.env)
        if self.api_key_env:
            names.append(self.api_key_env)
        return names


def connection_to(server: ServerConfig) -> Connection:
    """Return the current run's connection to a server. It is closed when the run ends or pauses."""
    require_extra("mcp", "An MCP server", "mcp")
    resources = current_resources.get()
    if resources is None:
        raise ConfigError("An MCP tool runs within a run: give it to an agent, or to ctx.step.")
    connection: Connection | None = resources.opened.get(server.identity)
    if connection is None:
        connection = Connection(server)
        resources.opened[server.identity] = connection
        resources.cleanup.push_async_callback(connection.close)
    return connection


class Connection:
    """A run's use of one server. It opens a session when it needs one, and another if that one is lost."""

    def __init__(self, server: ServerConfig) -> None:
        self._server = server
        self._tool_names: list[str] = []
        self._session: _Session | None = None
        self._all_sessions: list[_Session] = []  # A session that was dropped may still be shutting down.
        self._may_be_stuck = False  # A call was given up on, and the server may still be busy with it.
        self._stderr: IO[str] = tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace")  # noqa: SIM115

    async def list_tools(self, named_tools: NamedTools) -> ToolListing:
        """Return the server's tools. Raise `ConfigError` if one of `named_tools` is not among them."""
        try:
            async with asyncio.timeout(self._server.timeout):
                listing = await self._request(self._list_every_page)
        except TimeoutError:
            raise self._server_error(f"did not list its tools within {self._server.timeout:g} s") from None
        self._tool_names = list(listing)
        self._check_names(named_tools)
        return listing

    async def call_tool(self, name: str, arguments: dict[str, Any], named_tools: NamedTools) -> Any:
        """Call a tool, and return its text, or its structured content if it gave no text."""
        if named_tools and not self._tool_names:
            await self.list_tools(named_tools)
        self._check_names(named_tools)

        result = await self._request(lambda client: client.call_tool(name, arguments))
        text = "\n".join(_content_as_text(part) for part in result.content)
        if result.is_error:
            raise ToolError(text or "The server gave no reason.")
        if not text and result.structured_content is not None:
            return result.structured_content
        return text

    async def close(self) -> None:
        """End every session, and wait until any process that it started has gone."""
        tasks = [session.task for session in self._all_sessions]
        for task in tasks:
            if not task.cancelling():  # A second cancellation would cut its cleanup short.
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._stderr.close()

    async def _list_every_page(self, client: Client) -> ToolListing:
        listing: ToolListing = {}
        cursor = None
        for _ in range(MAX_PAGES):
            page = await client.list_tools(cursor=cursor)
            for tool in page.tools:
                listing[tool.name] = (tool.description or "", tool.input_schema)
            cursor = page.next_cursor
            if cursor is None:
                return listing
        raise self._server_error(f"lists its tools on more than {MAX_PAGES} pages")

    def _check_names(self, named_tools: NamedTools) -> None:
        """Raise `ConfigError` for an unknown name, since a misspelt one would leave its tool unguarded."""
        for field, names in named_tools.items():
            unknown_names = set(names).difference(self._tool_names)
            if unknown_names:
                name = min(unknown_names)
                hint = did_you_mean(name, self._tool_names)
                raise ConfigError(f"{field}: {self._server.label} has no tool {name!r}. {hint}")

    # Keeping a session that works

    async def _request(self, send: Callable[[Client], Awaitable[T]]) -> T:
        """Call `send` with a connected client, and turn the SDK's errors into Coterie's."""
        from mcp import MCPError

        if self._may_be_stuck:
            await self._drop_session_if_stuck()
        session = self._current_session()
        # Other calls may be waiting for the same client, so cancelling this one must not cancel that wait.
        client = await asyncio.shield(session.client)
        if isinstance(client, _ConnectFailure):
            verb = "reached" if self._server.url else "started"
            raise self._server_error(f"could not be {verb}: {self._without_secrets(client.reason)}")
        try:
            return await send(client)
        except asyncio.CancelledError:
            self._may_be_stuck = True
            raise
        except MCPError as error:
            if error.code != _CONNECTION_CLOSED:
                raise ToolError(error.message) from None
            self._drop_session(session)
            raise ConnectionLost(self._server_error("went away before it answered").message) from None

    def _current_session(self) -> _Session:
        """Return the session to use, after starting one if there is none or it has ended."""
        if self._session is None or self._session.task.done():
            self._session = _Session(self._server, self._stderr)
            self._all_sessions.append(self._session)
        return self._session

    async def _drop_session_if_stuck(self) -> None:
        """Probe the server. One that still answers is kept, since it may hold state, such as an open page."""
        session = self._session
        if session is not None and not await session.passes_probe():
            self._drop_session(session)
        self._may_be_stuck = False

    def _drop_session(self, session: _Session) -> None:
        """End a session, unless another call has dropped it already."""
        if self._session is session:
            self._session = None
            session.task.cancel()

    def _server_error(self, problem: str) -> StepError:
        """Return an error that names the server and quotes the last line that it wrote to stderr."""
        message = f"{problem}."
        log_size = self._stderr.seek(0, os.SEEK_END)
        self._stderr.seek(max(log_size - _LOG_TAIL_BYTES, 0))
        last_line = self._stderr.read().strip().rpartition("\n")[2]
        if last_line:
            # The cut comes last, since a part of a secret would not be recognised.
            message += f" It last wrote: {self._without_secrets(last_line)[-_QUOTED_CHARS:]}"
        return StepError(f"The MCP server {self._server.label} {message}")

    def _without_secrets(self, text: str) -> str:
        """Return a text that may quote the server's command or address, without their secrets."""
        return redact_words(redact(text), private_words(self._server.command, self._server.url))


class _ConnectFailure(NamedTuple):
    reason: str


class _Session:
    """One open client of the SDK. The task that enters a client must also leave it, so each has its own.

    Attributes:
        client: The client once it has connected, or why it could not.
        task: The task that holds it open. Cancelling it ends the session.
    """

    def __init__(self, server: ServerConfig, stderr: IO[str]) -> None:
        self._server = server
        self.client: asyncio.Future[Client | _ConnectFailure] = asyncio.get_running_loop().create_future()
        self.task = asyncio.create_task(self._hold_open(stderr))

    async def passes_probe(self) -> bool:
        """Return False if the server has connected and now fails to answer a small request in time."""
        if not self.client.done():
            return True
        client = self.client.result()
        if isinstance(client, _ConnectFailure):
            return True
        try:
            # The probe takes its time from the next call, so it leaves most of the timeout to that call.
            async with asyncio.timeout(min(self._server.timeout / 4, _PROBE_TIMEOUT)):
                await client.list_tools(cache_mode="bypass")
        except Exception:
            return False
        return True

    async def _hold_open(self, stderr: IO[str]) -> None:
        try:
            async with _open_client(self._server, stderr) as client:
                self.client.set_result(client)
                await asyncio.Future()  # This waits until the task is cancelled.
        except Exception as error:
            if not self.client.done():
                cause = first_error(error)
                reason = getattr(cause, "strerror", None) or str(cause).rstrip(".") or type(cause).__name__
                self.client.set_result(_ConnectFailure(reason))


@asynccontextmanager
async def _open_client(server: ServerConfig, stderr: IO[str]) -> AsyncIterator[Client]:
    """Connect to the server's address, or start its command, and yield the SDK's client."""
    import httpx2
    from mcp import Client, StdioServerParameters
    from mcp.client.stdio import stdio_client
    from mcp.client.streamable_http import streamable_http_client

    for name in server.variable_names:
        if not read_setting(name):
            raise ConfigError(f"{name} is not set, in the environment or in .env")
    async with AsyncExitStack() as stack:
        if server.url:
            http = httpx2.AsyncClient(headers=_auth_headers(server), timeout=None)
            await stack.enter_async_context(http)
            transport = streamable_http_client(server.url, http_client=http, keep_open_on_network_error=True)
        else:
            program, *args = server.command
            env = _command_environment(server)
            launch = StdioServerParameters(command=program, args=args, env=env, cwd=server.cwd)
            transport = stdio_client(launch, errlog=stderr)  # type: ignore[arg-type]
        yield await stack.enter_async_context(Client(transport))


def _auth_headers(server: ServerConfig) -> dict[str, str]:
    key = read_key(server.api_key_env) if server.api_key_env else None
    if not key:
        return {}
    return {"Authorization": f"Bearer {key}"}


def _command_environment(server: ServerConfig) -> dict[str, str]:
    """Return the variables to pass on to a command. Secrets among them are redacted from then on."""
    env = {name: read_setting(name) for name in server.env}
    for name, value in env.items():
        if SECRET_NAME.search(name):
            register_secret(value)
    return env


def _content_as_text(part: Any) -> str:
    """Return the text of one part of a result, or a note that stands in for a part that has none."""
    content = getattr(part, "resource", part)  # An embedded resource has its text one level down.
    text = getattr(content, "text", None)
    if text is not None:
        return str(text)
    if part.type == "resource_link":
        return f"[A link to {part.uri}]"
    return f"[{part.type} left out: it is not text]"
