"""Running a team over the rows of a file."""

from coterie._batch.api import Batch, batch

__all__ = ["Batch", "batch"]
