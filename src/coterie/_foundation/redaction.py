"""Knowing the secrets of this process, and keeping them out of everything that is stored, sent or shown.

A secret is known once it is registered: Coterie has used it as a key, or has found it in the environment or
in `.env`. Most are distinctive, and are removed wherever they occur. A password that is an ordinary word is
removed only where it reads as a password, since removing it everywhere would garble honest text.

Within a run, the secrets in its `deps` are known too. `run_secrets` keeps those.
"""

from __future__ import annotations

import json
import os
import re
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from coterie._foundation.credentials import (
    Kind,
    is_worth_hiding,
    kind_of_name,
    secrets_in_setting,
    spellings,
    vendors_keys_in,
)
from coterie._foundation.environment import read_dotenv, read_setting
from coterie._foundation.errors import ConfigError
from coterie._foundation.run_secrets import MIN_DISTINCT_LENGTH, refresh_secrets, run_secret_texts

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
_WORDS_OR_DIGITS = re.compile(r"[A-Za-z ._-]+|\d+")
# A password follows one of these, as in "password=" and "://user:".
_BEFORE_A_PASSWORD = (
    r"""(?i:pass(?:word|wd|phrase)?|pwd?)\\?["']?(?: is |\s*[:=]\s*| )\\?["']?|://[^\s:/@]*:"""
)

# A text may end in an escape, such as "\n" or "%3A", whose letters and digits are no part of a word.
_ENDS_IN_ESCAPE = re.compile(r"(?:\\[nrt]|\\u[0-9a-fA-F]{4}|%[0-9a-fA-F]{2})\Z")
_LONGEST_ESCAPE = 6
_WHITESPACE = re.compile(r"(\s+)")

_MIN_FRAGMENT_LENGTH = 12
_MAX_PASTED_KEYS = 200
_MAX_TOKENS = 100

_as_json = json.JSONEncoder(ensure_ascii=False, default=str).encode

_registering = threading.Lock()
_secrets: tuple[str, ...] = ()
_plain_passwords: tuple[str, ...] = ()
# These are the keys that Coterie itself has used. They are among `_secrets` too.
_used_keys: tuple[str, ...] = ()
_pasted: deque[str] = deque()
_tokens: deque[str] = deque()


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


def register_token(token: str) -> None:
    """Do as `register_secret` does, for a key that expires. Only the newest few are remembered."""
    global _secrets, _used_keys
    if token in _used_keys or not _is_distinctive(token, Kind.KEY):
        return
    register_secret(token)
    with _registering:
        _tokens.append(token)
        if len(_tokens) > _MAX_TOKENS:
            expired = spellings(_tokens.popleft())
            _secrets = tuple(secret for secret in _secrets if secret not in expired)
            _used_keys = tuple(key for key in _used_keys if key not in expired)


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
                _secrets = _longest_first(*_secrets, *spellings(secret))
            elif kind is Kind.PASSWORD and is_worth_hiding(secret):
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


def _longest_first(*secrets: str) -> tuple[str, ...]:
    return tuple(sorted(set(secrets), key=lambda secret: (-len(secret), secret)))


# Removing it


class _Known(NamedTuple):
    """Some secrets, by where they are removed."""

    distinct: tuple[str, ...]
    """Anywhere."""
    passwords: tuple[str, ...] = ()
    """Where they read as passwords."""
    short: tuple[str, ...] = ()
    """Anywhere but within a longer word or number."""


def _known() -> _Known:
    """Return the secrets of the process and of the current run."""
    of_run = run_secret_texts()
    return _Known(_secrets + of_run.distinct, _plain_passwords, of_run.short)


def known_secrets() -> tuple[str, ...]:
    """Return the texts that `redact` removes wherever they stand."""
    known = _known()
    return (*known.distinct, *known.short)


def knows_secrets() -> bool:
    """Return whether there is anything to remove."""
    return any(_known())


def redact(text: str) -> str:
    """Return a text with "[key]" in place of each known secret."""
    return _redact_text(text, _known())


def redact_for_hash(text: str) -> str:
    """Do as `redact` does, but leave the secrets in `deps`, since a replay has no `deps` and must agree."""
    return _redact_text(text, _Known(_secrets, _plain_passwords))


def redact_error(text: str) -> str:
    """Do as `redact` does, and remove plain passwords anywhere, since an error may quote one in any way."""
    refresh_secrets()  # A step may fail with a token that it has just been given.
    text = redact(text)
    for secret in _known().distinct:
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
        of_run = run_secret_texts()
        sought = _as_written_in_json(_secrets, _plain_passwords)
        sought += tuple(_as_json(secret)[1:-1] for secret in (*of_run.distinct, *of_run.short))
        if not any(secret in written for secret in sought):
            return value
    redacted = _redacted_copy(value, _known())
    return value if redacted == value else redacted


def redact_used_keys(value: Any) -> Any:
    """Return a JSON value without the keys that Coterie has used, which is all that format 1 removed."""
    return _redacted_copy(value, _Known(_used_keys))


def same_but_for_secrets(stored: Any, given: Any) -> bool:
    """Return whether two JSON values are equal, though the first was stored without its secrets."""
    if stored == given:
        return True
    register_environment()
    return _same_but_for_marks(redact_value(stored), redact_value(given))


def _same_but_for_marks(stored: Any, given: Any) -> bool:
    """A stored mark stands for any key, since the token that it replaced may no longer be in `deps`."""
    if stored == given:
        return True
    if isinstance(stored, dict) and isinstance(given, dict):
        has_same_keys = stored.keys() == given.keys()
        return has_same_keys and all(_same_but_for_marks(stored[key], given[key]) for key in stored)
    if isinstance(stored, list) and isinstance(given, list):
        return len(stored) == len(given) and all(map(_same_but_for_marks, stored, given))
    if not (isinstance(stored, str) and isinstance(given, str)):
        return False
    stored_words = _WHITESPACE.split(stored)
    given_words = _WHITESPACE.split(given)
    return len(stored_words) == len(given_words) and all(map(_is_same_word, stored_words, given_words))


def _is_same_word(stored: str, given: str) -> bool:
    """Return whether two words are equal, or the given one has a key wherever the stored one has a mark."""
    if stored == given or MARK not in stored:
        return stored == given
    pieces = stored.split(MARK)
    key_length = (len(given) - len("".join(pieces))) // (len(pieces) - 1)
    key = given[len(pieces[0]) :][: max(key_length, 0)]
    return key.join(pieces) == given and _is_distinctive(key, Kind.KEY)


@lru_cache(maxsize=1)
def _as_written_in_json(secrets: tuple[str, ...], passwords: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(_as_json(secret)[1:-1] for secret in (*secrets, *passwords))


def _redact_text(text: str, known: _Known) -> str:
    present = [secret for secret in known.distinct if secret in text and secret not in MARK]
    # The longest goes first, so that a secret which contains another is removed whole.
    for secret in sorted(present, key=len, reverse=True):
        text = text.replace(secret, MARK)
    for password in known.passwords:
        if password in text:
            text = re.sub(rf"({_BEFORE_A_PASSWORD}){re.escape(password)}(?!\w)", rf"\1{MARK}", text)
    for secret in known.short:
        if secret in text:
            text = MARK.join([_redact_short(part, secret) for part in text.split(MARK)])
    return text


def _redact_short(text: str, secret: str) -> str:
    """Remove a short secret wherever it is not a part of a longer word or number."""
    kept = []
    position = 0
    start = text.find(secret)
    while start >= 0:
        end = start + len(secret)
        follows_escape = _ENDS_IN_ESCAPE.search(text, max(start - _LONGEST_ESCAPE, 0), start)
        before = "" if follows_escape else text[max(start - 1, 0) : start]
        if _continues(secret, before) or _continues(secret, text[end : end + 1]):
            start = text.find(secret, start + 1)
        else:
            kept.append(text[position:start])
            position = end
            start = text.find(secret, end)
    return MARK.join([*kept, text[position:]])


def _continues(secret: str, neighbour: str) -> bool:
    """Return whether the character beside a short secret makes a longer word or number of it."""
    if not neighbour.isascii():
        return False
    if len(secret) < MIN_DISTINCT_LENGTH:
        return neighbour.isalnum()
    return neighbour.isdigit() if secret.isdigit() else neighbour.isalpha()


def _redacted_copy(value: Any, known: _Known) -> Any:
    if isinstance(value, str):
        return _redact_text(value, known)
    if isinstance(value, list | tuple):
        children = [_redacted_copy(child, known) for child in value]
        return children if isinstance(value, list) else tuple(children)
    if type(value) in (int, float):
        return MARK if _is_secret_number(value) else value
    if not isinstance(value, dict):
        return value
    copy = {}
    for name, child in value.items():
        # A field's name can make a plain password read as one.
        is_password = child in known.passwords and kind_of_name(str(name))
        redacted = MARK if is_password else _redacted_copy(child, known)
        copy[_redacted_copy(name, known)] = redacted
    return copy


def _is_secret_number(number: float) -> bool:
    """Return whether a number is one of the run's secrets, such as a PIN. A small one could be any count."""
    of_run = run_secret_texts()
    if not any(of_run):
        return False
    written = str(number)
    return len(written) >= MIN_DISTINCT_LENGTH and (written in of_run.short or written in of_run.distinct)
