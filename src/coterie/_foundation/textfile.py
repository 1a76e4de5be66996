"""Reading a text file, whatever its encoding and line endings."""

from __future__ import annotations

import codecs
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import closest_name

KIB = 2**10
MIB = 2**20

_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_NOT_ASCII_BYTE = re.compile(rb"[\x80-\xff]")
_BYTES_BEFORE_ACCENT = 256
_SAMPLE_MARGIN = 30
_UNICODE_NAMES = ("ascii", "utf-")

logger = logging.getLogger("coterie")


def read_text(path: Path, limit: int) -> str:
    """Return the text of a file of at most `limit` bytes, or raise `ConfigError`."""
    with open_bytes(path, limit) as file:
        data = read_rest(file, path, limit)
    return decode_text(data, str(path))


@contextmanager
def open_bytes(path: Path, limit: int) -> Iterator[BinaryIO]:
    """Open a file. Raise `ConfigError` if it cannot be read, or its size is over `limit` bytes.

    A pipe has no size, so read it with `read_rest`.
    """
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > limit:
                raise too_large(path, limit)
            yield file
    except ConfigError:
        raise
    except FileNotFoundError:
        raise _not_found(path) from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise ConfigError(f"Cannot read {path}: {error}.") from None


def read_rest(file: BinaryIO, path: Path, limit: int) -> bytes:
    """Return what is left of an open file, or raise `ConfigError` once that is over `limit` bytes."""
    data = BytesIO()
    while chunk := file.read(MIB):  # Asking for `limit` bytes at once would set that much memory aside.
        data.write(chunk)
        if data.tell() > limit:
            raise too_large(path, limit)
    return data.getvalue()


def guess_encoding(data: bytes) -> str:
    """Return the name of the encoding that chardet finds likeliest."""
    import chardet

    # chardet weighs only the first 16 KB that it is given, and the first accent may come much later.
    first_accent = _NOT_ASCII_BYTE.search(data)
    if first_accent:
        start = max(first_accent.start() - _BYTES_BEFORE_ACCENT, 0)
        data = data[start - start % 4 :]  # A multiple of four splits no unit of UTF-16 or UTF-32.
    guess = chardet.detect(
        data,
        max_bytes=len(data) or 1,  # By default it reads only the start. It refuses a limit of 0.
        encoding_era=chardet.EncodingEra.MODERN_WEB,  # DOS and mainframe code pages are unlikely.
    )
    return guess["encoding"] or "utf-8"  # chardet names none for text with control codes, as a log may have.


def decode_text(
    data: bytes,
    source: str,
    *,
    encoding: str | None = None,
    warn: bool = True,
    advice: str = "save it as UTF-8",
) -> str:
    """Return bytes as text, with plain newlines and no byte order marks.

    Args:
        data: The whole content of a file.
        source: What to call the file in a message.
        encoding: The file's encoding. By default it is guessed.
        warn: Whether to log a guess that is not Unicode, with a sample of the text for the user to check.
        advice: What a message tells the user to do about a wrong encoding.

    Raises:
        ConfigError: If the bytes are not text in that encoding.
    """
    name = encoding or guess_encoding(data)
    try:
        text = data.decode(name)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(name, "replace").count("\n") + 1
        label = name.upper().removesuffix("-SIG")
        raise ConfigError(
            f"{source}:{line}: this is not {label} text. {advice[0].upper()}{advice[1:]}."
        ) from None
    text = plain_lines(text)
    if warn and not encoding and not _is_unicode_name(name):
        logger.warning(
            "%s is not UTF-8, so it is read as %s. If %r looks wrong, %s.",
            source,
            name,
            _sample(text),
            advice,
        )
    return text


def plain_lines(text: str) -> str:
    """Return text with plain newlines and no byte order marks."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Joining two files leaves the second one's byte order mark at the start of a line.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def is_unicode(data: bytes) -> bool:
    """Return whether `decode_text` reads these bytes as Unicode, and not as a legacy code page."""
    try:
        name = guess_encoding(data)
        data.decode(name)
    except UnicodeDecodeError:
        return False
    return _is_unicode_name(name)


def _sample(text: str) -> str:
    """Return the first line that is not ASCII, which is where a wrong guess shows, cut to a few words."""
    match = _NOT_ASCII.search(text)
    position = match.start() if match else 0
    before = text[max(position - _SAMPLE_MARGIN, 0) : position].rpartition("\n")[2]
    after = text[position : position + _SAMPLE_MARGIN].partition("\n")[0]
    return (before + after).strip()


def _is_unicode_name(encoding: str) -> bool:
    return codecs.lookup(encoding).name.startswith(_UNICODE_NAMES)


def too_large(path: Path, limit: int) -> ConfigError:
    """Return the error for a file of over `limit` bytes."""
    size = f"{limit // MIB} MiB" if limit >= MIB else f"{limit // KIB} KiB"
    return ConfigError(f"{path} is over the limit of {size}.")


def _not_found(path: Path) -> ConfigError:
    """Return the error for a missing file, suggesting a similar name from the same folder."""
    message = f"There is no file {path}."
    if path.suffix.isascii():
        neighbours = [neighbour.name for neighbour in path.parent.glob(f"*{path.suffix}")]
        closest = closest_name(path.name, neighbours)
        if closest is not None:
            message += f" Did you mean {closest!r}?"
    return ConfigError(message)
