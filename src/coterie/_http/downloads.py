"""Sending an attachment to a client."""

from __future__ import annotations

from collections.abc import Iterable
from urllib.parse import quote

from starlette.responses import Response

from coterie._documents.attachment import Attachment, content_in
from coterie._http.guard import HTTPError
from coterie._trace.sources import can_be_shown


def attachment_response(attachments: Iterable[Attachment], id: str) -> Response:
    """Return the attachment that has an id. A picture is shown, and any other file is only downloaded."""
    attachment = next((each for each in attachments if content_in(each).id == id), None)
    if attachment is None:
        raise HTTPError(404, "not_found", "That run has no such attachment.")
    disposition = "inline" if can_be_shown(attachment) else "attachment"
    # The suffix is that of its content, so that no name can have it opened as another kind of file.
    suffixes = content_in(attachment).kind.suffixes
    name = attachment.name.rpartition("/")[2]
    name += "" if name.lower().endswith(suffixes) else suffixes[0]
    headers = {
        "Content-Disposition": f"{disposition}; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; sandbox",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }
    return Response(attachment.data, headers=headers, media_type=attachment.media_type)
