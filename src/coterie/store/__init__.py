"""Where journals are kept."""

from .opening import open_store
from .protocol import Batch, Lease, Listing, Store

__all__ = ["Batch", "Lease", "Listing", "Store", "open_store"]
