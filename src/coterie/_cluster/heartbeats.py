"""How often a worker tells Temporal that it is alive. Temporal Cloud bills each time, for each run."""

from __future__ import annotations

from datetime import timedelta

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError

VARIABLE = "COTERIE_HEARTBEAT_SECONDS"
DEFAULT_INTERVAL = 10
MIN_INTERVAL = 1
_MAX_INTERVAL = 3600
# A worker whose heartbeat is this late loses its runs.
GRACE = timedelta(seconds=5)


def heartbeat_timeout() -> timedelta:
    """Return how long a worker may be silent, or raise `ConfigError` for a mistake in the setting."""
    seconds = read_setting(VARIABLE) or str(DEFAULT_INTERVAL)
    if not (seconds.isdecimal() and MIN_INTERVAL <= int(seconds) <= _MAX_INTERVAL):
        raise ConfigError(f"{VARIABLE} is a whole number from {MIN_INTERVAL} to {_MAX_INTERVAL:,}.")
    return timedelta(seconds=int(seconds)) + GRACE
