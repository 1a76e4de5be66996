"""Checking that an optional dependency is installed."""

from __future__ import annotations

import importlib.util
import sys

from coterie._foundation.errors import ConfigError
from coterie._foundation.shell import join_command


def require_extra(extra: str, purpose: str, *modules: str) -> None:
    """Raise a `ConfigError` with the install command unless all `modules` can be imported."""
    if all(_is_installed(module) for module in modules):
        return
    command = f'{join_command([sys.executable])} -m pip install "coterie[{extra}]"'
    raise ConfigError(f"{purpose} needs the {extra!r} extra. Install it with: {command}")


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ImportError:  # Looking for "a.b" imports the package "a", which may be missing too.
        return False
