"""Opening a data file, which may be gzipped or a pipe, and picking the reader for its format.

A large file is gone through twice. The first pass only counts, so that a file over a limit is refused before
its rows take any time or memory.
"""

from __future__ import annotations

import gzip
import io
import re
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from coterie._documents.kinds import kind_by_content, kind_by_name
from coterie._foundation.errors import ConfigError
from coterie._foundation.textfile import (
    MIB,
    decode_text,
    guess_encoding,
    open_bytes,
    plain_lines,
    read_rest,
    too_large,
)
from coterie._tables.delimited import check_delimited_size, read_delimited
from coterie._tables.grids import MAX_ROWS, Record
from coterie._tables.json_rows import read_json
from coterie._tables.json_size import check_json_size
from coterie._tables.options import ReadOptions
from coterie._tables.sheets import SheetDoubts, read_workbook

MAX_BYTES = 512 * MIB

# A row takes two bytes at least, so a file that is smaller than this cannot have too many.
_TOP_BYTES = 2 * MAX_ROWS

_GZIP_SIGNATURE = b"\x1f\x8b"
# These bytes begin a zip archive, which xlsx is, and an old or protected Excel file.
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TSV_SUFFIXES = (".tsv", ".tab")
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
# A list of texts or of lists is JSON too, unless the file's name says that it is a cell of the first row.
_LIST_START = re.compile(r'\s*(\[\s*)+(\{\s*)?"')
_JSON_START_CHARACTERS = 1000
_OPENING_FENCE = re.compile(r"\s*```\w*\n")
# A database's export may pad a cell with NULs. Anywhere else, they show that a file is not text.
_NUL_PADDING = re.compile(r'(?<!\0)\0++(?=[,;\t|"\n])')

_ENCODING_ADVICE = "save it as UTF-8, or name its encoding with --encoding (encoding= in Python)"


class FileRows(NamedTuple):
    """What a file holds. It may lack a header if it is a grid of cells, and the user has named no columns."""

    records: list[Record]
    doubts: SheetDoubts
    may_lack_header: bool


def read_data_file(path: Path, wanted: Collection[str], options: ReadOptions) -> FileRows:
    """Return the rows of a file, or raise `ConfigError`."""
    source = str(path)
    columns = options.columns
    data = _read_within_limits(path, wanted, options)
    # A workbook is known by its content and not by its name, since many an .xls file is text.
    if data.startswith(_WORKBOOK_SIGNATURES):
        records, doubts = read_workbook(data, source, wanted, columns)
        return FileRows(records, doubts, may_lack_header=not columns)

    kind = kind_by_name(path.name)
    if kind and kind_by_content(data):
        raise ConfigError(
            f"{source} is {kind.title}, and has no rows. Give a batch the folder that holds it, or give it "
            "to `coterie run` with --attach."
        )

    text = decode_text(data, source, encoding=options.encoding, advice=_ENCODING_ADVICE)
    del data  # The rows need the memory.
    if "\0" in text:
        text = _NUL_PADDING.sub("", text)
    if "\0" in text:
        raise ConfigError(f"{source} is not text. Save it as CSV, TSV, JSON, JSON Lines or xlsx.")
    text = _strip_code_fence(text)
    suffix = _format_suffix(path)
    if _is_json(text, suffix):
        records = read_json(text, source, columns, may_be_wrapped=suffix == ".json")
        return FileRows(records, SheetDoubts(), may_lack_header=False)
    records = read_delimited(text, source, wanted, columns, prefer_tabs=suffix in _TSV_SUFFIXES)
    return FileRows(records, SheetDoubts(), may_lack_header=not columns and bool(text.strip()))


def _read_within_limits(path: Path, wanted: Collection[str], options: ReadOptions) -> bytes:
    """Return a file's bytes, unpacked, once it is known to have neither too many bytes nor rows."""
    with open_bytes(path, MAX_BYTES) as file:
        if not file.seekable():
            file = io.BufferedReader(_RewindablePipe(file, path))
        is_gzipped = file.read(len(_GZIP_SIGNATURE)) == _GZIP_SIGNATURE
        file.seek(0)
        if is_gzipped:
            file = _unpacked(file, path)
        top = file.read(_TOP_BYTES)
        if len(top) < _TOP_BYTES:
            return top
        if not top.startswith(_WORKBOOK_SIGNATURES):
            file.seek(0)
            _check_row_count(file, top, path, wanted, options)
        file.seek(0)
        return read_rest(file, path, MAX_BYTES)


def _unpacked(file: BinaryIO, path: Path) -> BinaryIO:
    """Return the content of a gzip file, having checked that it is whole and not too large."""
    unpacked = gzip.GzipFile(fileobj=file, mode="rb")
    try:
        size = unpacked.seek(MAX_BYTES + 1)  # Seeking keeps none of what it unpacks, and stops at the end.
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ConfigError(f"{path} is a damaged or incomplete gzip file: {error}.") from None
    if size > MAX_BYTES:
        raise ConfigError(f"{path} unpacks to over the limit of {MAX_BYTES // MIB} MiB.")
    unpacked.seek(0)
    return cast(BinaryIO, unpacked)


def _check_row_count(
    file: BinaryIO, top: bytes, path: Path, wanted: Collection[str], options: ReadOptions
) -> None:
    """Raise `ConfigError` at the first row past the limit. `top` is the start of the file."""
    # Only punctuation is counted, so the encoding of the file's start will do for all of it.
    encoding = options.encoding or guess_encoding(top)
    top_text = _strip_code_fence(plain_lines(top.decode(encoding, "replace")))
    suffix = _format_suffix(path)
    text = io.TextIOWrapper(file, encoding, "replace")
    try:
        if _is_json(top_text, suffix):
            check_json_size(text, str(path))
        else:
            prefer_tabs = suffix in _TSV_SUFFIXES
            check_delimited_size(text, top_text, str(path), wanted, options.columns, prefer_tabs=prefer_tabs)
    finally:
        text.detach()


def _format_suffix(path: Path) -> str:
    """Return the suffix that names a file's format, such as ".jsonl" for rows.jsonl.gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _is_json(text: str, suffix: str) -> bool:
    start = text[:_JSON_START_CHARACTERS]
    if suffix in _JSON_SUFFIXES or _JSON_START.match(start):
        return True
    return suffix not in (".csv", *_TSV_SUFFIXES) and bool(_LIST_START.match(start))


def _strip_code_fence(text: str) -> str:
    """Remove the fence around text that was copied from a chat. Its lines keep their numbers."""
    opening = _OPENING_FENCE.match(text)
    if opening is None:
        return text
    blank_lines = "\n" * opening[0].count("\n")
    return blank_lines + text[opening.end() :].rstrip().removesuffix("```")


class _RewindablePipe(io.RawIOBase):
    """Keeps what has been read from a pipe, up to the limit on its size, so that it can be read again."""

    def __init__(self, pipe: BinaryIO, path: Path) -> None:
        self._pipe = pipe
        self._path = path
        self._kept = io.BytesIO()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return self._kept.seek(offset, whence)

    def readinto(self, buffer: Any, /) -> int:
        count = self._kept.readinto(buffer)
        if count:
            return count
        data = self._pipe.read(min(len(buffer), MIB))
        self._kept.write(data)
        if self._kept.tell() > MAX_BYTES:
            raise too_large(self._path, MAX_BYTES)
        buffer[: len(data)] = data
        return len(data)
