"""Finding what is secret in an MCP server's command or address.

Nothing marks a token that is passed by its position, or as a part of a path. So labels, errors and stored
team files keep only the words that are known to be harmless. A word that is clearly a secret is removed from
everything else too.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

from coterie._foundation.credentials import Kind, looks_random, secrets_in_setting, secrets_within
from coterie._foundation.redaction import redact_words

# The next word after one of these, and after any flag of theirs, names the server's package or module.
_LAUNCHERS = ("npx", "uvx", "bunx", "pnpx")
_LAUNCHER_FLAGS = ("-y", "--yes", "-m")
_SCRIPT = re.compile(r".*\.(py|[cm]?[jt]s|jar|sh|rb|php|dll|exe|ps1)", re.IGNORECASE)
_COMMON_WORD = re.compile(r"run|serve|server|start|exec|tool|stdio|http|sse|mcp|api|v\d+|\d{0,5}|true|false")
_FLAG = re.compile(r"-\w|--[a-z][a-z-]*")
_PATH = re.compile(r"(/|~|\.\.?([/\\]|$)|[A-Za-z]:\\).*")
_ADDRESS_SEPARATOR = re.compile("[/&;=?#]")


def public_label(command: Sequence[str], url: str | None) -> str:
    """Return a short name for a server, without any word that may be a secret."""
    if url:
        address = urlsplit(url.strip())
        path = [part if _COMMON_WORD.fullmatch(part) else "..." for part in address.path.split("/")]
        return f"{address.scheme}://{address.netloc}{'/'.join(path)}"
    private = private_words(command, url)
    public = [word for word in _first_words(command) if redact_words(word, private) == word]
    return " ".join(Path(word).name for word in public)


def format_1_label(command: Sequence[str], url: str | None) -> str:
    """Return the name that the steps of format 1 hold. It may have a secret, so no new run uses it."""
    if url:
        return url.partition("?")[0]
    return " ".join(Path(word).name for word in _first_words(command))


def _first_words(command: Sequence[str]) -> list[str]:
    """Return the first two words that could name a program, a file or a package, unlike `-k` or `KEY=1`."""
    return [word for word in command[:3] if re.fullmatch(r"[\w@./\\:][\w@./\\: -]*", word)][:2]


def private_words(command: Sequence[str], url: str | None) -> list[str]:
    """Return each part of a command or an address that may be a secret, the longest first."""
    words = {secret for secret, _ in certain_secrets(command, url)}
    words.update(_unexplained_words(command, url))
    return sorted(words, key=len, reverse=True)


def certain_secrets(command: Sequence[str], url: str | None) -> Iterator[tuple[str, Kind]]:
    """Yield the parts that are secrets by the name of their option or field, or by their form."""
    yield from secrets_within(url or "")
    for before, word in pairwise(command):
        name, equals, value = word.partition("=")
        if equals and name.replace("-", "_").isidentifier():
            yield from secrets_in_setting(name, value)
        option = before if _FLAG.fullmatch(before) and not _FLAG.fullmatch(word) else ""
        if not word.isupper() or not word.isidentifier():  # Such a word is the name of a variable.
            yield from secrets_in_setting(option, word)
    for word in _unexplained_words(command, url):
        if looks_random(word):
            yield word, Kind.KEY


def _naming_words(command: Sequence[str]) -> list[str]:
    """Return a command's program, and the argument that says which server that runs, if one does."""
    program, *arguments = command
    names_a_package = Path(program).stem in _LAUNCHERS or arguments[:1] == ["-m"]
    for word in arguments[:2]:
        if _SCRIPT.fullmatch(word) and "=" not in word and "://" not in word:
            return [program, word]
        if word not in _LAUNCHER_FLAGS and not _COMMON_WORD.fullmatch(word):
            is_a_name = re.fullmatch(r"[\w@][\w@./-]*", word)
            return [program, word] if names_a_package and is_a_name else [program]
    return [program]


def _unexplained_words(command: Sequence[str], url: str | None) -> Iterator[str]:
    """Yield the arguments and the parts of addresses that are not flags, paths, scripts or common words."""
    if url:
        yield from _parts_of_address(url)
        return
    naming_words = _naming_words(command)
    for argument in command:
        if argument in naming_words or _PATH.fullmatch(argument):
            continue
        for word in argument.split():
            value = re.sub(r"^[\w-]+=(?=[^=])", "", word)
            if "://" in value:
                yield from _parts_of_address(value)
            elif not any(harmless.fullmatch(value) for harmless in (_FLAG, _PATH, _SCRIPT, _COMMON_WORD)):
                yield value


def _parts_of_address(url: str) -> Iterator[str]:
    """Yield the parts of an address's path, and the values in its query."""
    after_host = re.sub(r"^.*?://[^/?#]*", "", url.strip())
    without_field_names = re.sub(r"(?<=[?&;])[\w.-]+=(?=[^=&])", "", after_host)
    for part in _ADDRESS_SEPARATOR.split(without_field_names):
        if not _COMMON_WORD.fullmatch(part):
            yield part
