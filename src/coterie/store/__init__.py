"""Where journals are kept."""

from .opening import open_store
from .protocol import Batch, Lease, Letter, Listing
from .threaded import Store

__all__ = ["Batch", "Lease", "Letter", "Listing", "Store", "open_store"]
