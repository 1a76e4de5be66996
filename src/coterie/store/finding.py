"""Finding the run that a user means."""

from __future__ import annotations

from ..errors import ConfigError
from ..events import Event
from ..jsonvalue import plain
from .opening import StoreName, open_store
from .protocol import Listing
from .threaded import Store


async def find_run(store: Store, name: str) -> Listing:
    """By its id, a unique prefix of it, or "last". Raises `ConfigError`."""
    if name == "last":
        if newest := await store.runs(limit=1):
            return newest[0]
        raise ConfigError(f"There are no runs in {store.name}.")
    found = await store.runs(prefix=plain(name), limit=6) if name else []
    if not found:
        raise ConfigError(
            f"There is no run {name!r:.80} in {store.name}. "
            "`coterie runs` lists them, and 'last' names the newest."
        )
    if len(found) > 1 and found[0].id != name:
        ids = ", ".join(each.id for each in found[:5]) + (", ..." if len(found) > 5 else "")
        raise ConfigError(f"{name!r} could be any of: {ids}. Give more of the id.")
    return found[0]


async def read_run(store: StoreName, name: str, stop: int | None = None) -> tuple[Listing, list[Event]]:
    async with open_store(store, create=False) as opened:
        listing = await find_run(opened, name)
        if events := await opened.read(listing.id, stop=stop):
            return listing, events
        raise ConfigError(f"Run {listing.id} has just been removed.")
