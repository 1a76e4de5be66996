"""Reading API keys, and keeping them out of everything that is stored or shown."""

from __future__ import annotations

import re
from typing import Any

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError

# A variable or a field whose name holds one of these words is taken to hold a secret.
SECRET_NAME = re.compile("key|token|secret|password|auth|credential", re.IGNORECASE)

# Local servers take any word as a key, and blanking "anything" everywhere would garble honest text. So a
# key is redacted only if it is long, or fairly long and a mix of digits and other characters.
_MIN_KEY_LENGTH = 20
_MIN_MIXED_KEY_LENGTH = 8

# The longest comes first, so that a key which contains another is removed whole.
_secrets: tuple[str, ...] = ()


def read_key(variable: str) -> str | None:
    """Return the key in a variable of the environment or of `.env`, and register it as a secret.

    Return None if the variable is not set, and raise `ConfigError` if its value cannot be a key.
    """
    key = read_setting(variable)
    if not key:
        return None
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"The key in {variable} holds a line break or a character that no key has.")
    register_secret(key)
    return key


def register_secret(key: str) -> None:
    """Have `redact` and `redact_value` remove this key for the rest of the process."""
    global _secrets
    is_mixed = any(map(str.isdigit, key)) and not key.isdigit()
    min_length = _MIN_MIXED_KEY_LENGTH if is_mixed else _MIN_KEY_LENGTH
    if len(key) >= min_length and key not in _secrets:
        _secrets = tuple(sorted((*_secrets, key), key=len, reverse=True))


def redact(text: str) -> str:
    """Return a text with "[key]" in place of each registered secret."""
    for secret in _secrets:
        text = text.replace(secret, "[key]")
    return text


def redact_value(value: Any) -> Any:
    """Return a JSON value with all its strings redacted. If it holds no secret, return the same object."""
    if not _secrets:
        return value
    printed = repr(value)
    if any(secret in printed for secret in _secrets):
        return _redacted_copy(value)
    return value


def _redacted_copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {redact(name): _redacted_copy(child) for name, child in value.items()}
    if isinstance(value, list):
        return [_redacted_copy(child) for child in value]
    if isinstance(value, str):
        return redact(value)
    return value
