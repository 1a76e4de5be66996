"""Checking an option that is a count."""

from __future__ import annotations

from typing import Any

from coterie._foundation.errors import ConfigError


def check_count(name: str, given: Any, maximum: int) -> None:
    """Raise `ConfigError` unless the option called `name` is a whole number from 1 to `maximum`."""
    if not isinstance(given, int) or not 1 <= given <= maximum:
        raise ConfigError(f"{name} is a whole number from 1 to {maximum:,}, not {given!r:.40}.")
