"""The list of chats, and the page of each."""

from __future__ import annotations

from starlette.requests import Request
from starlette.responses import Response

from coterie._http.guard import HTTPError
from coterie._store.chats import Chat, latest_turns
from coterie._store.open import summary_of
from coterie._viewer.lines import read_lines
from coterie._viewer.reader import Reader, require_present_format, views_of
from coterie._viewer.responses import Paging, page

CHATS_PER_PAGE = 50
TURNS_PER_PAGE = 20


async def list_chats(reader: Reader, request: Request) -> Response:
    """Handle `GET /chats?page=N`."""
    paging = Paging.of(request, CHATS_PER_PAGE)
    async with reader.open() as store:
        stored_format = await store.submit(store.database.stored_format)
        require_present_format(stored_format, "chats")
        turns = (
            await store.submit(latest_turns, store.database, paging.limit, paging.skip)
            if stored_format
            else []
        )
        summaries = [await summary_of(store, id) for id, _ in turns[: paging.size]]
        lines = await read_lines(reader, store, list(filter(None, summaries)))
    chats = [line for line in lines if line.chat]
    return await page(
        request, "chats.html", lines=chats, turn_counts=dict(turns), page_links=paging.links(turns)
    )


async def show_chat(reader: Reader, request: Request) -> Response:
    """Handle `GET /chat?name=NAME&owner=OWNER&page=N`. The first page has the latest turns."""
    chat = Chat(request.query_params.get("name", ""), request.query_params.get("owner") or None)
    paging = Paging.of(request, TURNS_PER_PAGE)
    async with reader.open() as store:
        require_present_format(await store.submit(store.database.stored_format), "chats")
        turns = await store.list_runs(chat=chat, limit=paging.limit, skip=paging.skip)
        if not turns:
            raise HTTPError(404, "", "There is no such chat. Its turns may have been deleted or erased.")
        views = await views_of(store, turns[: paging.size][::-1])
    return await page(request, "chat.html", chat=chat, views=views, page_links=paging.links(turns))
