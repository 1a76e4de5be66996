"""Reading pictures and files in the forms that other APIs give them: the parts of a message's content.

These are the forms of OpenAI's two APIs, of Anthropic's and of AG-UI. A part must hold the file's bytes,
since fetching an address that a client names would let it reach whatever this machine can.
"""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Mapping
from typing import Any

from coterie._documents.attachment import Attachment, unchecked_attachment
from coterie._foundation.errors import BadAttachment

_TEXT_TYPES = ("text", "input_text", "output_text")
_UNKNOWN_TYPE = "application/octet-stream"


def read_part(part: Mapping[str, Any], *, is_in_message: bool = True) -> Attachment | None:
    """Return the attachment in a part, or None for any other mapping. It is parsed only when it is shown.

    Raises:
        ConfigError: If it is a part for a file that cannot be attached.
    """
    match part:
        case {"type": "image_url" | "input_image", "image_url": {"url": str(url)} | str(url)}:
            if is_in_message or url.lower().startswith("data:"):
                return from_base64(url, None, None)
        case {"type": "file", "file": {"file_data": str(data)} as file}:
            return from_base64(data, file.get("filename"), None)
        case {"type": "input_file", "file_data": str(data)}:
            return from_base64(data, part.get("filename"), None)
        case {"type": "image" | "document", "source": {"type": "base64", "data": str(data)} as source}:
            return from_base64(data, part.get("title"), source.get("media_type"))
        case {"type": "image" | "document", "source": {"type": "data", "value": str(data)} as source}:
            return from_base64(data, _name_in(part.get("metadata")), source.get("mimeType"))
    if is_in_message:
        _refuse_other_parts(part)
    return None


def _refuse_other_parts(part: Mapping[str, Any]) -> None:
    match part:
        case (
            {"type": "image" | "document", "source": {"type": "url" | "file"}}
            | {"type": "file", "file": {"file_id": str()}}
            | {"type": "input_image" | "input_file", "file_id": str()}
            | {"type": "input_file", "file_url": str()}
        ):
            raise _not_fetched()
        case {"type": "input_audio", "input_audio": {}} | {"type": "audio" | "video", "source": {"type": _}}:
            raise BadAttachment("A team takes text, pictures and documents, and no sound or video.")


def from_base64(text: str, name: object, media_type: object) -> Attachment:
    """Return the attachment in base64, or in a data URL."""
    if text[:5].lower() == "data:":
        header, _, text = text[5:].partition(",")
        media_type = header.partition(";")[0]
    elif "://" in text[:20]:
        raise _not_fetched()
    name = name if isinstance(name, str) else None
    try:
        data = b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise BadAttachment(f"{name or 'An attachment':.200} is not valid base64.") from None
    is_labelled = isinstance(media_type, str) and media_type != _UNKNOWN_TYPE
    return unchecked_attachment(data, name, str(media_type) if is_labelled else None)


def text_of_part(part: Any) -> str | None:
    match part:
        case {"type": str(kind), "text": str(text)} if kind in _TEXT_TYPES:
            return text
    return None


def with_attachments(task: Any) -> Any:
    """Return a task with an `Attachment` for each such part within it, and plain text for the parts beside.

    If it has none, the same object is returned.
    """
    return _converted(task, is_in_message=True)


def with_inline_files(data: Any) -> Any:
    """Do the same for data, in which a mapping that only names a file is no part of a message, and stays."""
    return _converted(data, is_in_message=False)


def _converted(value: Any, *, is_in_message: bool) -> Any:
    if type(value) is dict:
        attachment = read_part(value, is_in_message=is_in_message) if "type" in value else None
        if attachment:
            return attachment
        converted = {
            key: _converted(item, is_in_message=is_in_message and key in ("content", "messages"))
            for key, item in value.items()
            if type(item) in (dict, list, tuple)
        }
        is_changed = converted and any(value[key] is not item for key, item in converted.items())
        return value | converted if is_changed else value
    if type(value) in (list, tuple):
        items = [_converted(item, is_in_message=is_in_message) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return [item if text_of_part(item) is None else text_of_part(item) for item in items]
    return value


def _name_in(metadata: Any) -> Any:
    return metadata.get("filename") or metadata.get("name") if isinstance(metadata, Mapping) else None


def _not_fetched() -> BadAttachment:
    return BadAttachment(
        "A picture or a file is given by its address or its id, and those are not fetched. "
        "Give its bytes: as a data URL, or in Python as an Attachment. If it is only data, pass it as text."
    )
