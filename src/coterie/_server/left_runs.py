"""`LeftRuns`: the runs whose client went away without an answer, and may be about to try again.

OpenAI's clients and MCP's send the same request again after a time-out, with nothing to mark it as a retry.
So a request rejoins a run that the same caller began with the same request, and then left.
"""

from __future__ import annotations

import asyncio

from coterie._server.active_runs import ActiveRun, ActiveRuns

# A run goes on for this many seconds after its client has left. OpenAI's clients wait at most 8 to retry.
RETRY_GRACE = 10.0
# For this many seconds, a retry gets the run's answer or continues it.
_KEPT_FOR = 600.0


class LeftRuns:
    """The runs that have been left, by owner and request and then by id, each with its timers."""

    def __init__(self, active_runs: ActiveRuns) -> None:
        self._active_runs = active_runs
        self._runs: dict[tuple[str | None, str], dict[str, list[asyncio.TimerHandle]]] = {}

    def add(self, run: ActiveRun, owner: str | None, *, cancels: bool = True) -> None:
        """Keep a run for a retry. With `cancels`, it is cancelled unless one comes within `RETRY_GRACE`."""
        loop = asyncio.get_running_loop()
        key = (owner, run.request_hash)
        self._remove(key, run.id)
        timers = [loop.call_later(_KEPT_FOR, self._remove, key, run.id)]
        if cancels:
            timers.append(loop.call_later(RETRY_GRACE, self._cancel, run.id))
        self._runs.setdefault(key, {})[run.id] = timers

    def take(self, owner: str | None, request_hash: str) -> str | None:
        """Return the id of a run that this same request has left, and that now has its client back."""
        key = (owner, request_hash)
        id = next(iter(self._runs.get(key, ())), None)
        if id:
            self._remove(key, id)
        return id

    def _cancel(self, id: str) -> None:
        run = self._active_runs.get(id)
        if run:
            run.cancel()

    def _remove(self, key: tuple[str | None, str], id: str) -> None:
        runs = self._runs.get(key, {})
        for timer in runs.pop(id, ()):
            timer.cancel()
        if not runs:
            self._runs.pop(key, None)
