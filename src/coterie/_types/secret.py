"""`Secret`: a model's key, or the value of one of its headers, which nothing may store, show or hash."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from coterie._foundation.redaction import MARK

T = TypeVar("T")

OrFunction: TypeAlias = T | Callable[[], T | Awaitable[T]]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
# The HTTP client writes these itself.
_RESERVED_HEADERS = ("content-length", "content-type", "transfer-encoding", "connection")


class KeyCommand(NamedTuple):
    """A command that prints a key, and the folder to run it in, if not the current one."""

    words: tuple[str, ...]
    folder: str | None = None


class FromVariables(NamedTuple):
    """A team file's text with `${NAME}` in it. `fill` gives its value, or raises `ConfigError`."""

    fill: Callable[[], str]


class Secret:
    """Holds a text, or a way to get one. It has no attributes that a hash of a team would look into."""

    def __init__(self, source: Any) -> None:
        self.source = source

    def __repr__(self) -> str:
        return MARK

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Secret) and other.source == self.source

    def __hash__(self) -> int:
        return hash(MARK)

    def __deepcopy__(self, memo: object) -> Secret:
        return self


# None of the errors below repeats what it was given.


def read_api_key(given: Any) -> Secret | None:
    """Return a key or a function as a `Secret`, or raise `ValueError`."""
    if given is None or isinstance(given, Secret):
        return given
    if callable(given):
        return Secret(given)
    key = check_header_value(given)
    if not key:
        raise ValueError("is empty. Leave it out to send no key.")
    return Secret(key)


def read_key_command(given: Any) -> Secret | None:
    """Return a command, which is a text or a list of words, as a `Secret`, or raise `ValueError`."""
    if given is None or isinstance(given, Secret):
        return given
    words = given
    if isinstance(given, str):
        try:
            # On Windows a backslash is part of a path.
            words = shlex.split(given.replace("\\", "\\\\") if os.name == "nt" else given)
        except ValueError:
            raise ValueError("has a quote that is not closed.") from None
    if not (isinstance(words, Sequence) and words and all(isinstance(word, str) for word in words)):
        raise ValueError("should be a command that prints a key, such as `gcloud auth print-access-token`.")
    if not {"|", "&&", "||", ";", ">", "<"}.isdisjoint(words) or "\0" in "".join(words):
        raise ValueError("is not read by a shell. Put it in a script, or write it as `sh -c '...'`.")
    return Secret(KeyCommand(tuple(words)))


def read_headers(given: Any) -> Secret | None:
    """Return headers, or a function that gives them, as a `Secret`, or raise `ValueError`."""
    if given is None or isinstance(given, Secret):
        return given
    if callable(given):
        return Secret(given)
    headers = check_headers(given, allows_functions=True)
    return Secret(headers) if headers else None


def check_headers(given: Any, *, allows_functions: bool = False) -> dict[str, Any]:
    """Return headers that can be sent, or raise `ValueError`."""
    if not isinstance(given, Mapping):
        raise ValueError("should map the names of headers to their values.")
    headers = {}
    for name, value in given.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise ValueError("has a name that no header can have.")
        if name.lower() in _RESERVED_HEADERS:
            raise ValueError(f"cannot set {name}.")
        if allows_functions and (callable(value) or isinstance(value, FromVariables)):
            headers[name] = value
            continue
        try:
            headers[name] = check_header_value(value)
        except ValueError as error:
            raise ValueError(f"{name} {error}") from None
    return headers


def check_header_value(given: Any) -> str:
    """Return a text without the spaces around it, or raise `ValueError` if no header could carry it."""
    if hasattr(given, "get_secret_value"):
        given = given.get_secret_value()
    if not isinstance(given, str):
        raise ValueError(f"should be a text, not {type(given).__name__}.")
    text = given.strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("holds a line break, or a character that no header can carry.")
    return text
