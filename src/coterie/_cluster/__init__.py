"""Doing runs on a cluster of workers that share a PostgreSQL store.

Temporal places, retries and wakes whole runs. Everything within a run stays in its journal.

A run passes through the files in this order. The submitter's `backend` signals the run's `workflow`. That has
a `worker` execute the `activity`, which gives the run to `worker_runs` to be taken as far as it can go.
"""

from __future__ import annotations

from coterie._foundation.extras import require_extra
from coterie._runtime import RemoteBackend


def backend_for(address: str | None) -> RemoteBackend | None:
    """Return the backend for a Temporal address, or None if there is no address."""
    if address is None:
        return None
    require_extra("cluster", "Temporal", "temporalio")
    from coterie._cluster.backend import TemporalBackend

    return TemporalBackend(address)
