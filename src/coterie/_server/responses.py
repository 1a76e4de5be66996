"""What the protocols share: reading JSON requests, and writing JSON, errors and streams of events.

Errors have the form that OpenAI's API gives them, on /runs too.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from coterie._foundation.jsonvalue import describe_validation_error, to_json_text
from coterie._foundation.redaction import redact
from coterie._http.guard import HTTPError, read_body

Body = TypeVar("Body", bound=BaseModel)

RUN_ID_HEADER = "X-Coterie-Run"

KEEP_ALIVE_COMMENT = ": working"

_MAX_PROBLEM_LENGTH = 500
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


async def parse_body(request: Request, body_type: type[Body]) -> Body:
    """Return a request's JSON body as `body_type`. Raises `HTTPError` if it does not fit."""
    try:
        return body_type.model_validate_json(await read_body(request))
    except ValidationError as error:
        problem = describe_validation_error(error)[:_MAX_PROBLEM_LENGTH]
        raise HTTPError(400, "invalid_request", f"{problem}.") from None


def read_idempotency_key(request: Request) -> str | None:
    """Return the key by which a client marks its retries of one request, or None if it sent none."""
    return request.headers.get("idempotency-key", "").strip() or None


def json_response(data: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    all_headers = {"X-Content-Type-Options": "nosniff", **(headers or {})}
    return Response(to_json_text(data), status, all_headers, media_type="application/json")


def error_body(error: HTTPError) -> dict[str, Any]:
    """Return the JSON for an error, with any secret taken out of its message."""
    if error.status >= 500:
        error_type = "server_error"
    else:
        error_type = _ERROR_TYPES.get(error.status, "invalid_request_error")
    message = redact(error.message)
    return {"error": {"message": message, "type": error_type, "param": None, "code": error.code}}


async def run_while_connected(
    work: Awaitable[None], receive: Receive, on_disconnect: Callable[[], None] | None
) -> None:
    """Await `work`. If the client disconnects first, call `on_disconnect` and cancel the work."""
    working = asyncio.ensure_future(work)
    disconnected = asyncio.create_task(_wait_for_disconnect(receive))
    try:
        await asyncio.wait([working, disconnected], return_when=asyncio.FIRST_COMPLETED)
        if working.done():
            working.result()  # This raises the work's error, if it had one.
        elif on_disconnect:
            on_disconnect()
    finally:
        working.cancel()
        disconnected.cancel()


async def _wait_for_disconnect(receive: Receive) -> None:
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            return


class EventStream(Response):
    """A response of server-sent events.

    Starlette's `StreamingResponse` will not do, since it cannot tell a client that has left from a server
    that is stopping.

    Args:
        events: The text of each event, without the blank line that ends it.
        headers: More headers for the response.
        on_disconnect: Is called if the client leaves before the last event.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        events: AsyncGenerator[str, None],
        headers: Mapping[str, str] | None = None,
        on_disconnect: Callable[[], None] | None = None,
    ) -> None:
        self._events = events
        self._on_disconnect = on_disconnect
        self.init_headers({"Cache-Control": "no-store", "X-Accel-Buffering": "no", **(headers or {})})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await run_while_connected(self._send_events(send), receive, self._on_disconnect)

    async def _send_events(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        async with aclosing(self._events):
            async for event in self._events:
                await send({"type": "http.response.body", "body": f"{event}\n\n".encode(), "more_body": True})
        await send({"type": "http.response.body"})
