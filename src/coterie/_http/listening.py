"""Open a port, and serve an ASGI app on it with uvicorn."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from coterie._foundation.errors import ConfigError
from coterie._http.guard import is_loopback

_BACKLOG = 2048
# Clients drop an idle connection sooner than this, so the server never closes one just as it is reused.
_KEEP_ALIVE_TIMEOUT = 75
_SHUTDOWN_TIMEOUT = 3


def bind(host: str, port: int, *, no_key: bool) -> tuple[socket.socket, str]:
    """Return a listening socket and its URL. Port 0 takes a free port.

    Raises:
        ConfigError: If the port cannot be opened, or if other machines could reach it with `no_key`.
    """
    if no_key and not is_loopback(host):
        raise ConfigError(
            f"Other machines could reach {host!r}, and --no-key works on loopback only. "
            "Leave out --no-key or --host."
        )

    is_ipv6 = ":" in host
    family = socket.AF_INET6 if is_ipv6 else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, ValueError, TypeError) as error:
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {_reason(error)}. Choose another with --port or --host."
        ) from None
    # Accepted connections inherit this option, so their small writes are sent at once.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    url_host = f"[{host}]" if is_ipv6 else host
    bound_port = listener.getsockname()[1]
    return listener, f"http://{url_host}:{bound_port}"


async def listen(
    app: ASGIApp,
    on: socket.socket,
    announce: Callable[[], None],
    *,
    on_stop: Callable[[], None],
    life: AbstractAsyncContextManager[None] | None = None,
    before_stopping: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Serve an app until Ctrl-C or SIGTERM.

    Args:
        app: The app to serve.
        on: A socket from `bind`.
        announce: Called once `life` has been entered, just before requests are served.
        on_stop: Called at each Ctrl-C or SIGTERM.
        life: A context that stays open for as long as the app is served.
        before_stopping: Awaited when the server is told to stop, while its connections are still open.
    """
    config = uvicorn.Config(
        app,
        lifespan="off",
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_TIMEOUT,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT,
        backlog=_BACKLOG,
    )
    async with life or nullcontext():
        announce()
        await _Server(config, on_stop, before_stopping).serve([on])


class _Server(uvicorn.Server):
    """A uvicorn server with hooks that run at a signal, and before it closes its connections."""

    def __init__(
        self,
        config: uvicorn.Config,
        on_stop: Callable[[], None],
        before_stopping: Callable[[], Awaitable[None]] | None,
    ) -> None:
        super().__init__(config)
        self._loop = asyncio.get_running_loop()
        self._on_stop = on_stop
        self._before_stopping = before_stopping

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # A signal may interrupt any statement, so the hook waits for its turn on the loop.
        self._loop.call_soon_threadsafe(self._on_stop)
        super().handle_exit(sig, frame)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._before_stopping:
            await self._before_stopping()
        await super().shutdown(sockets)


def _reason(error: Exception) -> str:
    """Return why a port could not be opened, without the address that Python appends in brackets."""
    message = str(error)
    if isinstance(error, OSError) and error.strerror:
        message = error.strerror
    return message.partition(" (while")[0]
