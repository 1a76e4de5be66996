"""Knowing the secrets of this process, and keeping them out of everything that is stored, sent or shown.

A secret is known once it is registered: Coterie has used it as a key, or has found it in the environment or
in `.env`. Most are distinctive, and are removed wherever they occur. A password that is an ordinary word is
removed only where it reads as a password, since removing it everywhere would garble honest text.
"""

from __future__ import annotations

import json
import os
import re
import threading
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from coterie._foundation.credentials import Kind, kind_of_name, secrets_in_setting, vendors_keys_in
from coterie._foundation.environment import read_dotenv, read_setting
from coterie._foundation.errors import ConfigError

# This stands in place of a secret.
MARK = "[key]"

# A value that a function carries under a name with one of these words is not shown to an approver. Stored
# steps hold a hash that depends on it, so it is fixed.
SECRET_NAME = re.compile("key|token|secret|password|auth|credential", re.IGNORECASE)

# Local servers take any word as a key, and blanking "anything" everywhere would garble honest text. So a
# key is redacted only if it is long, or fairly long and a mix of digits and other characters.
_MIN_KEY_LENGTH = 20
_MIN_MIXED_KEY_LENGTH = 8
# The same goes for a password, with lower limits. A plain one is shorter than this, and all words or digits.
_MIN_PASSWORD_LENGTH = 12
_MIN_MIXED_PASSWORD_LENGTH = 6
_MIN_PLAIN_PASSWORD_LENGTH = 4
_WORDS_OR_DIGITS = re.compile(r"[A-Za-z ._-]+|\d+")
# These are switches, or defaults that everybody knows and that errors use in their ordinary sense.
_NO_SECRET = re.compile(
    "true|false|none|null|pass|password|secret|test|root|admin|postgres|mysql|redis|guest|example|changeme|database"
)
# A password follows one of these, as in "password=" and "://user:".
_BEFORE_A_PASSWORD = (
    r"""(?i:pass(?:word|wd|phrase)?|pwd?)\\?["']?(?: is |\s*[:=]\s*| )\\?["']?|://[^\s:/@]*:"""
)

_MIN_FRAGMENT_LENGTH = 12
_MAX_PASTED_KEYS = 200

_as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode

_registering = threading.Lock()
# The longest comes first, so that a secret which contains another is removed whole.
_secrets: tuple[str, ...] = ()
_plain_passwords: tuple[str, ...] = ()
# These are the keys that Coterie itself has used. They are among `_secrets` too.
_used_keys: tuple[str, ...] = ()
_pasted: deque[str] = deque()


# Learning what is secret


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
    """Have a key that Coterie uses removed for the rest of the process."""
    global _used_keys
    if key not in _used_keys and _is_distinctive(key, Kind.KEY):
        register_found([(key, Kind.KEY)])
        with _registering:
            _used_keys = _longest_first(*_used_keys, key)


def register_environment() -> None:
    """Register the secrets in the environment and in `.env`, as those are now."""
    settings = list(os.environ.items())
    with suppress(ConfigError):  # Whatever needs a setting from an unreadable file reports that.
        settings += read_dotenv().items()
    register_found(_secrets_in_settings(tuple(settings)))


def register_pasted(value: Any) -> None:
    """Register the keys that a text, or a JSON value, shows by their form."""
    global _secrets
    text = value if isinstance(value, str) else _as_json(value).replace("\\n", " ")
    found = [(key, kind) for key, kind in vendors_keys_in(text) if key not in _secrets]
    register_found(found)
    with _registering:
        _pasted.extend(key for key, _ in found)
        # Each secret costs a search of every text, so a server cannot keep all that it is ever sent.
        while len(_pasted) > max(_MAX_PASTED_KEYS, len(found)):
            oldest = _pasted.popleft()
            if oldest not in _used_keys:
                _secrets = tuple(secret for secret in _secrets if secret != oldest)


def register_found(found: Iterable[tuple[str, Kind]]) -> None:
    """Have these secrets removed for the rest of the process, but for any that is only a placeholder."""
    global _secrets, _plain_passwords
    with _registering:
        for secret, kind in found:
            if secret in _secrets or secret in _plain_passwords:
                continue
            if _is_distinctive(secret, kind):
                _secrets = _longest_first(*_secrets, *_spellings(secret))
            elif kind is Kind.PASSWORD and _is_worth_hiding(secret):
                _plain_passwords = _longest_first(*_plain_passwords, secret)


@lru_cache(maxsize=1)
def _secrets_in_settings(settings: tuple[tuple[str, str], ...]) -> list[tuple[str, Kind]]:
    found: list[tuple[str, Kind]] = []
    for name, value in settings:
        found += secrets_in_setting(name, value.strip())
    return found


def _is_distinctive(secret: str, kind: Kind) -> bool:
    """Return whether a text that holds these characters can be taken to hold the secret."""
    if kind is Kind.KEY:
        is_mixed = any(map(str.isdigit, secret)) and not secret.isdigit()
        return len(secret) >= (_MIN_MIXED_KEY_LENGTH if is_mixed else _MIN_KEY_LENGTH)
    is_mixed = not _WORDS_OR_DIGITS.fullmatch(secret)
    return len(secret) >= (_MIN_MIXED_PASSWORD_LENGTH if is_mixed else _MIN_PASSWORD_LENGTH)


def _is_worth_hiding(password: str) -> bool:
    return len(password) >= _MIN_PLAIN_PASSWORD_LENGTH and not _NO_SECRET.fullmatch(password.lower())


def _spellings(secret: str) -> set[str]:
    """Return a secret as it is, and as it is written in an address, in JSON and by `repr`."""
    in_address = quote(secret, safe="", errors="replace")
    return {secret, in_address, json.dumps(secret)[1:-1], repr(secret)[1:-1]}


def _longest_first(*secrets: str) -> tuple[str, ...]:
    return tuple(sorted(set(secrets), key=lambda secret: (-len(secret), secret)))


# Removing it


def knows_secrets() -> bool:
    """Return whether there is anything to remove."""
    return bool(_secrets or _plain_passwords)


def redact(text: str) -> str:
    """Return a text with "[key]" in place of each known secret."""
    return _redact_text(text, _secrets, _plain_passwords)


def redact_error(text: str) -> str:
    """Do as `redact` does, and remove plain passwords anywhere, since an error may quote one in any way."""
    text = redact(text)
    for secret in _secrets:
        text = _redact_ends(text, secret)
    return redact_words(text, _plain_passwords)


def _redact_ends(text: str, secret: str) -> str:
    """Remove the beginning and the end of a long secret, which is what a message that shortens it keeps."""
    if len(secret) < _MIN_KEY_LENGTH or " " in secret:
        return text
    if secret[:_MIN_FRAGMENT_LENGTH] not in text and secret[-_MIN_FRAGMENT_LENGTH:] not in text:
        return text
    for length in range(len(secret) - 1, _MIN_FRAGMENT_LENGTH - 1, -1):
        text = text.replace(secret[:length], MARK).replace(secret[-length:], MARK)
    return text


def redact_words(text: str, words: Iterable[str]) -> str:
    """Return a text with "[key]" in place of each of these words, wherever it is not a part of another."""
    for word in words:
        if word in text and word not in MARK:
            text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", MARK, text)
    return text


def redact_value(value: Any) -> Any:
    """Return a JSON value with all its strings redacted. If it holds no secret, return the same object."""
    if value is None or not knows_secrets():
        return value
    if not isinstance(value, str):
        # One search of the whole value's text is much quicker than a walk through it.
        written = _as_json(value)
        if not any(secret in written for secret in _as_written_in_json(_secrets, _plain_passwords)):
            return value
    redacted = _redacted_copy(value, _secrets, _plain_passwords)
    return value if redacted == value else redacted


def redact_used_keys(value: Any) -> Any:
    """Return a JSON value without the keys that Coterie has used, which is all that format 1 removed."""
    return _redacted_copy(value, _used_keys, ())


def same_but_for_secrets(first: Any, second: Any) -> bool:
    """Return whether two JSON values are equal, though either may have been stored without its secrets."""
    if first == second:
        return True
    register_environment()
    return bool(redact_value(first) == redact_value(second))


@lru_cache(maxsize=1)
def _as_written_in_json(secrets: tuple[str, ...], passwords: tuple[str, ...]) -> list[str]:
    return [_as_json(secret)[1:-1] for secret in (*secrets, *passwords)]


def _redact_text(text: str, secrets: Sequence[str], passwords: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, MARK)
    for password in passwords:
        if password in text:
            text = re.sub(rf"({_BEFORE_A_PASSWORD}){re.escape(password)}(?!\w)", rf"\1{MARK}", text)
    return text


def _redacted_copy(value: Any, secrets: Sequence[str], passwords: Sequence[str]) -> Any:
    if isinstance(value, str):
        return _redact_text(value, secrets, passwords)
    if isinstance(value, list | tuple):
        children = [_redacted_copy(child, secrets, passwords) for child in value]
        return children if isinstance(value, list) else tuple(children)
    if not isinstance(value, dict):
        return value
    copy = {}
    for name, child in value.items():
        # A field's name can make a plain password read as one.
        is_password = child in passwords and kind_of_name(str(name))
        redacted = MARK if is_password else _redacted_copy(child, secrets, passwords)
        copy[_redacted_copy(name, secrets, passwords)] = redacted
    return copy
