"""Finding the run that a user means."""

from __future__ import annotations

from ..errors import ConfigError
from ..events import Event
from ..jsonvalue import plain
from .opening import StoreName, open_store
from .protocol import Listing
from .threaded import Store

_WHERE_TO_LOOK = " `coterie runs` lists them, and 'last' names the newest."


async def find_run(store: Store, name: str) -> Listing:
    """By its id, a unique prefix of it, or "last". Raises `ConfigError`."""
    if name == "last":
        found = await store.runs(limit=1)
    else:
        found = await store.runs(prefix=plain(name), limit=6) if name else []
    if not found:
        which = "are no runs" if name == "last" else f"is no run {name!r:.80}"
        raise ConfigError(f"There {which} in {store.name}.{'' if name == 'last' else _WHERE_TO_LOOK}")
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
