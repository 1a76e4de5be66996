"""Turning a run that tells a listener of its events into an iterator of them."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from dataclasses import replace
from typing import Any

from coterie._executors.live_run import Listener
from coterie._foundation.cancellation import uninterrupted
from coterie._types.events import Event

# A reader of `stream` who is this many events behind gets no more `text` events until it catches up.
MAX_UNREAD_EVENTS = 10_000


async def stream_events(
    perform: Callable[[Listener], Coroutine[Any, Any, object]],
) -> AsyncGenerator[Event, None]:
    """Yield the events that `perform` passes to its listener. Closing the iterator early cancels it."""
    unread: deque[Event] = deque()
    has_news = asyncio.Event()

    def listen(event: Event) -> None:
        if event.type == "reply":
            # The journal's copy of a request shares its messages with earlier ones. Users get a plain tuple.
            event = replace(event, request=replace(event.request, messages=tuple(event.request.messages)))
        if event.type != "text" or len(unread) < MAX_UNREAD_EVENTS:
            unread.append(event)
            has_news.set()

    running = asyncio.create_task(perform(listen))
    running.add_done_callback(lambda _: has_news.set())
    try:
        while unread or not running.done():
            if not unread:
                has_news.clear()
                await has_news.wait()
                continue
            event = unread.popleft()
            if event.type == "run_ended":
                await asyncio.wait([running])  # A reader who stops at this event finds the run released.
            yield event
        running.result()
    finally:
        running.cancel()
        await uninterrupted(asyncio.gather(running, return_exceptions=True))
