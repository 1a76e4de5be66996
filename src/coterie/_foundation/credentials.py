"""Telling secrets from other settings, by their names and their forms. `redaction` removes them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from enum import Enum, auto
from urllib.parse import quote, unquote

# A name is read as its words, so that GIT_AUTHOR and TOKENIZERS_PARALLELISM are not taken for secrets.
_WORD = re.compile("[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_PASSWORD_WORD = re.compile(r"\w*(PASSWORD|PASSWD|PASSPHRASE)S?|(DB|PG)?(PASS|PWD|PW)")
_KEY_WORD = re.compile(r"\w*(TOKEN|SECRET|(API|SECRET|ACCESS|PRIVATE)KEY)|\w*SECRETS|KEYS?|CREDENTIALS?")
_LAST_KEY_WORD = re.compile("AUTH|AUTHORIZATION|PAT|SIG|SIGNATURE|JWT|COOKIE")
# A name with one of these last words only describes a secret, as API_KEY_FILE and TOKEN_URL do.
_DESCRIBING_WORD = re.compile(
    "FILE|PATH|DIR|URL|URI|ENDPOINT|HOST|NAME|ID|USER|USERNAME|EMAIL|TYPE|MODE|HEADER|PREFIX|ENV|VAR|"
    "ALGORITHM|FIELD|COLUMN|REGION|VERSION|LIMIT|LENGTH|TTL|EXPIRY|COMMAND"
)
# After the secret's own word, one of these says only which secret it is, as in DB_PASSWORD_PROD.
_STAGE_WORD = re.compile("PROD|PRODUCTION|LIVE|STAGING|DEV|TEST|OLD|NEW|BASE")
_PUBLIC_KEY = re.compile("(PUBLIC|PUBLISHABLE) KEY")
_OTHER_KIND_OF_KEY = re.compile("(SORT|PARTITION|PRIMARY|CACHE|ROUTING|OBJECT|PROJECT|ISSUE) KEY")
_PATH = re.compile(r"(~|\.{1,2})/.*|[\w./-]*/[\w.-]+\.[a-z]{2,5}")
# The shell keeps the current folder in this variable.
_NOT_A_PASSWORD = "PWD"

_URL_CREDENTIALS = re.compile(r"://([^\s:/@]*)(?::(?!\d+[?#])([^\s/]*))?@")
# These find the fields of a query, of a connection string such as "host=db password=x", and of JSON.
_NAMED_FIELD = re.compile(r"(?:^|[?&;\s])([\w.-]+)=([^\s&;#]+)")
_JSON_FIELD = re.compile(r'"([\w.-]+)"\s*:\s*"([^"\\]+)"')
# Vendors begin their keys with these marks, so that a key can be found wherever it has been pasted.
_VENDORS_KEY = re.compile(
    r"(?<![\w-])(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AIza|hf_|gsk_|xai-)[\w-]{20,}"
    r"|\beyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}",
    re.ASCII,
)

_LONG_RUN = re.compile(r"[A-Za-z0-9]{16,}")
_DIGITS_AMONG_LETTERS = re.compile(r"[A-Za-z]\d+(?=[A-Za-z])")
_MIN_RANDOM_LENGTH = 12

_MIN_PLAIN_PASSWORD_LENGTH = 4
# These are switches, or defaults that everybody knows and that errors use in their ordinary sense.
_NO_SECRET = re.compile(
    "true|false|none|null|pass|password|secret|test|root|admin|postgres|mysql|redis|guest|example|changeme|database"
)


class Kind(Enum):
    """What sort of secret a value is."""

    KEY = auto()
    """A service issued it, so it is long. A short one is a placeholder."""
    PASSWORD = auto()
    """A person may have chosen it, so it can be an ordinary word."""


def kind_of_name(name: str, value: str = "") -> Kind | None:
    """Return what a variable, an option or a field of this name holds, or None if that is no secret.

    A name is a secret's if it ends in a word for one. One such as TOKEN_MODEL or PRIMARY_KEY may mean either,
    and is a secret's only if its value looks random.
    """
    words = [word.upper() for word in _WORD.findall(name)]
    phrase = " ".join(words)
    if (
        not words
        or name == _NOT_A_PASSWORD
        or _DESCRIBING_WORD.fullmatch(words[-1])
        or _PUBLIC_KEY.search(phrase)
    ):
        return None
    while len(words) > 1 and _STAGE_WORD.fullmatch(words[-1]):
        words.pop()
    if _PASSWORD_WORD.fullmatch(words[-1]):
        return Kind.PASSWORD
    ends_in_key = _KEY_WORD.fullmatch(words[-1]) or _LAST_KEY_WORD.fullmatch(words[-1])
    if ends_in_key and not _OTHER_KIND_OF_KEY.search(phrase):
        return Kind.KEY
    mentions_secret = any(_KEY_WORD.fullmatch(word) or _PASSWORD_WORD.fullmatch(word) for word in words)
    return Kind.KEY if mentions_secret and looks_random(value) and "://" not in value else None


def is_secret_header(name: str) -> bool:
    """Return whether a header of this name carries a credential, as Authorization and X-Api-Key do."""
    return kind_of_name(name) is not None


def secrets_in_setting(name: str, value: str) -> Iterator[tuple[str, Kind]]:
    """Yield a setting's value if its name is a secret's, and any secret that is a part of the value."""
    yield from secrets_within(value)
    if "WEBHOOK" in name.upper():  # Whoever knows such an address can use it.
        yield from ((part, Kind.KEY) for part in value.split("/")[3:] if looks_random(part))
    kind = kind_of_name(name, value)
    # Some variables name the file that holds a secret. `Path` would raise for a value that cannot be a name.
    if kind and not _PATH.fullmatch(value) and not os.path.isfile(value):  # noqa: PTH113
        yield value.removeprefix("Bearer "), kind
        yield from ((part.strip(), Kind.KEY) for part in value.split(",") if looks_random(part))


def secrets_within(text: str) -> Iterator[tuple[str, Kind]]:
    """Yield the secrets in an address, a connection string or a JSON object."""
    yield from vendors_keys_in(text)
    for user, password in _URL_CREDENTIALS.findall(text):
        if password and password != user:  # A password that is the user's name is a placeholder.
            yield password, Kind.PASSWORD
            yield unquote(password), Kind.PASSWORD
        if looks_random(user):  # Some services take a token in place of the user.
            yield user, Kind.KEY
    for name, value in _NAMED_FIELD.findall(text) + _JSON_FIELD.findall(text):
        kind = kind_of_name(name, value)
        if kind:
            yield value, kind
            yield unquote(value), kind


def vendors_keys_in(text: str) -> Iterator[tuple[str, Kind]]:
    """Yield the keys in any text that can be known by their form alone."""
    for key in _VENDORS_KEY.findall(text):
        if looks_random(key):
            yield key, Kind.KEY


def looks_random(word: str) -> bool:
    """Return whether a word reads as a generated token, and not as a name such as "reports_2024"."""
    if len(word) < _MIN_RANDOM_LENGTH:
        return False
    if len(_DIGITS_AMONG_LETTERS.findall(word)) > 1:
        return True
    return any(not run.isalpha() and not run.isdigit() for run in _LONG_RUN.findall(word))


def is_worth_hiding(password: str) -> bool:
    """Return whether a password is more than a placeholder."""
    return len(password) >= _MIN_PLAIN_PASSWORD_LENGTH and not _NO_SECRET.fullmatch(password.lower())


def spellings(secret: str) -> set[str]:
    """Return a secret as it is, and as it is written in an address, in JSON and by `repr`."""
    in_address = quote(secret, safe="", errors="replace")
    in_json = (json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1])
    return {secret, in_address, *in_json, repr(secret)[1:-1]}
