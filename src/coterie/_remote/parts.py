"""Tasks and outputs as the parts of A2A's messages, for the client and for the server."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from a2a.types.a2a_pb2 import Part
from google.protobuf.json_format import MessageToDict
from pydantic_core import from_json

from coterie._documents.attachment import Attachment, unchecked_attachment
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.textfile import decode_text

_JSON = "application/json"
_UNKNOWN_TYPE = "application/octet-stream"


def parts_of(value: Any, files: Sequence[Attachment]) -> list[Part]:
    """Return a JSON value and the attachments that it refers to. Their names stand for them in the text.

    Data goes as a text of JSON, since a part of data would turn each whole number into a float.
    """
    references = {str(file): file.name for file in files}
    items = value if isinstance(value, list) else [value]
    if references and all(isinstance(item, str) for item in items):
        value = "\n\n".join(item for item in items if item not in references)
    text = as_text(value)
    for reference, name in references.items():
        text = text.replace(reference, name if isinstance(value, str) else as_text([name])[2:-2])
    parts = [Part(raw=file.data, filename=file.name, media_type=file.media_type) for file in files]
    if text or not parts:
        parts.insert(0, Part(text=text, media_type="text/plain" if isinstance(value, str) else _JSON))
    return parts


def value_in(part: Part) -> Any:
    """Return a part as text, data or an attachment. Raise `ConfigError` for a file that no team can take."""
    if part.HasField("data"):
        return _with_whole_numbers(MessageToDict(part.data))
    if part.HasField("url"):
        raise ConfigError("A file is not fetched from an address. Send its bytes.")
    if not part.HasField("raw"):
        if part.media_type == _JSON:
            with suppress(ValueError):
                return from_json(part.text)
        return part.text
    if part.media_type.startswith("text/") or part.media_type == _JSON:
        return f"\n\n{decode_text(part.raw, part.filename or 'A file', warn=False)}"
    media_type = None if part.media_type in ("", _UNKNOWN_TYPE) else part.media_type
    return unchecked_attachment(part.raw, part.filename or None, media_type)


def output_in(parts: Iterable[Part]) -> Any:
    """Return an agent's answer. Texts that follow one another are the pieces of one."""
    values: list[Any] = []
    is_after_text = False
    for part in parts:
        value = _output_of(part)
        is_text = isinstance(value, str)
        if is_text and is_after_text:
            values[-1] += value
        else:
            values.append(value)
        is_after_text = is_text
    values = [value for value in values if not isinstance(value, str) or value.strip()]
    return values[0] if len(values) == 1 else values or None


def _output_of(part: Part) -> Any:
    if part.HasField("url"):
        return f"[A link to {part.url}]"
    try:
        return value_in(part)
    except ConfigError as error:  # The agent has done its work, and the rest of its answer must not be lost.
        return f"\n\n[A file was left out: {error.message}]"


def _with_whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
