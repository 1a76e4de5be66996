"""What the readers of Word and PowerPoint files share."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from io import BytesIO
from zipfile import ZipFile

from coterie._documents.limits import MAX_UNPACKED_BYTES
from coterie._documents.readers import Picture, Unreadable, pictures


def checked_archive(data: bytes) -> BytesIO:
    """Return a file's bytes as a stream, unless they would unpack to more than the limit."""
    with ZipFile(BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise Unreadable(f"unpacks to over the limit of {MAX_UNPACKED_BYTES // 2**20} MiB.")
    return BytesIO(data)


def table_row(cells: Iterable[str]) -> str:
    return " | ".join(" ".join(cell.split()) for cell in cells)


def embedded_pictures(files: Iterable[tuple[int, bytes]]) -> list[Picture]:
    """Return the pictures in these files, each of which comes with its page. A repeated one counts once."""
    found = []
    seen = set()
    for page, data in files:
        if data not in seen:
            seen.add(data)
            with suppress(Unreadable):  # Clip art and animations are no pictures that a model takes.
                picture = pictures.read_pictures(data)[0]
                found.append(picture._replace(data=picture.data or data, page=page))
    return found
