"""Reading the result of an MCP tool, as it came over the wire.

The tool has run by now, so no shape of result is an error. A model would answer an error by calling the tool
again.
"""

from __future__ import annotations

import base64
import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from coterie._documents.attachment import unchecked_attachment
from coterie._documents.kinds import kind_by_content
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import encode_json
from coterie._foundation.references import optional_reference

_PROTOCOL_FIELDS = ("content", "structuredContent", "isError", "resultType", "_meta")
_TEXT_MEDIA_TYPE = re.compile(r"text/|application/([\w.-]+\+)?(json|xml|yaml|x-yaml|x-ndjson|sql)\b")
# Where the structured content repeats a block of at least this many characters, a note takes its place.
_LONG_REPEAT_CHARS = 200
_REPEAT_NOTE = "[as above]"


def is_error(result: dict[str, Any]) -> bool:
    """Return whether the server says that the tool failed."""
    return str(result.get("isError")).lower() in ("true", "1")


def read_result(result: dict[str, Any]) -> Any:
    """Return a result's text, or its structured content if it has no text.

    If the structured content says more than the text, it follows the text as a line of JSON.
    """
    blocks = _as_list(result.get("content"))
    texts = [_block_as_text(block) for block in blocks]
    text = "\n".join(texts)

    structured = result.get("structuredContent")
    if structured is None and not text:
        # Some servers put what a tool returned straight into the result, under names of its own.
        structured = {name: value for name, value in result.items() if name not in _PROTOCOL_FIELDS} or None

    if structured is None:
        return text
    if not text:
        return structured
    if structured == {} or _is_said_by(texts, structured) or _is_said_by(texts, _unwrapped(structured)):
        return text
    shortened = _without_repeats(structured, _long_payloads(blocks))
    return f"{text}\n{as_text(shortened)}"


def as_text(value: Any) -> str:
    """Return a text as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    return encode_json(value).decode()


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, list):
        return value
    return [value]


# Content blocks


def _block_as_text(block: Any) -> str:
    """Return the text of a block, or a note that stands in for a block that has none."""
    match block:
        case {"type": "resource", "resource": dict(resource)}:
            return _resource_as_text(resource)
        case {"type": "resource_link", "uri": uri}:
            details = [block.get("title") or block.get("name"), block.get("description")]
            return ": ".join([f"[A link to {uri}", *(str(detail) for detail in details if detail)]) + "]"
        case {"type": "text", "text": text}:
            return "" if text is None else as_text(text)
        case {"type": "image", "data": str(data)}:
            return _as_attachment(data, None) or "[image left out: it is not text]"
        case {"type": "audio" | "video" as kind, "data": str()}:
            return f"[{kind} left out: it is not text]"
        case _:
            return as_text(block)


def _resource_as_text(resource: dict[str, Any]) -> str:
    """Return the text of an embedded file, which some servers send as base64 although it is text."""
    if resource.get("text") is not None:
        return as_text(resource["text"])
    if _TEXT_MEDIA_TYPE.match(str(resource.get("mimeType"))) and isinstance(resource.get("blob"), str):
        with suppress(ValueError):
            return base64.b64decode(resource["blob"]).decode("utf-8-sig")
    uri = str(resource.get("uri", "resource"))
    return _as_attachment(resource.get("blob"), uri.rpartition("/")[2]) or f"[{uri} left out: it is not text]"


def _as_attachment(data: Any, name: str | None) -> str | None:
    """Return the reference of a picture or a document in base64. Its content says which it is.

    It is optional, since the user does not choose what a server adds to its results.
    """
    with suppress(ValueError, TypeError, ConfigError):
        content = base64.b64decode(data)
        kind = kind_by_content(content)
        if kind:
            return optional_reference(unchecked_attachment(content, name, kind.media_type))
    return None


# Structured content. The protocol asks servers to repeat it as text, and each SDK does so in its own way.


def _unwrapped(structured: Any) -> Any:
    """Return the value in a wrapper such as `{"result": 5}`, or else the structured content itself."""
    if not isinstance(structured, dict) or len(structured) != 1:
        return structured
    [(name, value)] = structured.items()
    if isinstance(value, int | float) and name != "result":  # The name may be the number's unit.
        return structured
    return value


def _is_said_by(texts: list[str], value: Any) -> bool:
    """Return whether the texts hold a value: in one of them, in all together, or with an item in each."""
    candidates = {*texts, "\n".join(texts)}
    if _block_as_text(value) in candidates or any(_is_json_of(text, value) for text in candidates):
        return True
    items = _as_list(value)
    if len(items) != len(texts):
        return False
    pairs = zip(texts, items, strict=True)
    return all(text == _block_as_text(item) or _is_json_of(text, item) for text, item in pairs)


def _is_json_of(text: str, value: Any) -> bool:
    """Return whether a text is a value's JSON. An object or a list may have a heading or a code fence."""
    if isinstance(value, dict):
        text = text[text.find("{") : text.rfind("}") + 1]
    elif isinstance(value, list):
        text = text[text.find("[") : text.rfind("]") + 1]
    try:
        return bool(from_json(text) == value)
    except ValueError:
        return False


def _long_payloads(blocks: list[Any]) -> set[str]:
    """Return the long texts in blocks, and the base64 of their images and files."""
    payloads = set()
    for block in blocks:
        match block:
            case {"text": str(payload)} | {"data": str(payload)}:
                payloads.add(payload)
            case {"resource": {"text": str(payload)} | {"blob": str(payload)}}:
                payloads.add(payload)
    return {payload for payload in payloads if len(payload) >= _LONG_REPEAT_CHARS}


def _without_repeats(value: Any, payloads: set[str]) -> Any:
    """Return a JSON value with a note in place of each text that is one of `payloads`."""
    if isinstance(value, dict):
        return {name: _without_repeats(item, payloads) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_repeats(item, payloads) for item in value]
    return _REPEAT_NOTE if value in payloads else value
