"""Reading API keys, and keeping them out of everything that is stored or shown."""

from __future__ import annotations

import os

from .errors import ConfigError

# Local servers take any word as a key, and blanking "x" or "ollama" everywhere would garble honest text.
_SHORTEST = 8
_seen: tuple[str, ...] = ()


def read_key(variable: str) -> str | None:
    """The key in an environment variable, without the padding that copying adds; None if there is none."""
    key = os.environ.get(variable, "").strip()
    if not key:
        return None
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"The key in {variable} holds a line break or a character that no key has.")
    hide(key)
    return key


def hide(key: str) -> None:
    """Have `redact` remove this key from now on."""
    global _seen
    if len(key) >= _SHORTEST and key not in _seen:
        _seen = tuple(sorted((*_seen, key), key=len, reverse=True))


def redact(text: str) -> str:
    for key in _seen:
        text = text.replace(key, "[key]")
    return text
