"""Telling by its name or its form whether a value is a secret, where a wrong guess either way does harm.

`SECRET_NAME` hides whatever might be one. Here `MAX_TOKENS`, `KEYWORDS` and `author` must be ordinary values.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

from coterie._foundation.credentials import looks_random
from coterie._foundation.redaction import redact_for_hash

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_ALWAYS_SECRET = frozenset(
    {"password", "passwords", "passwd", "passphrase", "passcode", "secret", "secrets", "apikey"}
    | {"credential", "credentials", "creds"}
)
# These have other meanings too. They make a secret only as the last word of a name, unlike `TOKEN_LIMIT`.
_SECRET_AT_END = frozenset(
    {"key", "token", "auth", "authorization", "bearer", "cookie", "jwt", "otp", "pass", "pin", "pw", "pwd"}
)
# Only under these may a secret be a number, and only under the others a tuple, a dict or an object.
_NUMERIC_SECRETS = frozenset({"pin", "otp", "passcode", "password", "secret"})
_COMPOUND_SECRETS = _ALWAYS_SECRET | {"auth", "token", "cookie"}
# After one of these words, a key or a token is a part of some data.
_ORDINARY_BEFORE = frozenset(
    {"sort", "primary", "foreign", "cache", "group", "partition", "join", "lookup", "index", "row", "column"}
    | {"object", "id", "name", "data", "state", "stop", "pad", "eos", "page", "max", "per", "first", "second"}
)
_SECRET_BEFORE_KEY = frozenset({"api", "access", "private", "signing", "encryption", "license", "auth"})
# A text of letters and digits looks like a key if it is this long.
_MIN_KEY_LENGTH = 16
# A text with more spaces than this is prose, such as the answer under the key "password" in a table of help.
_MAX_SPACES = 3

_SECRET_IN_TEXT = re.compile(
    r"(?<=://)[^/@\s:]*:[^/@\s]+(?=@)"  # The user and password in a URL.
    r"|^Bearer \S+$|^Basic [\w+/=]{12,}$"
    r"|\beyJ[\w-]{8,}\.[\w.-]+"  # A JSON Web Token.
    r"|\b(?:sk|ghp|xox[a-z])[-_][\w-]{16,}"
    r"|(?i:(?:password|pwd|secret|token|api_?key|[?&]key|[?&]sig)=)[^\s&;]+"
)
_MAX_SEARCHED_TEXT = 4096


@lru_cache(maxsize=4096)
def _words_of(name: str) -> tuple[str, ...]:
    """Return a name's words, or none if none of them could mean a secret."""
    words = tuple(word.lower() for word in _WORD.findall(name))
    return () if (_ALWAYS_SECRET | _SECRET_AT_END).isdisjoint(words) else words


def is_secret_name(name: str) -> bool:
    words = _words_of(name)
    if not words or name == "key":
        return False
    return words[-1] in _ALWAYS_SECRET or (
        words[-1] in _SECRET_AT_END and _ORDINARY_BEFORE.isdisjoint(words[-2:-1])
    )


def is_secret(name: str, value: Any, *, only_if_sure: bool = False) -> bool:
    """Return whether the value of a variable, an attribute or a key of this name is a secret."""
    words = _words_of(name)
    if not words or callable(value) or isinstance(value, bool | float):
        return False
    is_sure = not _ALWAYS_SECRET.isdisjoint(words)
    is_likely = is_secret_name(name) and (is_sure or not only_if_sure)
    if isinstance(value, int):
        return is_likely and words[-1] in _NUMERIC_SECRETS
    if value is None or isinstance(value, bytes):
        return is_likely
    if not isinstance(value, str):
        return is_likely and words[-1] in _COMPOUND_SECRETS
    if value.count(" ") > _MAX_SPACES:
        return "passphrase" in words
    looks_like_key = len(value) >= _MIN_KEY_LENGTH and value.isalnum() and not value.isalpha()
    # A variable such as ANSWER_KEY may hold any word, and an edit to it must be noticed.
    if words[-1] == "key" and _SECRET_BEFORE_KEY.isdisjoint(words):
        is_likely = is_likely and (looks_random(value) or redact_for_hash(value) != value)
    return is_likely or is_sure or (looks_like_key and _ORDINARY_BEFORE.isdisjoint(words))


def without_secrets(text: str) -> str:
    """Return a text without the keys, tokens and passwords that can be recognised in it."""
    if len(text) > _MAX_SEARCHED_TEXT:
        return text
    return redact_for_hash(_SECRET_IN_TEXT.sub("[key]", text))
