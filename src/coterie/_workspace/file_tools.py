"""Listing, reading, searching, writing and editing a workspace's files. A refusal is a ValueError."""

from __future__ import annotations

import asyncio
import codecs
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice

from coterie._documents.readers import Text
from coterie._foundation.jsonvalue import fix_surrogates
from coterie._foundation.names import did_you_mean
from coterie._foundation.redaction import redact
from coterie._foundation.textfile import guess_encoding, plain_lines
from coterie._tools.file_pages import page_of
from coterie._workspace.limits import TooLarge
from coterie._workspace.open_copy import OpenCopy
from coterie._workspace.paths import check_new_path, resolve
from coterie._workspace.tree import Blobs, Entry, as_utf8, file_entry

MAX_LISTED = 500
MAX_MATCHES = 100
_MAX_LINE_SHOWN = 300


def list_files(copy: OpenCopy, folder: str) -> str:
    lines = []
    for path, entry in _under(copy, folder).items():
        ending = {"folder": "/", "link": f" -> {entry.content}"}.get(entry.kind, "")
        lines.append(path + ending)
    if len(lines) > MAX_LISTED:
        tops = sorted({line[: line.find("/", len(folder) + 1) + 1] for line in lines[MAX_LISTED:]} - {""})
        others = f" Others are in: {', '.join(tops[:MAX_MATCHES])}" if tops else ""
        lines[MAX_LISTED:] = [
            f"[Only the first {MAX_LISTED} of {len(lines):,} are shown. Name a folder.{others}]"
        ]
    return fix_surrogates("\n".join(lines)) or "There are no files."


async def read_text(copy: OpenCopy, path: str) -> str:
    """Return a file's text, with plain newlines."""
    path, data = await _read(copy, path)
    return plain_lines(_decode(path, data)[0])


async def read_page(copy: OpenCopy, path: str, page: int) -> str:
    return page_of(Text([await read_text(copy, path)]), path, page)


async def search_files(copy: OpenCopy, text: str, folder: str) -> str:
    if not text:
        raise ValueError("Give some text to look for.")
    texts = {path: entry for path, entry in _under(copy, folder).items() if entry.kind == "text"}
    matches = _matching_lines(await copy.contents(texts), text)
    lines = await asyncio.to_thread(lambda: list(islice(matches, MAX_MATCHES + 1)))
    if len(lines) > MAX_MATCHES:
        lines[MAX_MATCHES] = f"[Only the first {MAX_MATCHES} are shown. Name a folder, or give more text.]"
    return fix_surrogates("\n".join(lines)) or "Nothing matches."


def _matching_lines(contents: Mapping[str, bytes], text: str) -> Iterator[str]:
    wanted = text.casefold()
    for path, data in contents.items():
        for number, line in enumerate(plain_lines(data.decode()).split("\n"), start=1):
            place = line.casefold().find(wanted)
            if place >= 0:
                start = max(place - _MAX_LINE_SHOWN // 2, 0)
                yield f"{path}:{number}: {line[start : start + _MAX_LINE_SHOWN]}"


async def write_file(copy: OpenCopy, path: str, text: str) -> str:
    """A file that is replaced keeps its line ends and its byte order mark, since a model sees neither."""
    is_folder_named = path.endswith("/")
    path = resolve(copy.tree.entries, path)
    earlier = copy.tree.entries.get(path)
    if is_folder_named or _is_folder(copy, path):
        raise ValueError(f"{path or 'That'} is a folder. Give the path of a file.")
    if earlier is None:
        check_new_path(path)
    elif earlier.kind == "text":
        old = (await copy.contents({path: earlier}))[path].decode()
        if _has_only_crlf(old) and "\r" not in text:
            text = _with_crlf(text)
        if old.startswith("\ufeff") and not text.startswith("\ufeff"):
            text = f"\ufeff{text}"
    _save(copy, path, _unless_secret(fix_surrogates(text)).encode())
    return f"Wrote {path}."


async def edit_file(copy: OpenCopy, path: str, old: str, new: str) -> str:
    """Nothing but `old` changes, whatever the file's encoding and line ends."""
    path, data = await _read(copy, path)
    text, encoding = _decode(path, data)
    if not old:
        raise ValueError("`old` is empty. Give the text to replace, or use write_file.")
    if _has_only_crlf(text) or ("\r\n" in text and old not in text):
        old = _with_crlf(old)
        new = _with_crlf(new)
    start = text.find(old)
    if start < 0:
        raise ValueError(
            f"That text is not in {path}. Read the file, and copy the text exactly, with its spaces."
        )
    again = text.find(old, start + 1)
    if again >= 0:
        first, second = (text.count("\n", 0, place) + 1 for place in (start, again))
        raise ValueError(
            f"That text is in {path} more than once, at lines {first} and {second}. Give more of the text "
            "around it."
        )
    try:
        edited = (text[:start] + _unless_secret(new) + text[start + len(old) :]).encode(encoding)
    except UnicodeEncodeError as error:
        raise ValueError(f"{path} is in {encoding}, which has no {error.object[error.start]!r}.") from None
    _save(copy, path, edited)
    return f"Edited {path}."


def _unless_secret(text: str) -> str:
    if redact(text) != text:
        raise ValueError("That text holds a key, which a workspace may not store, so nothing was written.")
    return text


def _save(copy: OpenCopy, path: str, data: bytes) -> None:
    earlier = copy.tree.entries.get(path)
    contents: Blobs = {}
    entry = file_entry(data, contents, is_executable=bool(earlier and earlier.is_executable))
    try:
        copy.record(copy.tree.entries | {path: entry}, contents)
    except TooLarge as error:
        raise ValueError(f"{path} was not written, since the workspace would have {error}.") from None


async def _read(copy: OpenCopy, given: str) -> tuple[str, bytes]:
    entries = copy.tree.entries
    path = resolve(entries, given)
    if _is_folder(copy, path):
        raise ValueError(f"{given!r:.200} is a folder. Give the path of a file.")
    if path not in entries:
        hint = did_you_mean(path, list(islice(entries, MAX_LISTED)))
        raise ValueError(f"There is no file {given!r:.200}. {hint}".strip())
    return path, (await copy.contents({path: entries[path]}))[path]


def _decode(path: str, data: bytes) -> tuple[str, str]:
    """Return a file's exact text, and the encoding that gives its bytes back."""
    text = as_utf8(data)
    if text is not None:
        return text, "utf-8"
    if b"\0" not in data or data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = guess_encoding(data)
        with suppress(UnicodeError):
            text = data.decode(encoding)
            if text.encode(encoding) == data:
                return text, encoding
    raise ValueError(f"{path} is a binary file, of {len(data):,} bytes.")


def _with_crlf(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\n", "\r\n")


def _has_only_crlf(text: str) -> bool:
    return 0 < text.count("\r\n") == text.count("\n")


def _is_folder(copy: OpenCopy, path: str) -> bool:
    entries = copy.tree.entries
    if path in entries:
        return entries[path].kind == "folder"
    return not path or any(other.startswith(f"{path}/") for other in entries)


def _under(copy: OpenCopy, given: str) -> dict[str, Entry]:
    entries = copy.tree.entries
    folder = resolve(entries, given)
    found = {
        path: entry for path, entry in entries.items() if not folder or f"{path}/".startswith(f"{folder}/")
    }
    if folder and not found:
        raise ValueError(f"There is no folder {given!r:.200}.")
    return found
