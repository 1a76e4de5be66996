"""Reading a moment in the past, which a user gives as an age such as "30d" or as a date."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from coterie._foundation.errors import ConfigError

Moment = str | timedelta | date

_AGE = re.compile(r"(?P<amount>\d+(?:\.\d+)?) ?(?P<unit>[a-z]+)")
# "m" is left out, since it could be minutes or months.
_SECONDS_BY_UNITS = {
    ("s", "sec", "second", "seconds"): 1,
    ("min", "minute", "minutes"): 60,
    ("h", "hour", "hours"): 3600,
    ("d", "day", "days"): 86_400,
    ("w", "week", "weeks"): 7 * 86_400,
    ("y", "year", "years"): 365 * 86_400,
}


def read_moment(option: str, given: Moment) -> float:
    """Return a moment in seconds since the epoch. A date, or a time with no zone, is taken to be in UTC.

    Raises:
        ConfigError: If it is neither an age nor a date. The message names `option`.
    """
    moment = _read_text(given.strip()) if isinstance(given, str) else given
    if isinstance(moment, timedelta) and moment >= timedelta():
        return max(time.time() - moment.total_seconds(), 0.0)
    if isinstance(moment, datetime):
        return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 0.0)
    if isinstance(moment, date):
        return max(datetime(moment.year, moment.month, moment.day, tzinfo=UTC).timestamp(), 0.0)
    raise ConfigError(
        f"{option} is an age such as 30d, 12h or 2w, or a date such as 2026-11-01, and not {given!r:.60}."
    )


def _read_text(text: str) -> timedelta | datetime | None:
    age = _AGE.fullmatch(text.lower())
    with suppress(ValueError, OverflowError):
        if age is None:
            return datetime.fromisoformat(text)
        for units, seconds in _SECONDS_BY_UNITS.items():
            if age["unit"] in units:
                return timedelta(seconds=float(age["amount"]) * seconds)
    return None
