"""Settings from the environment, or else from `.env` in the current folder."""

from __future__ import annotations

import io
import os
from functools import lru_cache
from pathlib import Path

from .errors import ConfigError
from .textfile import decode_text

MAX_BYTES = 2**20


def setting(name: str) -> str:
    """Without the padding that copying adds, and empty if it is not set. The environment is left alone."""
    if name in os.environ:
        return os.environ[name].strip()
    written = dotenv()
    return (written.get(name) or written.get(name.lower(), "")).strip()


def dotenv() -> dict[str, str]:
    path = Path(".env")
    try:
        if not path.is_file():  # it may be a virtual environment
            return {}
        status = path.stat()
        if status.st_size > MAX_BYTES:
            raise ConfigError(f".env is over the limit of {MAX_BYTES // 2**20} MiB.")
        return _parse(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read .env: {error.strerror}.") from None


@lru_cache(maxsize=1)
def _parse(data: bytes) -> dict[str, str]:
    from dotenv import dotenv_values

    try:
        text = decode_text(data, ".env")
    except ConfigError:  # keys and addresses are ASCII, so a comment's code page does not matter
        text = data.decode("latin-1").replace("\r\n", "\n")
    values = dotenv_values(stream=io.StringIO(text))
    return {name: value for name, value in values.items() if value is not None and "\0" not in name + value}
