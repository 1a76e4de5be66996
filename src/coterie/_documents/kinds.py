"""The kinds of file that can be attached, and telling them apart by their content."""

from __future__ import annotations

import re
from pathlib import PurePath
from typing import NamedTuple


class Kind(NamedTuple):
    """One kind of file. `signature` matches its start, and `library` is the module that reads it."""

    title: str
    media_type: str
    suffixes: tuple[str, ...]
    signature: bytes
    library: str = "PIL"

    @property
    def is_picture(self) -> bool:
        return self.media_type.startswith("image/")


_OFFICE = "application/vnd.openxmlformats-officedocument"

PNG = Kind("a PNG picture", "image/png", (".png",), rb"\x89PNG\r\n")
JPEG = Kind("a JPEG picture", "image/jpeg", (".jpg", ".jpeg", ".jfif"), rb"\xff\xd8\xff")
GIF = Kind("a GIF picture", "image/gif", (".gif",), rb"GIF8[79]a")
WEBP = Kind("a WebP picture", "image/webp", (".webp",), rb"RIFF.{4}WEBP")
TIFF = Kind("a TIFF picture", "image/tiff", (".tif", ".tiff"), rb"II\*\0|MM\0\*")
BMP = Kind("a BMP picture", "image/bmp", (".bmp",), rb"BM.{4}\0{4}")
# Some scanners put a few bytes before a PDF's header, which its readers allow.
PDF = Kind("a PDF", "application/pdf", (".pdf",), rb"(?:[^\n]{0,1000}\0|\xef\xbb\xbf|\s*)%PDF-", "pypdfium2")
WORD = Kind("a Word file", f"{_OFFICE}.wordprocessingml.document", (".docx",), rb"PK\x03\x04", "docx")
POWERPOINT = Kind(
    "a PowerPoint file", f"{_OFFICE}.presentationml.presentation", (".pptx",), rb"PK\x03\x04", "pptx"
)

KINDS = (PNG, JPEG, GIF, WEBP, TIFF, BMP, PDF, WORD, POWERPOINT)
KIND_OF_MEDIA_TYPE = {kind.media_type: kind for kind in KINDS} | {"image/jpg": JPEG}
_KIND_OF_SUFFIX = {suffix: kind for kind in KINDS for suffix in kind.suffixes}

# A zip archive lists its members' names as plain bytes. These are the ones that tell its kind.
_MAIN_PARTS = {WORD: b"word/document", POWERPOINT: b"ppt/presentation"}
# Office keeps an encrypted file, and one of its old formats, in a container that begins so.
_OFFICE_CONTAINER = b"\xd0\xcf\x11\xe0"
_SUPPORTED = "a picture (PNG, JPEG, WebP, GIF, TIFF or BMP), a PDF, a .docx file or a .pptx file"


def kind_by_name(name: str) -> Kind | None:
    return _KIND_OF_SUFFIX.get(PurePath(name).suffix.lower())


def kind_by_content(data: bytes) -> Kind | None:
    for kind in KINDS:
        if re.match(kind.signature, data, re.DOTALL) and _MAIN_PARTS.get(kind, b"") in data:
            return kind
    return None


def require_kind(data: bytes, name: str, media_type: str | None) -> Kind:
    """Return the kind of some bytes. Raise ValueError if they have none, or not that of their label.

    The label is the media type, or without one the name's suffix. The message follows the file's name.
    """
    if media_type:
        labelled = KIND_OF_MEDIA_TYPE.get(media_type.partition(";")[0].strip().lower())
        if labelled is None:
            raise ValueError(f"has the media type {media_type!r:.80}, and must be {_SUPPORTED}.")
    else:
        labelled = kind_by_name(name)
    found = kind_by_content(data)
    if found and labelled in (None, found):
        return found

    if not data:
        raise ValueError("is empty.")
    if found and labelled:
        raise ValueError(f"is labelled as {labelled.title}, but is {found.title}. Correct its name or type.")
    if data.startswith(_OFFICE_CONTAINER):
        raise ValueError("is encrypted, or is in an old Office format. Save it as .docx, .pptx or PDF.")
    if labelled:
        raise ValueError(f"is labelled as {labelled.title}, but is not one, or is cut short.")
    raise ValueError(f"is not {_SUPPORTED}.")
