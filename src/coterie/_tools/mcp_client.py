"""One run's connection to an MCP server, on the official SDK."""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import IO, TYPE_CHECKING, Any

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError, StepError, first_error
from coterie._foundation.extras import require_extra
from coterie._foundation.names import did_you_mean
from coterie._foundation.redaction import SECRET_NAME, read_key, register_secret
from coterie._team.step_resources import current_resources

if TYPE_CHECKING:
    from mcp import Client

    from coterie._tools.mcp import MCP

MAX_PAGES = 100
_PROBE = 3.0  # seconds
_CLOSED = -32000  # the SDK's code for a connection that has gone


class ToolError(Exception):
    """What a server said when its tool failed."""

    stored_as = "ToolError"


class ConnectionLost(Exception):
    """Whether the call took effect is not known."""

    stored_as = "ConnectionLost"


def connection(server: MCP, identity: str) -> Connection:
    require_extra("mcp", "An MCP server", "mcp")
    if (lent := current_resources.get()) is None:
        raise ConfigError("An MCP tool runs within a run: give it to an agent, or to ctx.step.")
    if identity not in lent.opened:
        lent.opened[identity] = Connection(server)
        lent.cleanup.push_async_callback(lent.opened[identity].close)
    made: Connection = lent.opened[identity]
    return made


class Connection:
    """One task must enter and leave the SDK, so each connection has its own. A lost one is made anew."""

    def __init__(self, server: MCP) -> None:
        self._server = server
        self._ready: asyncio.Future[Client | str] | None = None  # a client, or why there is none
        self._names: list[str] = []
        self._in_doubt = False  # a call was given up on, and the server may be stuck in it
        self._keepers: list[asyncio.Task[None]] = []
        self._log: IO[str] = tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace")  # noqa: SIM115

    async def listed(self, named: Mapping[str, Sequence[str]]) -> dict[str, tuple[str, dict[str, Any]]]:
        """Each tool's description and schema, by name."""

        async def every_page(client: Client) -> dict[str, Any]:
            tools: dict[str, Any] = {}
            cursor = None
            for _ in range(MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools |= {each.name: (each.description or "", each.input_schema) for each in page.tools}
                if (cursor := page.next_cursor) is None:
                    return tools
            raise self._failure(f"lists its tools on more than {MAX_PAGES} pages")

        try:
            async with asyncio.timeout(self._server.timeout):
                listed: dict[str, Any] = await self._use(every_page)
        except TimeoutError:
            raise self._failure(f"did not list its tools within {self._server.timeout:g} s") from None
        self._names = [*listed]
        self._check(named)
        return listed

    def _check(self, named: Mapping[str, Sequence[str]]) -> None:
        for field, names in named.items():
            for name in sorted({*names} - {*self._names}):
                hint = did_you_mean(name, self._names)
                raise ConfigError(f"{field}: {self._server._label} has no tool {name!r}. {hint}")

    async def call(self, name: str, arguments: dict[str, Any], named: Mapping[str, Sequence[str]]) -> Any:
        if named and not self._names:
            await self.listed(named)
        self._check(named)
        result = await self._use(lambda client: client.call_tool(name, arguments))
        text = "\n".join(map(_as_text, result.content))
        if result.is_error:
            raise ToolError(text or "The server gave no reason.")
        return text if text or result.structured_content is None else result.structured_content

    async def close(self) -> None:
        for keeper in self._keepers:
            if not keeper.cancelling():
                keeper.cancel()
        await asyncio.gather(*self._keepers, return_exceptions=True)
        self._log.close()

    async def _use(self, work: Callable[[Client], Awaitable[Any]]) -> Any:
        from mcp import MCPError

        if self._in_doubt:
            await self._drop_if_stuck()
        if self._ready is None or self._keepers[-1].done():
            self._ready = asyncio.get_running_loop().create_future()
            self._keepers.append(asyncio.create_task(self._keep(self._ready)))
        ready, keeper = self._ready, self._keepers[-1]
        if isinstance(client := await asyncio.shield(ready), str):
            raise self._failure(client)
        try:
            return await work(client)
        except asyncio.CancelledError:
            self._in_doubt = True
            raise
        except MCPError as error:
            if error.code != _CLOSED:
                raise ToolError(error.message) from None
            if self._ready is ready:
                self._ready = None
                keeper.cancel()
            raise ConnectionLost(self._failure("went away before it answered").message) from None

    async def _drop_if_stuck(self) -> None:
        """A server that still answers is kept, since it may hold state, such as an open page."""
        ready, keeper = self._ready, self._keepers[-1]
        if ready and ready.done() and not isinstance(client := ready.result(), str):
            try:
                async with asyncio.timeout(min(self._server.timeout / 4, _PROBE)):
                    await client.list_tools(cache_mode="bypass")
            except Exception:
                if self._ready is ready:
                    self._ready = None
                    keeper.cancel()
        self._in_doubt = False

    async def _keep(self, ready: asyncio.Future[Client | str]) -> None:
        try:
            async with self._client() as client:
                ready.set_result(client)
                await asyncio.Future()
        except Exception as error:
            if not ready.done():
                first = first_error(error)
                why = getattr(first, "strerror", None) or str(first).rstrip(".") or type(first).__name__
                ready.set_result(f"could not be {'reached' if self._server.url else 'started'}: {why}")

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Client]:
        import httpx2
        from mcp import Client, StdioServerParameters
        from mcp.client.stdio import stdio_client
        from mcp.client.streamable_http import streamable_http_client

        server = self._server
        for name in (*server.env, *filter(None, [server.api_key_env])):
            if not read_setting(name):
                raise ConfigError(f"{name} is not set, in the environment or in .env")
        async with AsyncExitStack() as stack:
            if server.url:
                key = read_key(server.api_key_env) if server.api_key_env else None
                http = httpx2.AsyncClient(
                    headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=None
                )
                await stack.enter_async_context(http)
                transport = streamable_http_client(
                    server.url, http_client=http, keep_open_on_network_error=True
                )
            else:
                env = {name: read_setting(name) for name in server.env}
                for name, value in env.items():
                    if SECRET_NAME.search(name):
                        register_secret(value)
                program, *args = server.command
                launch = StdioServerParameters(command=program, args=args, env=env, cwd=server.cwd)
                transport = stdio_client(launch, errlog=self._log)  # type: ignore[arg-type]
            yield await stack.enter_async_context(Client(transport))

    def _failure(self, what: str) -> StepError:
        self._log.seek(max(self._log.seek(0, 2) - 2000, 0))
        last = self._log.read().strip().rpartition("\n")[2][-300:]
        return StepError(
            f"The MCP server {self._server._label} {what}.{f' It last wrote: {last}' if last else ''}"
        )


def _as_text(part: Any) -> str:
    text = getattr(getattr(part, "resource", part), "text", None)
    if text is not None:
        return str(text)
    return (
        f"[A link to {part.uri}]"
        if part.type == "resource_link"
        else f"[{part.type} left out: it is not text]"
    )
