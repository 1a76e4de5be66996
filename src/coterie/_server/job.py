"""One run of a server, as the request that began it sees it."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from typing import Any

from coterie._http.guard import HTTPError
from coterie._runtime import RunRequest, StopReason, stop_reason
from coterie._types.run import Run, record_of


@dataclass(slots=True)
class Job:
    """A run that this process is driving. It goes on whether or not its client stays."""

    id: str
    request: RunRequest
    origin: dict[str, Any]
    task: asyncio.Task[None] = field(init=False)
    begun: asyncio.Event = field(default_factory=asyncio.Event)
    run: Run[Any] | None = None
    refusal: HTTPError | None = None

    async def recorded(self) -> None:
        """Wait until its run is in the store. Raises `HTTPError` if it never will be."""
        await self.begun.wait()
        if self.refusal:
            raise self.refusal

    async def ended(self) -> None:
        await asyncio.wait([self.task])

    async def result(self) -> Run[Any]:
        await self.ended()
        if self.refusal or not self.run or stop_reason(record_of(self.run).ended) is StopReason.SUSPENDED:
            raise self.refusal or stopping()
        return self.run


def stopping() -> HTTPError:
    return HTTPError(503, "stopping", "The server is stopping. Its runs go on when it starts again.")
