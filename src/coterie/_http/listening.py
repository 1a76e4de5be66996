"""Putting an app on a port."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext

import uvicorn
from starlette.types import ASGIApp

from coterie._foundation.errors import ConfigError
from coterie._foundation.redaction import read_key
from coterie._http.guard import KEY, is_loopback


def bind(host: str, port: int) -> tuple[socket.socket, str]:
    """A listening socket and its address. Raises `ConfigError`."""
    if not is_loopback(host) and not read_key(KEY):
        raise ConfigError(
            f"Other machines could reach {host!r}, so set {KEY} first. Every route will require it."
        )
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        made = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, ValueError, TypeError) as error:
        why = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise ConfigError(
            f"Cannot listen on {host}:{port}: {why}. Choose another with --port or --host."
        ) from None
    made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # which accepted connections inherit
    return made, f"http://{f'[{host}]' if ':' in host else host}:{made.getsockname()[1]}"


async def listen(
    app: ASGIApp,
    on: socket.socket,
    announce: Callable[[], None],
    life: AbstractAsyncContextManager[None] | None = None,
    before_stopping: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0),
) -> None:
    """Until Ctrl-C or SIGTERM."""

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            await before_stopping()
            await super().shutdown(sockets)

    config = uvicorn.Config(
        app,
        lifespan="off",
        log_level="warning",
        access_log=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than clients keep one, so that none is closed as it is reused
        timeout_graceful_shutdown=3,
        backlog=2048,
    )
    async with life or nullcontext():
        announce()
        await Server(config).serve([on])
