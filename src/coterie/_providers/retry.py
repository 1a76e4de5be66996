"""The retry policy: whether a failed request is sent again, and after how long."""

from __future__ import annotations

import random

from coterie._foundation.errors import ModelError

# How many times a failed request is sent again, unless its model sets `retries`.
DEFAULT_RETRIES = 7
# The smaller allowance, for a failure that will probably happen again and for a model that has a fallback.
FEW_RETRIES = 2
# The wait doubles after each failure, from the first of these numbers of seconds to the second.
FIRST_DELAY = 0.5
MAX_DELAY = 8.0
# A server that asks for a longer wait than this many seconds is not waited for.
MAX_RETRY_AFTER = 120.0
# The most attempts at one request with one model, whatever the reasons for them.
MAX_ATTEMPTS = 40

# A generator of our own, so that programs which seed `random` do not all retry at the same moment.
_jitter = random.Random()


class KeyExpired(ModelError):
    """A server has refused a key that a function or a command gave, and a new one may do.

    Attributes:
        had_worked: Whether the server had accepted that key before.
    """

    stored_as = "ModelError"
    had_worked = False


class RequestMended(ModelError):
    """A server has rejected a part of a request, which is left out from now on."""

    stored_as = "ModelError"


def default_retries(retries: int | None, *, has_fallback: bool) -> int:
    """Return how often a model's requests are sent again, given any number that its user has set."""
    if retries is not None:
        return retries
    return FEW_RETRIES if has_fallback else DEFAULT_RETRIES


class RetryPolicy:
    """Follows the attempts at one request to one model, and decides on each next one."""

    def __init__(self, retries: int) -> None:
        self._retries = retries
        self._attempts = 0
        self._failures = 0
        self._mends = 0
        self._has_renewed_key = False

    def delay_after(self, error: ModelError) -> float | None:
        """Count a failed attempt. Return the seconds to wait before the next, or None to give up.

        On giving up, the reason is added to the error's message.
        """
        # Renewing a key uses up no retry. It is done again only if the new key has worked and then expired.
        if isinstance(error, KeyExpired):
            may_renew = error.had_worked or not self._has_renewed_key
            self._has_renewed_key = True
            return self._count_attempt(error, 0.0 if may_renew else None)
        if isinstance(error, RequestMended):  # Nor does sending a request that the server may now take.
            self._mends += 1
            return self._count_attempt(error, 0.0 if self._mends <= FEW_RETRIES else None)
        # A request that is turned away while others are served is waiting in line, and has not failed.
        if not error.queued:
            self._failures += 1
        return self._count_attempt(error, self._delay(error))

    def delay_after_pause(self, error: ModelError) -> float | None:
        """Count an attempt that the server paused. It is sent again at once, and uses up no retry."""
        return self._count_attempt(error, 0.0)

    def _count_attempt(self, error: ModelError, delay: float | None) -> float | None:
        self._attempts += 1
        if delay is not None and self._attempts < MAX_ATTEMPTS:
            return delay
        if self._attempts > 1:
            error.message += f" Gave up after {self._attempts} attempts."
        return None

    def _delay(self, error: ModelError) -> float | None:
        allowed = self._retries
        if error.max_retries is not None:
            allowed = min(allowed, error.max_retries)
        if not error.retryable or allowed == 0 or self._failures > allowed:
            return None
        if error.retry_after is None:
            backoff = FIRST_DELAY * 2.0 ** max(self._failures - 1, 0)
            return min(backoff, MAX_DELAY) * _jitter.uniform(0.5, 1)
        if error.retry_after > MAX_RETRY_AFTER:
            error.message += f" It asks for a wait of {error.retry_after:,.0f} s."
            return None
        return error.retry_after * _jitter.uniform(1, 1.25)
