"""One scope's vectors, held in memory and searched exactly."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice

import numpy as np

_BLOCK = 4096  # rows; in blocks, growing never copies more than one


class Vectors:
    def __init__(self, revision: int) -> None:
        self.revision = revision  # of its scope, which changes with anything but an addition
        self._ids: list[int] = []
        self._blocks: list[np.ndarray] = []

    @property
    def last(self) -> int:
        return self._ids[-1] if self._ids else 0

    def extend(self, rows: Iterable[tuple[int, bytes]]) -> None:
        rows = iter(rows)
        while some := list(islice(rows, _BLOCK - len(self._ids) % _BLOCK)):
            block = np.frombuffer(b"".join([vector for _, vector in some]), "<f4").reshape(len(some), -1)
            if len(self._ids) % _BLOCK:
                block = np.concatenate([self._blocks.pop(), block])
            self._blocks.append(block)
            self._ids += [id for id, _ in some]

    def nearest(self, query: bytes, k: int) -> list[tuple[int, float]]:
        """Ids and cosines, best first, and among equals the newest."""
        if not self._ids:
            return []
        vector = np.frombuffer(query, "<f4")
        # Not `@`, whose threads wait for each other on a busy machine.
        scores = np.concatenate([np.einsum("ij,j->i", block, vector) for block in self._blocks])
        place = max(len(scores) - k, 0)
        best = np.flatnonzero(scores >= np.partition(scores, place)[place])
        best = best[np.lexsort((-best, -scores[best]))][:k]
        return [(self._ids[index], float(scores[index])) for index in best]
