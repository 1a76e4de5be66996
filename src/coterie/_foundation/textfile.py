"""Reading a text file however it was saved."""

from __future__ import annotations

import codecs
import os
from pathlib import Path

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean

_MARKS = (  # UTF-32 first, since its mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, limit: int) -> str:
    return decode_text(read_bytes(path, limit), str(path))


def read_bytes(path: Path, limit: int) -> bytes:
    """Raises `ConfigError` if the file cannot be read, or holds over `limit` bytes."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            # Asking for the limit would set that much memory aside. Only a pipe has no size.
            data = b"" if size > limit else file.read() if size else file.read(limit + 1)
    except FileNotFoundError:
        beside = [each.name for each in path.parent.glob(f"*{path.suffix}")] if path.suffix.isascii() else []
        hint = did_you_mean(path.name, beside)
        raise ConfigError(
            f"There is no file {path}. {hint if hint.startswith('Did') else ''}".strip()
        ) from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from None
    if max(size, len(data)) > limit:
        most = f"{limit // 2**20} MiB" if limit >= 2**20 else f"{limit // 1024} KiB"
        raise ConfigError(f"{path} is over the limit of {most}.")
    return data


def decode_text(data: bytes, source: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with any line endings. A legacy code page could be any of many: refused."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None:
        zeros = tuple(byte == 0 for byte in data[:2])
        encoding = {(False, True): "utf-16-le", (True, False): "utf-16-be"}.get(zeros, "utf-8")  # type: ignore[arg-type]
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(
            f"{source}:{line}: this is not {encoding.upper()} text. Save it as UTF-8."
        ) from None
    text = text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return text.replace("\n\ufeff", "\n")  # where two files were joined
