"""The stream of `GET /runs/ID/events`: a run's stored events, with its answer's text as that is written."""

from __future__ import annotations

import asyncio
import heapq
import time
from collections.abc import AsyncGenerator

from coterie._foundation.jsonvalue import to_json_text
from coterie._http.guard import HTTPError
from coterie._server.feed import KEEP_ALIVE_INTERVAL, Feed, Piece, Update, Withdrawn
from coterie._server.responses import KEEP_ALIVE_COMMENT, error_body
from coterie._server.service import Service
from coterie._store.open import summary_of

_POLL_INTERVAL = 0.1  # Seconds between looks for new stored events.
# A run whose process has died is waited for this many seconds, since a server soon continues it.
_TAKEOVER_TIMEOUT = 10.0
_TYPES = {Piece: "text", Withdrawn: "text_withdrawn"}

# A server-sent event, after the time at which it happened.
_Timed = tuple[float, str]


class RunEvents:
    """One client's stream of one run, from `position` on. A stored event's id is its position."""

    def __init__(self, service: Service, id: str, position: int) -> None:
        self._service = service
        self._id = id
        self._position = position
        self._feed: Feed | None = None
        self._read_updates = 0
        self._has_stopped = True
        self._crashed_since: float | None = None

    async def stream(self) -> AsyncGenerator[str, None]:
        """Yield events until the run ends or pauses. Any other end is an error event."""
        try:
            async for event in self._events():
                yield event
            if not self._has_stopped:
                message = "No process is driving this run now. Connect again once a server has continued it."
                raise HTTPError(503, "stream_broken", message)
        except Exception as problem:
            error = self._service.disclosure.as_http_error(problem)
            yield f"data: {to_json_text(error_body(error)['error'] | {'type': 'error'})}"

    async def _events(self) -> AsyncGenerator[str, None]:
        last_sent = time.monotonic()
        next_look = 0.0
        expects_more = True
        while expects_more:
            self._find_feed()
            stored: list[_Timed] = []
            if time.monotonic() >= next_look or not self._only_goes_on_with_text():
                next_look = time.monotonic() + _POLL_INTERVAL
                # This is asked first, so that the last events of a run that stops meanwhile are sent.
                expects_more = await self._is_under_way()
                stored = await self._read_stored()
            for _, event in heapq.merge(self._take_text(), stored, key=lambda timed: timed[0]):
                yield event
                last_sent = time.monotonic()
            if time.monotonic() > last_sent + KEEP_ALIVE_INTERVAL:
                last_sent = time.monotonic()
                yield KEEP_ALIVE_COMMENT
            if expects_more and not self._new_updates():
                await self._wait()

    def _find_feed(self) -> None:
        run = self._service.active_runs.get(self._id)
        if run and run.feed is not self._feed:
            self._feed = run.feed
            self._read_updates = 0

    def _new_updates(self) -> list[Update]:
        return self._feed.updates[self._read_updates :] if self._feed else []

    def _only_goes_on_with_text(self) -> bool:
        """Return whether all that is new is more of a reply, so that no stored event needs to come first."""
        updates = self._new_updates()
        return bool(updates) and all(isinstance(update, Piece) and update.offset for update in updates)

    def _take_text(self) -> list[_Timed]:
        updates = self._new_updates()
        self._read_updates += len(updates)
        return [
            (update.at, f"data: {to_json_text({'type': _TYPES[type(update)], **update._asdict()})}")
            for update in updates
            if isinstance(update, Piece | Withdrawn)
        ]

    async def _read_stored(self) -> list[_Timed]:
        events = []
        for event in await self._service.store.read(self._id, self._position):
            data = self._service.disclosure.event(event)
            if data:
                events.append((event.at, f"id: {self._position}\ndata: {to_json_text(data)}"))
            self._position += 1
        return events

    async def _wait(self) -> None:
        if self._feed and not self._feed.is_closed:
            await self._feed.wait_for_news(_POLL_INTERVAL)
        else:
            await asyncio.sleep(_POLL_INTERVAL)

    async def _is_under_way(self) -> bool:
        """Return whether some process is driving the run, or a worker is about to."""
        if self._id in self._service.active_runs:
            return True
        store = self._service.store
        is_on_cluster = self._service.engine.is_remote
        if is_on_cluster and await store.read_inbox(self._id):
            return True
        summary = await summary_of(store, self._id)
        status = summary.status if summary else "removed"
        self._has_stopped = status not in ("crashed", "removed")
        if status != "crashed":
            self._crashed_since = None
            return status in ("running", "queued")
        self._crashed_since = self._crashed_since or time.monotonic()
        return is_on_cluster or time.monotonic() < self._crashed_since + _TAKEOVER_TIMEOUT
