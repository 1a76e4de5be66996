"""An exact search of one scope's vectors, in memory."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

import numpy as np

# Vectors are kept in blocks of this many, so that adding some never copies more than one block.
_BLOCK_ROWS = 4096
_FLOAT32 = "<f4"


class VectorIndex:
    """A copy of one scope's unit vectors, in the order of their episodes' ids.

    Attributes:
        revision: The revision of the scope that this copies. Any change to the scope but an addition raises
            its revision, and a new index is then needed.
    """

    def __init__(self, revision: int) -> None:
        self.revision = revision
        self._ids: list[int] = []
        self._blocks: list[np.ndarray] = []

    @property
    def last_id(self) -> int:
        """The highest id in the index, or 0 if it is empty."""
        return self._ids[-1] if self._ids else 0

    def extend(self, rows: Iterable[tuple[int, bytes]]) -> None:
        """Add pairs of an id and a vector. Their ids must rise, and be above `last_id`."""
        remaining = iter(rows)
        while True:
            rows_in_open_block = len(self._ids) % _BLOCK_ROWS
            chunk = list(islice(remaining, _BLOCK_ROWS - rows_in_open_block))
            if not chunk:
                return
            data = b"".join([vector for _, vector in chunk])
            block = np.frombuffer(data, _FLOAT32).reshape(len(chunk), -1)
            if rows_in_open_block:
                block = np.concatenate([self._blocks.pop(), block])
            self._blocks.append(block)
            self._ids += [id for id, _ in chunk]

    def nearest(self, query: bytes, k: int) -> list[tuple[int, float]]:
        """Return the id and cosine of the `k` nearest vectors, nearest first, and among equals the newest."""
        if not self._ids:
            return []
        vector = np.frombuffer(query, _FLOAT32)
        # The operator `@` would use several threads, which wait for each other on a busy machine.
        scores = np.concatenate([np.einsum("ij,j->i", block, vector) for block in self._blocks])

        # Only the scores that reach the k-th best are sorted. With ties, there may be more than k of them.
        cutoff_rank = max(len(scores) - k, 0)
        cutoff = np.partition(scores, cutoff_rank)[cutoff_rank]
        candidates = np.flatnonzero(scores >= cutoff)
        # lexsort sorts by its last key first: here by score, and then by position, both descending.
        order = np.lexsort((-candidates, -scores[candidates]))
        return [(self._ids[position], float(scores[position])) for position in candidates[order][:k]]
