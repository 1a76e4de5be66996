"""The format of a backup: lines of JSON, compressed with gzip, whose checksum covers them all.

The first line is a `Header`. Each table's rows follow in the header's order, one list on each line, with
vectors in base64.
"""

from __future__ import annotations

import gzip
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, Literal

from pydantic import BaseModel, NonNegativeInt
from pydantic_core import from_json, to_json

from coterie._foundation.errors import ConfigError
from coterie._store.contents import TABLES
from coterie._store.records import FORMAT_VERSION

_MARK = b'{"kind":"coterie backup",'
_BYTES_COLUMN = "vector"
# Higher levels take several times as long, for a file that is little smaller.
_COMPRESSION_LEVEL = 3
_MAX_HEADER_BYTES = 2**20
_CELL_TYPES = {str, int, float, type(None)}


class Table(BaseModel):
    """A table in a backup. `last_number` is the highest number that the database has given a row of it."""

    name: str
    columns: list[str]
    rows: NonNegativeInt
    last_number: NonNegativeInt = 0


class Header(BaseModel):
    """What a backup holds. `format` is that of the store, and `taken` is in seconds since the epoch."""

    kind: Literal["coterie backup"] = "coterie backup"
    format: int
    taken: float
    tables: list[Table]

    @property
    def rows(self) -> int:
        return sum(table.rows for table in self.tables)

    def count(self, name: str) -> int:
        return sum(table.rows for table in self.tables if table.name == name)


class BackupWriter:
    """Writes a backup to an open file. Close it to write the checksum."""

    def __init__(self, file: IO[bytes], header: Header) -> None:
        self._stream = gzip.GzipFile("", "wb", _COMPRESSION_LEVEL, file)
        self._stream.write(header.model_dump_json().encode() + b"\n")

    def write_rows(self, table: Table, rows: Iterable[Sequence[Any]]) -> None:
        if _BYTES_COLUMN in table.columns:
            rows = ([_as_json_value(value) for value in row] for row in rows)
        self._stream.write(b"".join([to_json(row) + b"\n" for row in rows]))

    def close(self) -> None:
        self._stream.close()


def _as_json_value(value: Any) -> Any:
    return b64encode(value).decode() if isinstance(value, bytes) else value


class BackupReader:
    """Reads a backup, table by table. Get one from `read_backup`."""

    def __init__(self, path: Path, stream: gzip.GzipFile) -> None:
        self._stream = stream
        self.header = _read_header(path, stream.readline(_MAX_HEADER_BYTES))

    def rows(self, table: Table) -> Iterator[list[Any]]:
        """Yield the rows of the next table."""
        bytes_index = table.columns.index(_BYTES_COLUMN) if _BYTES_COLUMN in table.columns else None
        count = 0
        for line in islice(self._stream, table.rows):
            row = from_json(line, cache_strings=False)
            if type(row) is not list or len(row) != len(table.columns) or set(map(type, row)) - _CELL_TYPES:
                raise ValueError("This is no row of the table.")
            if bytes_index is not None and row[bytes_index] is not None:
                row[bytes_index] = b64decode(str(row[bytes_index]), validate=True)
            count += 1
            yield row
        if count < table.rows:
            raise EOFError

    def check_end(self) -> None:
        """Read on to the checksum, which raises an error if anything was not as it was written."""
        if self._stream.read(1):
            raise ValueError("Something follows the last row.")


@contextmanager
def read_backup(path: Path) -> Iterator[BackupReader]:
    """Open a backup. Whatever is found wrong with it within the block raises `ConfigError`."""
    try:
        with gzip.open(path, "rb") as stream:
            yield BackupReader(path, stream)
    except EOFError:
        raise _refusal(path, "is cut short") from None
    except (gzip.BadGzipFile, zlib.error, ValueError):
        problem = "is damaged" if is_backup(path) else "is not a Coterie backup, or its beginning is damaged"
        raise _refusal(path, problem) from None
    except OSError as error:
        raise ConfigError(f"Cannot read the backup {path}: {error.strerror}.") from None


def is_backup(path: Path) -> bool:
    """Return whether a file begins as a backup does."""
    try:
        with gzip.open(path, "rb") as stream:
            return stream.read(len(_MARK)) == _MARK
    except (OSError, EOFError, zlib.error):
        return False


def _read_header(path: Path, line: bytes) -> Header:
    if not line.startswith(_MARK):
        raise ValueError("This is no header.")
    version = from_json(line).get("format")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ConfigError(
            f"The backup {path} was made by a newer Coterie (format {version}; this one reads up to "
            f"{FORMAT_VERSION}). Nothing was restored. Upgrade Coterie to restore it."
        )
    header = Header.model_validate_json(line)
    # A table's name goes into SQL.
    if header.format != FORMAT_VERSION or any(table.name not in TABLES for table in header.tables):
        raise ValueError("No store has these tables.")
    return header


def _refusal(path: Path, problem: str) -> ConfigError:
    return ConfigError(f"The file {path} {problem}. Nothing was restored.")
