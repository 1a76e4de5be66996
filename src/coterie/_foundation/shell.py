"""Writing a command so that a user can paste it into their shell."""

from __future__ import annotations

import re
import shlex
import sys
from collections.abc import Iterable

_PLAIN_ON_WINDOWS = re.compile(r"[\w.:/\\=+-]+")
# Within double quotes, PowerShell or cmd.exe gives these a meaning.
_SPECIAL_ON_WINDOWS = re.compile('[$`"%\u201c-\u201e]|\\\\$')
_SINGLE_QUOTES = re.compile("['\u2018-\u201b]")


def join_command(words: Iterable[str]) -> str:
    """Return a command for a POSIX shell, or on Windows for PowerShell and, if it can be, for cmd.exe too."""
    if sys.platform != "win32":
        return shlex.join(words)
    return " ".join(map(_quote_on_windows, words))


def _quote_on_windows(word: str) -> str:
    if _PLAIN_ON_WINDOWS.fullmatch(word):
        return word
    if not _SPECIAL_ON_WINDOWS.search(word):
        return f'"{word}"'
    return "'" + _SINGLE_QUOTES.sub(r"\g<0>\g<0>", word) + "'"
