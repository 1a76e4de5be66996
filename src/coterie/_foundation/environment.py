"""Reading settings from the environment, or else from `.env` in the current folder."""

from __future__ import annotations

import codecs
import io
import logging
import os
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from coterie._foundation.errors import ConfigError
from coterie._foundation.textfile import MIB, decode_text, is_unicode

MAX_BYTES = MIB

# Any HTTP client may read the variables that begin with these, which name proxies and certificates.
NETWORK_VARIABLES = (
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
)

_VARIABLE_NAME = re.compile(r"[\w.-]+")
_QUOTED_WINDOWS_PATH = re.compile(r'= *"([A-Za-z]:|\.\.?)\\[^\\"\n][^"\n]*"')
_BYTE_ORDER_MARKS = b"\xef\xbb\xbf\xff\xfe"

logger = logging.getLogger("coterie")

_exporting = threading.Lock()
# This counts the open blocks of `dotenv_exported` that need each variable, since threads may overlap.
_export_counts: Counter[str] = Counter()


def read_setting(name: str) -> str:
    """Return a setting without the spaces that copying adds around it, or "" if it is not set.

    The environment wins over `.env`, and is left unchanged. In `.env`, the name may be in any case.
    """
    if name in os.environ:
        return os.environ[name].strip()
    return _read_from_dotenv(name)


def _read_from_dotenv(name: str) -> str:
    settings = read_dotenv()
    if settings.get(name):
        return settings[name].strip()
    for other_name, value in settings.items():
        if value and other_name.lower() == name.lower():
            return value.strip()
    return ""


def dotenv_settings(*prefixes: str) -> dict[str, str]:
    """Return the settings in `.env` whose names begin with one of these, with the names in upper case."""
    names = {name.upper() for name in read_dotenv()}
    settings = {name: _read_from_dotenv(name) for name in names if name.startswith(prefixes)}
    return {name: value for name, value in settings.items() if value}


@contextmanager
def dotenv_exported(*prefixes: str) -> Iterator[None]:
    """Within this block, let a library that reads only the environment see its settings in `.env`.

    Those are the settings whose names begin with one of `prefixes`. The environment still wins, and is
    afterwards as it was.
    """
    settings = dotenv_settings(*prefixes)
    with _exporting:
        exported = [name for name in settings if name not in os.environ or _export_counts[name]]
        for name in exported:
            _export(name, settings[name])
            _export_counts[name] += 1
    try:
        yield
    finally:
        with _exporting:
            for name in exported:
                _export_counts[name] -= 1
                if not _export_counts[name]:
                    os.environ.pop(name, None)


def export_dotenv() -> None:
    """Put all the settings of `.env` in the environment for good, but for those that it already has."""
    for name, value in read_dotenv().items():
        if name not in os.environ:
            _export(name, value)


def _export(name: str, value: str) -> None:
    try:
        os.environ[name] = value
    except UnicodeEncodeError:  # The locale lacks one of its characters, so it goes there as UTF-8.
        os.environ[name] = os.fsdecode(value.encode())


def read_dotenv() -> dict[str, str]:
    """Return the variables that `.env` sets. Raise `ConfigError` if it is too large or cannot be read."""
    path = Path(".env")
    try:
        if not path.is_file():  # A folder of this name is often a virtual environment.
            return {}
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f".env is over the limit of {MAX_BYTES // MIB} MiB.")
        return _parse(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"Cannot read .env: {error.strerror}.") from None


@lru_cache(maxsize=1)
def _parse(data: bytes) -> dict[str, str]:
    """Return the variables in the content of a `.env` file.

    A line that sets nothing gets a warning and no error, since it may be meant for another program.
    python-dotenv itself warns of a line that it cannot parse.
    """
    from dotenv import dotenv_values

    text = _QUOTED_WINDOWS_PATH.sub(_escape_backslashes, _decode(data))
    settings = {}
    for name, value in dotenv_values(stream=io.StringIO(text)).items():
        if value is not None and _VARIABLE_NAME.fullmatch(name):
            settings[name] = value
        else:
            # The warning does not show the line, which may hold a key.
            logger.warning(
                ".env:%d is ignored. Write it as NAME=value, with any quotes around the whole value.",
                _line_of(name, text),
            )
    at_risk = [name for name, value in settings.items() if not value.isascii()]
    if at_risk and not is_unicode(data):
        logger.warning(".env is not UTF-8, so %s may be misread. Save it as UTF-8.", ", ".join(at_risk))
    return settings


def _decode(data: bytes) -> str:
    """Return the text of a `.env` file, even if PowerShell's `>>` has left it in part UTF-16."""
    if not data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        # These bytes would mislead the guess of the encoding in which the file begins.
        data = data.removeprefix(codecs.BOM_UTF8).replace(b"\0", b"")
    try:
        text = decode_text(data, ".env", warn=False)  # The warning's sample might show a secret.
    except ConfigError:
        # No one encoding fits such a file. Keys and addresses are ASCII, so they survive this.
        text = data.lstrip(_BYTE_ORDER_MARKS).decode("latin-1")
    return text.replace("\0", "").replace("\r\n", "\n")


def _escape_backslashes(path: re.Match[str]) -> str:
    r"""Keep python-dotenv from reading the `\t` of "C:\temp" as a tab."""
    return path[0].replace("\\", "\\\\")


def _line_of(name: str, text: str) -> int:
    """Return the number of the first line that begins with `name`."""
    start = re.compile(rf"\s*(export\s+)?'?{re.escape(name)}(?!\w)")
    for number, line in enumerate(text.split("\n"), 1):
        if start.match(line):
            return number
    return text.count("\n", 0, text.find(name)) + 1
