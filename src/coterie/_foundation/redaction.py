"""Reading API keys, and keeping them out of everything that is stored or shown."""

from __future__ import annotations

import re
from typing import Any

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError

SECRET_NAME = re.compile("key|token|secret|password|auth|credential", re.IGNORECASE)  # in a name

_seen: tuple[str, ...] = ()


def read_key(variable: str) -> str | None:
    """The key in a variable of the environment or of `.env`; None if there is none."""
    key = read_setting(variable)
    if not key:
        return None
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"The key in {variable} holds a line break or a character that no key has.")
    register_secret(key)
    return key


def register_secret(key: str) -> None:
    """Have `redact` remove this key from now on."""
    global _seen
    # Local servers take any word as a key, and blanking "anything" everywhere would garble honest text.
    mixed = any(map(str.isdigit, key)) and not key.isdigit()
    if len(key) >= (8 if mixed else 20) and key not in _seen:
        _seen = tuple(sorted((*_seen, key), key=len, reverse=True))


def redact(text: str) -> str:
    for key in _seen:
        text = text.replace(key, "[key]")
    return text


def redact_value(value: Any) -> Any:
    """A JSON value with no key in any of its strings; the same object if it had none."""
    shown = repr(value) if _seen else ""
    return _redacted(value) if any(key in shown for key in _seen) else value


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {redact(name): _redacted(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_redacted(item) for item in value]
    return redact(value) if isinstance(value, str) else value
