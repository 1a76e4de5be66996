"""One session with an MCP server, from connecting to closing."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from mcp import Client, MCPError
from mcp.client.oauth import OAuthError

from coterie._foundation.errors import first_error
from coterie._tools.mcp_calls import Calls, current_call
from coterie._tools.mcp_config import ServerConfig, ServerLog
from coterie._tools.mcp_errors import Fault, Problem, diagnose, sign_in_problem
from coterie._tools.mcp_transport import Exchange, open_client, watch_exchange

T = TypeVar("T")

# A server that may be stuck gets at most this many seconds to show that it still answers.
_PROBE_TIMEOUT = 3.0
# An HTTP server gets at most this many seconds to take note that a session is over.
_CLOSE_TIMEOUT = 3.0


class Session:
    """One open client of the SDK. The task that enters a client must also leave it, so each has its own.

    Attributes:
        task: The task that holds the client open.
        is_usable: Whether it takes new requests. Once it does not, it ends with the last request under way.
    """

    def __init__(self, server: ServerConfig, log: ServerLog, calls: Calls) -> None:
        self.is_usable = True
        self._server = server
        self._client: asyncio.Future[Client | Problem] = asyncio.get_running_loop().create_future()
        self._requests_under_way = 0
        self._is_ending = False
        self._may_be_stuck = False  # A request was given up on, and the server may still be busy with it.
        self.task = asyncio.create_task(self._hold_open(log, calls))

    async def request(self, send: Callable[[Client], Awaitable[T]]) -> T | Problem:
        """Call `send` with the connected client, and return its result or why it failed."""
        self._requests_under_way += 1
        try:
            # Other requests may be waiting for the same client, so cancelling this one must not cancel that.
            client = await asyncio.shield(self._client)
            if isinstance(client, Problem):
                return client
            return await self._send(client, send)
        finally:
            self._requests_under_way -= 1
            if not self.is_usable and not self._requests_under_way:
                self.end()

    async def end_if_stuck(self) -> None:
        """Probe a server that may be stuck. One that answers is kept, since it may hold state."""
        if not self._may_be_stuck or not self.is_usable:
            return
        try:
            # The probe takes its time from the next call, so it leaves most of the timeout to that call.
            async with asyncio.timeout(min(self._server.timeout / 4, _PROBE_TIMEOUT)):
                await self.request(lambda client: client.list_tools(cache_mode="bypass"))
        except Exception:
            self.end()
        self._may_be_stuck = False

    def end(self) -> None:
        """Begin to close the session. `task` is done once it has closed."""
        self.is_usable = False
        if self._is_ending:
            return
        self._is_ending = True
        self.task.cancel()
        # The SDK waits for good for an HTTP server to confirm the end, unless it is cancelled again. It stops
        # a command within seconds by itself, and a second cancellation would leave the process running.
        if self._server.url:
            seconds = min(self._server.timeout, _CLOSE_TIMEOUT)
            timer = asyncio.get_running_loop().call_later(seconds, self.task.cancel)
            self.task.add_done_callback(lambda _: timer.cancel())

    async def _send(self, client: Client, send: Callable[[Client], Awaitable[T]]) -> T | Problem:
        with watch_exchange() as exchange:
            try:
                return await send(client)
            except asyncio.CancelledError:
                self._may_be_stuck = True
                raise
            except MCPError as error:
                problem = diagnose(error, exchange.response)
            except OAuthError as error:
                problem = sign_in_problem(error)
        if problem.fault in (Fault.SESSION_EXPIRED, Fault.DISCONNECTED):
            self._stop_using()
        return problem

    def _stop_using(self) -> None:
        self.is_usable = False

    async def _hold_open(self, log: ServerLog, calls: Calls) -> None:
        current_call.set(None)  # The session outlives the call that has opened it.
        # A command that is slow to start is left to go on, since a later call may find it ready.
        connecting = asyncio.timeout(self._server.timeout if self._server.url else None)
        with watch_exchange() as exchange:
            try:
                async with (
                    connecting,
                    open_client(self._server, log, calls, on_exit=self._stop_using) as client,
                ):
                    connecting.reschedule(None)
                    log.pass_over()
                    self._client.set_result(client)
                    await asyncio.Future()  # This waits until the task is cancelled.
            except Exception as error:
                if not self._client.done():
                    self._client.set_result(self._connect_problem(first_error(error), exchange))
            finally:
                self._stop_using()

    def _connect_problem(self, error: BaseException, exchange: Exchange) -> Problem:
        """Return why connecting failed. No tool has been called yet, whatever the error."""
        summary = "could not be reached" if self._server.url else "could not be started"
        if isinstance(error, OAuthError):
            return sign_in_problem(error)
        if isinstance(error, MCPError) and self._server.url:
            problem = diagnose(error, exchange.response)
            if problem.fault is not Fault.UNAVAILABLE:
                summary = f"{summary}: it {problem.summary}"
            return problem._replace(fault=Fault.UNAVAILABLE, summary=summary)
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        return Problem(Fault.UNAVAILABLE, summary, reason)
