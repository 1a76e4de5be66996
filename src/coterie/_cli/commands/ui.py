"""`coterie ui`: serve the viewer."""

from __future__ import annotations

import asyncio
from contextlib import ExitStack
from typing import TYPE_CHECKING

from coterie._cli.options import HostOption, NoKeyOption, PortOption, StoreOption
from coterie._cli.output import print_message, print_secret
from coterie._foundation.extras import require_extra
from coterie._store import open_store

if TYPE_CHECKING:
    from coterie._http.access import Access


def ui(
    port: PortOption = 8740,
    host: HostOption = "127.0.0.1",
    no_key: NoKeyOption = False,
    store: StoreOption = None,
) -> None:
    """Look at runs in a browser, as they happen or afterwards."""
    require_extra("web", "The viewer", "starlette", "uvicorn")
    from coterie._http.access import access_for_command
    from coterie._http.listening import bind, listen
    from coterie._viewer.app import viewer_app

    asyncio.run(_check_readable(store))
    socket, address = bind(host, port, no_key=no_key)
    with socket, ExitStack() as cleanup:
        access = access_for_command(no_key=no_key)
        app = viewer_app(store, access)
        asyncio.run(listen(app, socket, lambda: _announce(address, access, cleanup), on_stop=cleanup.close))


def _announce(address: str, access: Access, cleanup: ExitStack) -> None:
    from coterie._viewer.sign_in import link_with_key, page_that_opens

    if access.key is None:
        print_message(
            f"The viewer is at {address}/\nIt has no key, so any account on this machine can use it."
        )
        return
    if access.key_file is None:
        print_message(f"The viewer is at {address}/\nIts password is COTERIE_API_KEY, with any user name.")
        return

    link = link_with_key(address, access.key)
    page = cleanup.enter_context(page_that_opens(link, access.key_file.parent))
    print_secret(
        f"The viewer is at {link}\n"
        "Other accounts can see a link that you click. On a shared machine, paste it, or click this one:\n"
        f"{page.as_uri()}",
        instead=f"The viewer is at {address}/\n"
        f"Open {page.as_uri()}, or give the key in {access.key_file} as the password.",
    )


async def _check_readable(store_name: str | None) -> None:
    """Raise the error of a store that cannot be read, so that it shows at once and not in the browser."""
    async with open_store(store_name, create=False) as store:
        await store.list_runs(limit=1)
