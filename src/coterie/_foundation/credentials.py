"""Telling secrets from other settings, by their names and their forms. `redaction` removes them."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from enum import Enum, auto
from urllib.parse import unquote

# A name is read as its words, so that GIT_AUTHOR and TOKENIZERS_PARALLELISM are not taken for secrets.
_WORD = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD_WORD = re.compile(r"\w*(PASSWORD|PASSWD|PASSPHRASE)|PASS|PWD|PW")
_KEY_WORD = re.compile(r"\w*(TOKEN|SECRET|APIKEY)|KEY|CREDENTIALS?")
_LAST_KEY_WORD = re.compile("AUTH|AUTHORIZATION|PAT|SIG|SIGNATURE")
# A name with one of these last words only describes a secret, as API_KEY_FILE and TOKEN_URL do.
_DESCRIBING_WORD = re.compile(
    "FILE|PATH|DIR|URL|URI|ENDPOINT|HOST|NAME|ID|USER|USERNAME|EMAIL|TYPE|MODE|HEADER|PREFIX|ENV|VAR|"
    "ALGORITHM|FIELD|COLUMN|REGION|VERSION|LIMIT|LENGTH|TTL|EXPIRY|COMMAND"
)
_OTHER_KIND_OF_KEY = re.compile("(PUBLIC|SORT|PARTITION|PRIMARY|CACHE|ROUTING|OBJECT|PROJECT|ISSUE) KEY")
# The shell keeps the current folder in this variable.
_NOT_A_PASSWORD = "PWD"

_URL_CREDENTIALS = re.compile(r"://([^\s:/@]*)(?::([^\s/]*))?@")
# This finds the fields of a query, and of a connection string such as "host=db password=x".
_NAMED_FIELD = re.compile(r"(?:^|[?&;\s])([\w.-]+)=([^\s&;#]+)")

_LONG_RUN = re.compile(r"[A-Za-z0-9]{16,}")
_DIGITS_AMONG_LETTERS = re.compile(r"[A-Za-z]\d+(?=[A-Za-z])")
_MIN_RANDOM_LENGTH = 12


class Kind(Enum):
    """What sort of secret a value is."""

    KEY = auto()
    """A service issued it, so it is long. A short one is a placeholder."""
    PASSWORD = auto()
    """A person may have chosen it, so it can be an ordinary word."""


def kind_of_name(name: str) -> Kind | None:
    """Return what a variable, an option or a field of this name holds, or None if that is no secret."""
    words = [word.upper() for word in _WORD.findall(name)]
    if not words or name == _NOT_A_PASSWORD or _DESCRIBING_WORD.fullmatch(words[-1]):
        return None
    if any(_PASSWORD_WORD.fullmatch(word) for word in words):
        return Kind.PASSWORD
    if _OTHER_KIND_OF_KEY.search(" ".join(words)):
        return None
    if any(_KEY_WORD.fullmatch(word) for word in words) or _LAST_KEY_WORD.fullmatch(words[-1]):
        return Kind.KEY
    return None


def secrets_in_setting(name: str, value: str) -> Iterator[tuple[str, Kind]]:
    """Yield a setting's value if its name is a secret's, and any secret that is a part of the value."""
    yield from secrets_within(value)
    kind = kind_of_name(name)
    # Some variables name the file that holds a secret. `Path` would raise for a value that cannot be a name.
    if kind and not os.path.isfile(value):  # noqa: PTH113
        yield value.removeprefix("Bearer "), kind


def secrets_within(text: str) -> Iterator[tuple[str, Kind]]:
    """Yield the secrets in an address or a connection string."""
    for user, password in _URL_CREDENTIALS.findall(text):
        if password:
            yield password, Kind.PASSWORD
            yield unquote(password), Kind.PASSWORD
        if looks_random(user):  # Some services take a token in place of the user.
            yield user, Kind.KEY
    for name, value in _NAMED_FIELD.findall(text):
        kind = kind_of_name(name)
        if kind:
            yield value, kind
            yield unquote(value), kind


def looks_random(word: str) -> bool:
    """Return whether a word reads as a generated token, and not as a name such as "reports_2024"."""
    if len(word) < _MIN_RANDOM_LENGTH:
        return False
    if len(_DIGITS_AMONG_LETTERS.findall(word)) > 1:
        return True
    return any(not run.isalpha() and not run.isdigit() for run in _LONG_RUN.findall(word))
