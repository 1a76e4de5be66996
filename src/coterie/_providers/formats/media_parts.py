"""Writing text with pictures and PDFs as the list of parts that each API takes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import groupby
from typing import Any

from coterie._documents.attachment import Attachment, content_in
from coterie._documents.kinds import PDF
from coterie._types.messages import Message, Part

# OpenAI's default keeps a picture at its full size on some models, which could pass its reservation.
_DETAIL = "high"

FROM_A_TOOL = "[The file {name}, from a tool's result above]"

WrittenPart = dict[str, Any]


def chat_parts(parts: Iterable[Part]) -> list[WrittenPart]:
    return _write(parts, "text", _chat_part)


def responses_parts(parts: Iterable[Part]) -> list[WrittenPart]:
    return _write(parts, "input_text", _responses_part)


def anthropic_blocks(parts: Iterable[Part]) -> list[WrittenPart]:
    return _write(parts, "text", _anthropic_block)


def parts_outside_results(message: Message) -> list[Part]:
    """Return a turn's parts after the files of its results, for an API whose results hold only text."""
    parts: list[Part] = []
    for result in message.results:
        for attachment in result.attachments:
            parts += [FROM_A_TOOL.format(name=attachment.name), attachment]
    return [*parts, *message.parts]


def _write(
    parts: Iterable[Part], text_type: str, write_file: Callable[[Attachment], WrittenPart]
) -> list[WrittenPart]:
    """Write the texts and the attachments among some parts, in order. The APIs reject a blank text."""
    written = []
    shown = (part for part in parts if isinstance(part, str | Attachment))
    for is_text, group in groupby(shown, lambda part: isinstance(part, str)):
        if not is_text:
            written += [write_file(part) for part in group if isinstance(part, Attachment)]
            continue
        text = "".join(map(str, group))
        if text.strip():
            written.append({"type": text_type, "text": text})
    return written


def _chat_part(attachment: Attachment) -> WrittenPart:
    if attachment.media_type == PDF.media_type:
        return {"type": "file", "file": _openai_file(attachment)}
    return {"type": "image_url", "image_url": {"url": _data_url(attachment), "detail": _DETAIL}}


def _responses_part(attachment: Attachment) -> WrittenPart:
    if attachment.media_type == PDF.media_type:
        return {"type": "input_file", **_openai_file(attachment), "detail": _DETAIL}
    return {"type": "input_image", "image_url": _data_url(attachment), "detail": _DETAIL}


def _anthropic_block(attachment: Attachment) -> WrittenPart:
    source = {"type": "base64", "media_type": attachment.media_type, "data": content_in(attachment).base64()}
    return {"type": "document" if attachment.media_type == PDF.media_type else "image", "source": source}


def _openai_file(attachment: Attachment) -> dict[str, str]:
    # OpenAI tells a file's type by its name.
    return {"filename": f"{attachment.name.removesuffix('.pdf')}.pdf", "file_data": _data_url(attachment)}


def _data_url(attachment: Attachment) -> str:
    return f"data:{attachment.media_type};base64,{content_in(attachment).base64()}"
