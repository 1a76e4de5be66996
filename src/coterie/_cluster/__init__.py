"""Runs on workers. Temporal places, retries and wakes whole runs, and the journal owns every effect."""

from __future__ import annotations

from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._runtime import RemoteBackend
from coterie._store import Store


def cluster_at(address: str | None) -> RemoteBackend | None:
    """Return the backend for a Temporal address, or None if there is no address."""
    if address is None:
        return None
    require_extra("cluster", "Temporal", "temporalio")
    from coterie._cluster.backend import TemporalBackend

    return TemporalBackend(address)


def check_store(store: Store) -> None:
    """Raise `ConfigError` unless the hosts of a cluster can share this store."""
    if not store.is_shared:
        raise ConfigError(
            f"A cluster needs a store that every host can reach, and {store.name} is SQLite. Add --store "
            "postgresql://..., or set COTERIE_STORE."
        )
