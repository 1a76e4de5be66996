"""Where journals are kept."""

from coterie._store.open import open_store
from coterie._store.records import Commit, InboxMessage, Lease, RunSummary
from coterie._store.store import Store

__all__ = ["Commit", "InboxMessage", "Lease", "RunSummary", "Store", "open_store"]
