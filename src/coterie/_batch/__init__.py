"""Running a team on each row of a table.

`api` has `batch` itself. `state` holds what the runs of one batch share, `rows` turns one row into a run,
`results` has what is returned, and `results_file` writes it out. A comparison is built from the same parts.
"""

from coterie._batch.api import batch
from coterie._batch.results import Batch

__all__ = ["Batch", "batch"]
