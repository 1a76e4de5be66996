"""Settings from the environment, or else from `.env` in the current folder."""

from __future__ import annotations

import io
import logging
import os
import re
from functools import lru_cache
from pathlib import Path

from coterie._foundation.errors import ConfigError
from coterie._foundation.textfile import decode_text

MAX_BYTES = 2**20
_QUOTED_WINDOWS_PATH = re.compile(r'= *"([A-Za-z]:|\.\.?)\\[^\\"\n][^"\n]*"')


def read_setting(name: str) -> str:
    """Without the padding that copying adds, and empty if it is not set. The environment is left alone."""
    if name in os.environ:
        return os.environ[name].strip()
    written = read_dotenv()
    alike = (value for each, value in written.items() if each.lower() == name.lower() and value)
    return (written.get(name) or next(alike, "")).strip()


def read_dotenv() -> dict[str, str]:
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
    from dotenv.parser import parse_stream

    try:
        text = decode_text(data, ".env")
    except ConfigError:  # keys and addresses are ASCII, so a comment's code page does not matter
        text = data.lstrip(b"\xef\xbb\xbf\xff\xfe").decode("latin-1")
    text = text.replace("\0", "").replace("\r\n", "\n")  # PowerShell's >> appends UTF-16 to any file
    text = _QUOTED_WINDOWS_PATH.sub(lambda path: path[0].replace("\\", "\\\\"), text)  # \t is no tab there
    understood = []
    for name, value, (written, line), broken in parse_stream(io.StringIO(text)):
        if name and value is not None and re.fullmatch(r"[\w.-]+", name):
            understood.append(written)
        elif name or broken:  # other programs may read it, so it is no error; and it may hold a key
            line += written.removesuffix(written.lstrip()).count("\n")
            logging.getLogger("coterie").warning(
                ".env:%d is ignored. Write it as NAME=value, with any quotes around the whole value.", line
            )
    values = dotenv_values(stream=io.StringIO("".join(understood)))
    return {name: value or "" for name, value in values.items()}
