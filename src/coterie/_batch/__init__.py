"""Running a team on each row of a table.

`api` has `batch` itself. `identity` decides which batch a call continues, and `state` holds what the runs of
that batch share, such as their `history` and the means of `stopping` them. `rows` turns one row into a run.
`results` has what is returned, `warnings` groups the rows' warnings, and `results_file` writes the rows out.
A comparison is built from the same parts.
"""

from coterie._batch.api import batch
from coterie._batch.results import Batch

__all__ = ["Batch", "batch"]
