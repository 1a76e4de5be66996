"""coterie ui"""

from __future__ import annotations

import asyncio
from typing import Annotated

import typer

from coterie._cli.shared import HostOption, StoreOption, in_store, say
from coterie._foundation.extras import require_extra


def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="PORT", help="0 takes a free one.")] = 8740,
    host: HostOption = "127.0.0.1",
    store: StoreOption = None,
) -> None:
    """Look at runs in a browser, as they happen or afterwards."""
    require_extra("web", "The viewer", "starlette", "uvicorn")
    from coterie._http.listening import bind, listen
    from coterie._viewer.app import viewer_app

    in_store(store, lambda opened: opened.list_runs(limit=1))  # one that cannot be read is refused at once
    socket, address = bind(host, port)
    with socket:
        asyncio.run(listen(viewer_app(store), socket, lambda: say(f"The viewer is at {address}/")))
