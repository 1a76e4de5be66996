"""Open a port, and serve an ASGI app on it with uvicorn."""

from __future__ import annotations

import socket
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext

import uvicorn
from starlette.types import ASGIApp

from coterie._foundation.errors import ConfigError
from coterie._foundation.redaction import read_key
from coterie._http.guard import API_KEY_VARIABLE, is_loopback

_BACKLOG = 2048
# Clients drop an idle connection sooner than this, so the server never closes one just as it is reused.
_KEEP_ALIVE_TIMEOUT = 75
_SHUTDOWN_TIMEOUT = 3


def bind(host: str, port: int) -> tuple[socket.socket, str]:
    """Return a listening socket and its URL. Port 0 takes a free port.

    Raises:
        ConfigError: If the port cannot be opened, or if other machines could reach it and no key is set.
    """
    if not is_loopback(host) and not read_key(API_KEY_VARIABLE):
        raise ConfigError(
            f"Other machines could reach {host!r}, so set {API_KEY_VARIABLE} first. "
            "Every route will require it."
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
    life: AbstractAsyncContextManager[None] | None = None,
    before_stopping: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Serve an app until Ctrl-C or SIGTERM.

    Args:
        app: The app to serve.
        on: A socket from `bind`.
        announce: Called once `life` has been entered, just before requests are served.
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
        await _Server(config, before_stopping).serve([on])


class _Server(uvicorn.Server):
    """A uvicorn server with a hook that runs before it closes its connections."""

    def __init__(self, config: uvicorn.Config, before_stopping: Callable[[], Awaitable[None]] | None) -> None:
        super().__init__(config)
        self._before_stopping = before_stopping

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
