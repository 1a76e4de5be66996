"""Each team as a model of OpenAI's Chat Completions API."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator
from typing import Any, Literal

from pydantic import BaseModel, Field
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from coterie._foundation.jsonvalue import as_text, dumps
from coterie._http.guard import HTTPError
from coterie._server.job import Job
from coterie._server.replies import (
    KEEP_ALIVE,
    EventStream,
    as_json,
    error_body,
    idempotency_key,
    parsed,
    unfinished,
    unless_gone,
)
from coterie._server.service import Service
from coterie._types.messages import Message
from coterie._types.run import Run

SYSTEM = "The client's instructions:\n{text}"
EARLIER = "the client's earlier messages"


class Part(BaseModel):
    type: str
    text: str = ""


class Turn(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[Part] | None = None

    @property
    def text(self) -> str:
        if not isinstance(self.content, list):
            return self.content or ""
        for kind in {part.type for part in self.content} - {"text"}:
            raise HTTPError(400, "invalid_request", f"A team takes only text, and not {kind!r:.40}.")
        return "\n".join(part.text for part in self.content)


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Asked(BaseModel):
    """Other fields, such as temperature, are the team's to decide."""

    model: str
    messages: list[Turn] = Field(min_length=1, max_length=2000)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    user: str | None = None


def history_of(turns: list[Turn]) -> list[Message]:
    """Whether an earlier answer drew on untrusted text cannot be told from the client's copy of it."""
    return [
        Message("assistant", (turn.text,), _untrusted=EARLIER)
        if turn.role == "assistant"
        else Message("user", (turn.text if turn.role == "user" else SYSTEM.format(text=turn.text),))
        for turn in turns
        if turn.text.strip()
    ]


class Completions:
    def __init__(self, service: Service) -> None:
        self._service, self._created = service, int(time.time())
        self.routes = [
            Route("/v1/models", self.models),
            Route("/v1/models/{name:path}", self.models),
            Route("/v1/chat/completions", self.complete, methods=["POST"]),
        ]

    async def models(self, request: Request) -> Response:
        facts = {"object": "model", "created": self._created, "owned_by": "coterie"}
        if (name := request.path_params.get("name")) is None:
            return as_json(
                {"object": "list", "data": [{"id": each, **facts} for each in self._service.teams]}
            )
        if name not in self._service.teams:
            raise HTTPError(404, "model_not_found", f"No team is called {name!r:.80}.")
        return as_json({"id": name, **facts})

    async def complete(self, request: Request) -> Response:
        asked, key = await parsed(request, Asked), idempotency_key(request)
        *earlier, last = asked.messages
        if last.role != "user":
            raise HTTPError(400, "invalid_request", "The last message must be the user's.")
        values = {"user": asked.user} if asked.user else None
        job = self._service.start(asked.model, last.text, history=history_of(earlier), values=values, key=key)
        await job.recorded()
        head = {"id": job.id, "created": int(time.time()), "model": asked.model}

        def on_gone() -> None:
            if not key:  # or its client may come back for it
                job.task.cancel()

        if asked.stream:
            counts = bool(asked.stream_options and asked.stream_options.include_usage)
            return EventStream(_chunks(job, head, counts), {"X-Coterie-Run": job.id}, on_gone)
        await unless_gone(request.receive, job.ended(), on_gone)
        if not job.task.done():
            return Response(status_code=499)
        run = await _answered(job)
        message = {"role": "assistant", "content": as_text(run.output), "refusal": None}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": "stop"}
        body = {**head, "object": "chat.completion", "choices": [choice], "usage": _usage(run)}
        return as_json(body, headers={"X-Coterie-Run": job.id})


async def _answered(job: Job) -> Run[Any]:
    if (run := await job.result()).status != "done":
        raise unfinished(run)
    return run


async def _chunks(job: Job, head: dict[str, Any], counts: bool) -> AsyncGenerator[str, None]:
    """The answer comes whole. Text that has been streamed cannot be taken back if a guard then refuses it."""

    def chunk(delta: dict[str, Any] | None, finish: str | None = None, **more: Any) -> str:
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        return "data: " + dumps({**head, "object": "chat.completion.chunk", "choices": choices, **more})

    yield chunk({"role": "assistant", "content": ""})
    while (await asyncio.wait([job.task], timeout=KEEP_ALIVE))[1]:
        yield ": working"
    try:
        run = await _answered(job)
    except HTTPError as refusal:
        yield f"data: {dumps(error_body(refusal))}"
        return
    yield chunk({"content": as_text(run.output)})
    yield chunk({}, "stop")
    if counts:
        yield chunk(None, usage=_usage(run))
    yield "data: [DONE]"


def _usage(run: Run[Any]) -> dict[str, Any]:
    used = run.usage
    return {
        "prompt_tokens": used.input_tokens,
        "completion_tokens": used.output_tokens,
        "total_tokens": used.tokens,
        "prompt_tokens_details": {"cached_tokens": used.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": used.reasoning_tokens},
        "cost": used.cost,
    }
