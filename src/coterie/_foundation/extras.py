"""Checking that an optional dependency is installed."""

from __future__ import annotations

import importlib.util
import shlex
import sys

from coterie._foundation.errors import ConfigError


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise a `ConfigError` with the install command unless all `modules` can be imported."""
    try:
        is_there = all(importlib.util.find_spec(module) for module in modules)
    except ImportError:  # of a package around one
        is_there = False
    if not is_there:
        command = f'{shlex.quote(sys.executable)} -m pip install "coterie[{extra}]"'
        raise ConfigError(f"{purpose} needs the {extra!r} extra. Install it with: {command}")
