"""JSON in and out, in the error form of OpenAI's API, which /runs shares."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from coterie._foundation.jsonvalue import describe_validation_error, dumps
from coterie._foundation.redaction import redact
from coterie._http.guard import HTTPError, body_of
from coterie._trace.data import question_text
from coterie._types.run import Run

M = TypeVar("M", bound=BaseModel)

KEEP_ALIVE = 10.0  # seconds


async def parsed(request: Request, shape: type[M]) -> M:
    try:
        return shape.model_validate_json(await body_of(request))
    except ValidationError as error:
        raise HTTPError(400, "invalid_request", f"{describe_validation_error(error)[:500]}.") from None


def idempotency_key(request: Request) -> str | None:
    return request.headers.get("idempotency-key", "").strip() or None


def as_json(data: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(
        dumps(data), status, {"X-Content-Type-Options": "nosniff", **(headers or {})}, "application/json"
    )


def error_body(refusal: HTTPError) -> dict[str, Any]:
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    kind = kinds.get(refusal.status, "server_error" if refusal.status >= 500 else "invalid_request_error")
    return {"error": {"message": redact(refusal.message), "type": kind, "param": None, "code": refusal.code}}


def unfinished(run: Run[Any]) -> HTTPError:
    """Why there is no answer. A client that tried again by itself would pay for a second run."""
    asks = " ".join(f"{each.id}: {question_text(each)}" for each in run.questions)
    status, why = {
        "failed": (502, f"failed: {run.error}"),
        "out_of_budget": (402, f"is out of budget: {run.needs}"),
        "waiting": (409, f"waits for a person. {asks}" if asks else f"is waiting. {run.needs}"),
    }.get(run.status, (409, f"is {run.status}."))
    return HTTPError(
        status, run.status, f"Run {run.id} {why}", {"X-Should-Retry": "false", "X-Coterie-Run": run.id}
    )


async def unless_gone(receive: Receive, work: Awaitable[None], on_gone: Callable[[], object]) -> None:
    """Do the work for as long as the client stays."""

    async def leaving() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working, left = asyncio.ensure_future(work), asyncio.create_task(leaving())
    try:
        await asyncio.wait([working, left], return_when=asyncio.FIRST_COMPLETED)
        working.result() if working.done() else on_gone()
    finally:
        working.cancel()
        left.cancel()


class EventStream(Response):
    """Server-sent events. Unlike Starlette's own, it tells a client that left from a server that stops."""

    media_type = "text/event-stream"

    def __init__(
        self,
        lines: AsyncGenerator[str, None],
        headers: Mapping[str, str],
        on_gone: Callable[[], object] = tuple,
    ) -> None:
        self._lines, self._on_gone = lines, on_gone
        self.init_headers({"Cache-Control": "no-store", "X-Accel-Buffering": "no", **headers})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def pour() -> None:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            async with aclosing(self._lines):
                async for line in self._lines:
                    await send(
                        {"type": "http.response.body", "body": f"{line}\n\n".encode(), "more_body": True}
                    )
            await send({"type": "http.response.body"})

        await unless_gone(receive, pour(), self._on_gone)
