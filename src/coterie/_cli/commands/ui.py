"""`coterie ui`: serve the viewer."""

from __future__ import annotations

import asyncio

from coterie._cli.options import HostOption, PortOption, StoreOption
from coterie._cli.output import print_message
from coterie._foundation.extras import require_extra
from coterie._store import open_store


def ui(port: PortOption = 8740, host: HostOption = "127.0.0.1", store: StoreOption = None) -> None:
    """Look at runs in a browser, as they happen or afterwards."""
    require_extra("web", "The viewer", "starlette", "uvicorn")
    from coterie._http.listening import bind, listen
    from coterie._viewer.app import viewer_app

    asyncio.run(_check_readable(store))
    socket, address = bind(host, port)
    with socket:
        asyncio.run(listen(viewer_app(store), socket, lambda: print_message(f"The viewer is at {address}/")))


async def _check_readable(store_name: str | None) -> None:
    """Raise the error of a store that cannot be read, so that it shows at once and not in the browser."""
    async with open_store(store_name, create=False) as store:
        await store.list_runs(limit=1)
