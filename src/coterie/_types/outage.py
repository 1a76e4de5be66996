"""`Outage`: whether a model is down, so that calls go straight to its fallback for a while."""

from __future__ import annotations

import math
import time

from coterie._foundation.errors import ModelError

# A model that is down is tried again, by one call, after this many seconds.
PASS_OVER_TIME = 30.0


class Outage:
    """Follows how the calls to one model end."""

    def __init__(self) -> None:
        self._answered_at = -math.inf
        self._next_try: float | None = None

    def should_pass_over(self) -> bool:
        """Return whether a call is to leave the model out. If it is time to try again, this call does so."""
        if self._next_try is None:
            return False
        if time.monotonic() < self._next_try:
            return True
        self._next_try = time.monotonic() + PASS_OVER_TIME
        return False

    def note_end(self, error: ModelError | None, began: float) -> None:
        """Take note of a call that has had all its retries. `began` is by the monotonic clock."""
        if error is None or (error.usage and error.usage.tokens):
            self._answered_at = time.monotonic()
            self._next_try = None
        # A model that is busy, or that has answered others meanwhile, is not down.
        elif error.retryable and error.status != 429 and self._answered_at < began:
            self._next_try = time.monotonic() + PASS_OVER_TIME
