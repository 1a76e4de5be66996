"""Runs on workers. Temporal places, retries and wakes whole runs; the journal owns every effect."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._runtime.series import Placer
from coterie._store import Store


def check_store(store: Store) -> None:
    require_extra("cluster", "Temporal", "temporalio")
    if not store.database.LOCKING:
        raise ConfigError(
            f"A cluster needs a store that every host can reach, and {store.name} is SQLite. Add --store "
            "postgresql://..., or set COTERIE_STORE."
        )


@asynccontextmanager
async def open_cluster(address: str | None, store: Store) -> AsyncIterator[Placer | None]:
    """None without an address. Raises `ConfigError` if it cannot be reached."""
    if address is None:
        yield None
        return
    check_store(store)
    from coterie._cluster.submitting import Cluster
    from coterie._cluster.temporal import connect

    await store.list_runs(limit=1)
    cluster = Cluster(await connect(address), address, store)
    try:
        yield cluster
    finally:
        await cluster.close()
