"""The pages of one run: the run itself, one of its calls or steps, and its attachments."""

from __future__ import annotations

import asyncio
import time

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from coterie._http.downloads import attachment_response
from coterie._http.guard import HTTPError
from coterie._trace.entries import list_entries
from coterie._trace.page import entry_link
from coterie._trace.rerun import CallOrStep
from coterie._types.record import RunRecord
from coterie._viewer.reader import Reader, StoredRun
from coterie._viewer.responses import HEADERS, page, whole_number

# The timeline of a run in progress grows with the clock alone, and is drawn again after this many seconds.
_REDRAW_SECONDS = 3
# What lies around a stopped run, such as its account's balance and its reruns, is read again this often.
_REFRESH_SECONDS = 10


async def show_run(reader: Reader, request: Request) -> Response:
    """Handle `GET /run?id=ID&page=N`."""
    async with reader.open() as store:
        run = await reader.requested_run(store, request)
        inbox = await store.read_inbox(run.summary.id)
        headers = HEADERS | {"ETag": _etag(run, len(inbox))}
        if request.headers.get("if-none-match") == headers["ETag"]:
            return Response(status_code=304, headers=headers)
        view = await reader.view(store, run, whole_number(request, "page"))
    # A long run takes a while to render, and must not hold up other requests.
    return HTMLResponse(await asyncio.to_thread(view.render), headers=headers)


async def show_call(reader: Reader, request: Request) -> Response:
    """Handle `GET /call?id=ID&at=POSITION`, for the reply or the step at that position among the events."""
    async with reader.open() as store:
        run = await reader.requested_run(store, request)
    position = whole_number(request, "at")
    for index, entry in enumerate(await asyncio.to_thread(list_entries, run.events)):
        if entry.position == position and isinstance(entry, CallOrStep):
            return await page(
                request, "call.html", entry=entry, back_link=entry_link(run.summary.id, entry, index)
            )
    raise HTTPError(404, "", "That run has no such call.")


async def show_attachment(reader: Reader, request: Request) -> Response:
    """Handle `GET /attachment?id=ID&file=HASH`."""
    async with reader.open() as store:
        run = await reader.requested_run(store, request)
    return attachment_response(RunRecord(run.events).attachments, request.query_params.get("file", ""))


def _etag(run: StoredRun, answer_count: int) -> str:
    """Return a tag that changes whenever the run's page does."""
    status = run.summary.status
    tick = int(time.time() / (_REDRAW_SECONDS if status == "running" else _REFRESH_SECONDS))
    return f'"{run.summary.started}-{len(run.events)}-{status}-{answer_count}-{tick}"'
