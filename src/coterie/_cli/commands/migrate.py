"""`coterie migrate`: bring a store to this release's format."""

from __future__ import annotations

import asyncio

from coterie._cli.options import StoreOption
from coterie._cli.output import print_message
from coterie._store import open_store


def migrate(store: StoreOption = None) -> None:
    """Create or upgrade a store's tables now, as its first write would."""
    name = asyncio.run(_migrate(store))
    print_message(f"The store {name} is up to date.")


async def _migrate(store_name: str | None) -> str:
    async with open_store(store_name) as store:
        await store.migrate()
        return store.name
