"""Checking an option that is a count."""

from __future__ import annotations

from typing import Any

from coterie._foundation.errors import ConfigError


def check_count(name: str, given: Any, most: int) -> None:
    """Raise `ConfigError` unless the option called `name` is a whole number from 1 to `most`."""
    if not isinstance(given, int) or not 1 <= given <= most:
        raise ConfigError(f"{name} is a whole number from 1 to {most:,}, not {given!r:.40}.")
