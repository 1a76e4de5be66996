"""Reading a text file, whatever its encoding and line endings."""

from __future__ import annotations

import json
import logging
import os
import re
from pathlib import Path

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import closest_name

KIB = 2**10
MIB = 2**20

# This matches a few words from the first one that is not ASCII, which is where a wrong guess shows.
_SAMPLE = re.compile(r"\w{0,20}[^\x00-\x7f].{0,20}")

# chardet judges by pairs of letters, so a table with few accents, or only signs such as £ and °, gives it
# little to go on. It then takes "£30" for Thai. Under this confidence, Western text is taken to be Western.
_WEAK_GUESS = 0.2
# Another code page shows in Windows-1252 as an unassigned byte, a run of accents, or a sign inside a word.
_NOT_WESTERN = re.compile(r"\ufffd|[^\x00-\x7f]{4}|[A-Za-z][¡-¬¯±-³¶\xb8-¿]+[a-z]|[a-z]Ÿ|£[^\W\d]")

logger = logging.getLogger("coterie")


def read_text(path: Path, limit: int) -> str:
    """Return the text of a file of at most `limit` bytes, or raise `ConfigError`."""
    return decode_text(read_bytes(path, limit), str(path))


def read_bytes(path: Path, limit: int) -> bytes:
    """Return the bytes of a file. Raise `ConfigError` if it cannot be read, or holds over `limit` bytes."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size > limit:
                raise _too_large(path, limit)
            # Asking for `limit` bytes sets that much memory aside, so only a pipe, which has no size, does.
            data = file.read() if size else file.read(limit + 1)
    except FileNotFoundError:
        raise _not_found(path) from None
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}.") from None
    except ValueError as error:
        raise ConfigError(f"Cannot read {path}: {error}.") from None
    if len(data) > limit:
        raise _too_large(path, limit)
    return data


def decode_text(data: bytes, source: str, *, warn: bool = True) -> str:
    """Return bytes of unknown encoding as text, with plain newlines and no byte order marks.

    Unicode is read exactly. A legacy code page, such as Windows-1250 or Shift JIS, can only be guessed.

    Args:
        data: The whole content of a file.
        source: What to call the file in a message.
        warn: Whether to log a guess, with a sample of the text for the user to check.

    Raises:
        ConfigError: If the bytes are not text.
    """
    # Valid Unicode never goes to chardet, which takes a log with colour codes for binary, misreads some
    # short UTF-16, and needs a tenth of a second to load. JSON's rule tells UTF-8, -16 and -32 apart.
    encoding = json.detect_encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        # A code page would only garble a file that is Unicode with some damage.
        may_be_code_page = encoding == "utf-8" and not _is_mostly_utf8(data)
        guessed = _decode_code_page(data, source, warn) if may_be_code_page else None
        if guessed is None:
            line = error.object.count(b"\n", 0, error.start) + 1
            name = encoding.removesuffix("-sig").upper()
            raise ConfigError(f"{source}:{line}: this is not {name} text. Save it as UTF-8.") from None
        text = guessed
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Joining two files leaves the second one's byte order mark at the start of a line.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def is_unicode(data: bytes) -> bool:
    """Return whether `decode_text` reads these bytes exactly, with no guess."""
    try:
        data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return False
    return True


def _is_mostly_utf8(data: bytes) -> bool:
    """Return whether at least half of the characters beyond ASCII are well-formed UTF-8."""
    text = data.decode("utf-8", "replace")
    beyond_ascii = len(text) - len(text.encode("ascii", "ignore"))
    return 2 * text.count("\ufffd") <= beyond_ascii


def _decode_code_page(data: bytes, source: str, warn: bool) -> str | None:
    """Return the text in the encoding that chardet finds likeliest, or None if it finds none that fits."""
    import chardet

    guess = chardet.detect(
        data,
        max_bytes=len(data),  # By default it reads only the start.
        encoding_era=chardet.EncodingEra.MODERN_WEB,  # DOS and mainframe code pages are unlikely.
        exclude_encodings=["utf-16-le", "utf-16-be"],  # A file that is only in part UTF-16 would pass for it.
    )
    encoding = guess["encoding"]
    if encoding and guess["confidence"] < _WEAK_GUESS and _could_be_western(data):
        encoding = "Windows-1252"
    if encoding is None:
        return None
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:  # chardet overlooks a last character that is cut short.
        return None
    if warn:
        sample = _SAMPLE.search(text)
        logger.warning(
            "%s is not UTF-8, so it is read as %s. If %r looks wrong, save it as UTF-8.",
            source,
            encoding,
            sample[0].strip() if sample else "",
        )
    return text


def _could_be_western(data: bytes) -> bool:
    """Return whether the bytes read plausibly as Windows-1252, which is what Excel saves in the West."""
    return not _NOT_WESTERN.search(data.decode("cp1252", "replace"))


def _too_large(path: Path, limit: int) -> ConfigError:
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
