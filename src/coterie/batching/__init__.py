"""Running a team over the rows of a file."""

from .api import Batch, batch

__all__ = ["Batch", "batch"]
