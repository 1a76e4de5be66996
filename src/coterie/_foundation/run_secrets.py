"""The secrets of one run, which are those in its `deps`. `redaction` removes them along with the process's.

They are kept in a context variable, so each run searches its texts only for its own, and they are forgotten
with the run.
"""

from __future__ import annotations

import base64
import threading
from collections.abc import Iterator
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, NamedTuple
from urllib.parse import quote, quote_plus

from pydantic_core import to_jsonable_python

from coterie._foundation.credentials import is_worth_hiding, secrets_within, spellings
from coterie._foundation.secret_search import secret_values_in

# Any secret that is shorter than this occurs by chance within other words.
MIN_DISTINCT_LENGTH = 4
# So does one that is shorter than this, if it is all letters or all digits.
_MIN_DISTINCT_PLAIN_LENGTH = 8


class SecretTexts(NamedTuple):
    """Every way of writing some secrets."""

    distinct: tuple[str, ...] = ()
    """These are removed wherever they occur."""
    short: tuple[str, ...] = ()
    """These are removed unless they are only a part of a longer word or number."""


class RunSecrets:
    """Every secret that a run's `deps` has held so far, and those of any run whose step started it."""

    def __init__(self, deps: object, outer: RunSecrets | None) -> None:
        self.texts = SecretTexts()
        self._deps = deps
        self._outer = outer
        self._values: set[str] = set()
        self._lock = threading.Lock()  # Sync steps refresh it from their threads.
        self.refresh()

    def refresh(self) -> None:
        """Add the secrets that `deps` holds now. One that has been replaced stays a secret."""
        values = {text for value in secret_values_in(self._deps) for text in _texts_of(value)}
        if self._outer:
            self._outer.refresh()
        with self._lock:
            if self._outer:
                values |= self._outer._copy_of_values()
            if not values <= self._values:
                self.texts = _with_values(self.texts, values - self._values)
                self._values |= values

    def close(self) -> None:
        """Let go of `deps`. A task that outlives the run still hides the secrets that were found."""
        self._deps = None

    def _copy_of_values(self) -> set[str]:
        with self._lock:
            return set(self._values)


current_secrets: ContextVar[RunSecrets | None] = ContextVar("coterie_run_secrets", default=None)
_NO_TEXTS = SecretTexts()


def run_secret_texts() -> SecretTexts:
    """Return the secrets of the current run. Outside a run there are none."""
    secrets = current_secrets.get()
    return secrets.texts if secrets else _NO_TEXTS


def refresh_secrets() -> None:
    """Search the current run's `deps` again, since a step may have put a new token there."""
    secrets = current_secrets.get()
    if secrets:
        secrets.refresh()


def _texts_of(value: Any) -> Iterator[str]:
    """Yield the texts that would give away a secret's value, or a part of a value that has several."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, bytes | bytearray):
        yield from (repr(bytes(value))[2:-1], value.hex(), base64.b64encode(value).decode())
        with suppress(UnicodeDecodeError):
            yield value.decode()
    elif isinstance(value, dict | list):
        for part in list(value.values() if isinstance(value, dict) else value):
            yield from _texts_of(part)
    elif isinstance(value, int | float):
        if not isinstance(value, bool):
            yield str(value)
    elif value is not None:
        with suppress(ValueError):  # It holds itself, or holds bytes that are not text.
            yield from _texts_of(to_jsonable_python(value, fallback=str))


def _with_values(texts: SecretTexts, values: set[str]) -> SecretTexts:
    distinct = set(texts.distinct)
    short = set(texts.short)
    for value in values:
        for secret in _secrets_in(value):
            group = short if _is_short(secret) else distinct
            group |= spellings(secret)
            group.update((quote(secret, errors="replace"), quote_plus(secret, errors="replace")))
    return SecretTexts(tuple(sorted(distinct)), tuple(sorted(short)))


def _secrets_in(value: str) -> set[str]:
    """Return a value, and any part that a library may quote by itself, such as the password in an address."""
    whole = value.strip()
    parts = {part for part, _ in secrets_within(whole) if is_worth_hiding(part)}
    return {whole, whole.removeprefix("Bearer "), *parts} - {""}


def _is_short(secret: str) -> bool:
    is_plain = secret.isascii() and (secret.isalpha() or secret.isdigit())
    return len(secret) < (_MIN_DISTINCT_PLAIN_LENGTH if is_plain else MIN_DISTINCT_LENGTH)
