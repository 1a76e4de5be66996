"""Keeping what an engine holds of teams and models bounded, however many pass through it."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from coterie._runtime.prepare import ModelResolver

# A resolver is replaced once it holds this many teams and models. An application that builds a team for each
# request therefore opens new connections after about half this many runs.
MAX_KEPT = 512


class ModelLender:
    """Lends runs the current `ModelResolver`. A full one is replaced, and closed when its last run stops."""

    def __init__(self, *, ignore_recorded: bool) -> None:
        self.current = ModelResolver(ignore_recorded=ignore_recorded)
        self._borrowers: Counter[ModelResolver] = Counter()

    @asynccontextmanager
    async def lend(self) -> AsyncIterator[ModelResolver]:
        """Yield a resolver that stays open for the length of the block."""
        models = self.current
        self._borrowers[models] += 1
        try:
            yield models
        finally:
            self._borrowers[models] -= 1
            # A batch or a server has fixed teams, and a comparison looks their models up afterwards.
            if models is self.current and not models.ignore_recorded and models.size > MAX_KEPT:
                self.current = ModelResolver(ignore_recorded=False)
            if models is not self.current and not self._borrowers[models]:
                del self._borrowers[models]
                await models.close()

    async def close(self) -> None:
        await self.current.close()
