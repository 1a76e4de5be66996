"""The names and periods of accounts. An account is a budget that many runs share, kept in the store."""

from __future__ import annotations

from datetime import UTC, date, datetime, timedelta
from typing import Any, Literal, NamedTuple

from coterie._foundation.errors import ConfigError

# How often an account's caps start afresh. None stands for never.
Per = Literal["day", "month"] | None

# What a run that its account cannot pay for says that it needs begins with this. Stored runs are known by it.
ACCOUNT_CAP_WORDS = "Account "

_MAX_NAME_LENGTH = 200
_SECONDS_IN_A_DAY = 86_400
_FIRST_DATE = date(1970, 1, 1)


class Period(NamedTuple):
    """One day or one month in UTC. Days are numbered as by `day_of`, and `end_day` is the first one after."""

    per: Literal["day", "month"]
    first_day: int
    end_day: int

    @classmethod
    def around(cls, moment: float, per: Literal["day", "month"]) -> Period:
        """Return the period that holds a moment, which is in seconds since the epoch."""
        day = day_of(moment)
        if per == "day":
            return cls(per, day, day + 1)
        first = date_of(day).replace(day=1)
        end = (first + timedelta(days=31)).replace(day=1)
        return cls(per, (first - _FIRST_DATE).days, (end - _FIRST_DATE).days)

    @property
    def end(self) -> datetime:
        return datetime.fromtimestamp(self.end_day * _SECONDS_IN_A_DAY, UTC)

    def has(self, moment: float) -> bool:
        return self.first_day <= day_of(moment) < self.end_day

    def describe_end(self) -> str:
        return f"The {self.per} ends at {self.end:%Y-%m-%d %H:%M} UTC."


def day_of(moment: float) -> int:
    """Return the number of the UTC day that holds a moment. The first of January 1970 is day 0."""
    return int(moment // _SECONDS_IN_A_DAY)


def date_of(day: int) -> date:
    """Return the date of a day that `day_of` has numbered."""
    return _FIRST_DATE + timedelta(days=day)


def check_account_name(name: Any) -> None:
    """Raise `ConfigError` unless this can be the name of an account."""
    is_text = isinstance(name, str) and name.isprintable() and name == name.strip()
    if not (is_text and 0 < len(name) <= _MAX_NAME_LENGTH):
        raise ConfigError(
            f"An account's name is 1 to {_MAX_NAME_LENGTH} printable characters, with no space at either "
            f"end, not {name!r:.60}."
        )


def check_per(per: Any) -> None:
    """Raise `ConfigError` unless this says how often an account's caps start afresh."""
    if per not in ("day", "month", None):
        raise ConfigError(f"An account's `per` is 'day', 'month', or None for all time, not {per!r:.60}.")


def is_short_in_account(needs: str | None) -> bool:
    """Return whether what a paused run or batch `needs` is room in its account."""
    return needs is not None and needs.startswith(ACCOUNT_CAP_WORDS)
