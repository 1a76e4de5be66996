"""Turning the references in a request into what one model can see: files, pictures of pages, or text.

A request is hashed and stored with its references. This is done just before it is sent, for each model that
it goes to, so a fallback gets the form that it can take.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil
from typing import NamedTuple

from coterie._documents.attachment import (
    Attachment,
    by_shown_name,
    content_in,
    reading,
    stored_attachment,
    with_page_marks,
)
from coterie._documents.content import Content
from coterie._documents.kinds import PDF
from coterie._documents.readers import Picture
from coterie._foundation.errors import ConfigError, UnfitForModel
from coterie._foundation.references import REFERENCE, AttachmentTable, may_have_references
from coterie._types.bound_provider import BoundProvider
from coterie._types.messages import Message, Part, ResultWithAttachments, ToolResult, texts_of
from coterie._types.provider import Request

LABEL = "[Attachment: {name}]"
PAGE_LABEL = "[Page {page} of {name}]"
PICTURE_LABEL = "[A picture in {name}]"
AS_TEXT = "[Attachment: {name}]\n{text}\n[End of {name}]"
SHOWN_ABOVE = "[Attachment: {name}, which is shown above]"
SHOWN_BELOW = "[Attachment: {name}, which is shown in the user's next message]"
NOT_SHOWN = "[Attachment: {name}, which cannot be shown to you]"

_NAME_INPUTS = 'If it does take pictures, say so with inputs=["text", "image"] on its Model or its Provider.'
_MAX_NAMED = 5

Piece = str | Attachment


class TooManyFiles(UnfitForModel):
    """A request's attachments are past a limit together, which a shorter conversation might not be."""

    stored_as = "ConfigError"


class Shown(NamedTuple):
    """A request as one model gets it.

    Attributes:
        request: It has `Attachment` parts, each a picture or a PDF that the model takes, and no references.
        media_tokens: The most tokens that those parts can cost.
        pictures: How many pictures and pages they are.
        warnings: A sentence for each attachment that the model is told it cannot see.
        is_overfull: Whether it cannot be sent, since it has `TooManyFiles`.
    """

    request: Request
    media_tokens: int = 0
    pictures: int = 0
    warnings: Sequence[str] = ()
    is_overfull: bool = False


def has_references(request: Request) -> bool:
    if may_have_references(request.system):
        return True
    for message in request.messages:
        for part in message.parts:
            text = part.text if isinstance(part, ToolResult) else part
            if isinstance(text, str) and may_have_references(text):
                return True
    return False


def show_attachments(request: Request, provider: BoundProvider, table: AttachmentTable[Attachment]) -> Shown:
    """Return a request as a model is to get it. This blocks while files are read.

    Raises:
        ConfigError: If an attachment is damaged, is of no use to this model, or is past one of its limits.
    """
    return _Showing(request, provider, table).shown()


class _Cost(NamedTuple):
    """What one picture or PDF adds to a request. `name` is that of the attachment which it comes from."""

    name: str
    tokens: int
    size: int
    side: int = 0
    pdf_pages: int = 0


class _Showing:
    def __init__(self, request: Request, provider: BoundProvider, table: AttachmentTable[Attachment]) -> None:
        self._request = request
        self._model = f"{provider.label}, the model of {request.agent},"
        self._media = provider.media
        self._table = table
        named = by_shown_name(table.named_in([request.system, texts_of(request.messages)]))
        self._names = {attachment: name for name, attachment in named.items()}
        self._seen: set[Attachment] = set()
        # Only a user's turn can hold a file, so these wait for the next one.
        self._waiting: list[re.Match[str]] = []
        self._costs: list[_Cost] = []
        self._warnings: list[str] = []

    def shown(self) -> Shown:
        self._check_instructions()
        system = self._put_off(self._request.system)
        messages = [self._show_message(message) for message in self._request.messages]
        try:
            self._check_totals()
        except ConfigError as error:
            raise TooManyFiles(error.message) from None
        return Shown(
            replace(self._request, system=system, messages=messages),
            media_tokens=sum(cost.tokens for cost in self._costs),
            pictures=sum(cost.pdf_pages or 1 for cost in self._costs),
            warnings=self._warnings,
        )

    # Finding the references.

    def _check_instructions(self) -> None:
        """A bare reference elsewhere may be a model's or a stranger's. Here it is the user's mistake."""
        for reference in REFERENCE.finditer(self._request.system):
            if not self._table.find(reference):
                raise UnfitForModel(
                    f"The instructions of {self._request.agent} have only the name of {reference['name']}. "
                    "Write a {placeholder} there, and give the Attachment in the run's values."
                )

    def _name_of(self, reference: re.Match[str]) -> str:
        attachment = self._table.find(reference)
        return self._names.get(attachment, reference["name"]) if attachment else reference["name"]

    def _show_message(self, message: Message) -> Message:
        parts: list[Part] = []
        if message.role == "assistant":
            parts += [self._put_off(part) if isinstance(part, str) else part for part in message.parts]
        else:
            parts += map(self._show_result, message.results)
            while self._waiting:
                parts += [*self._show_reference(self._waiting.pop(0)), "\n\n"]
            for part in message.parts:
                if isinstance(part, str):
                    parts += self._show_text(part)
        return (
            message if tuple(parts) == message.parts else Message(message.role, tuple(parts), message.opaque)
        )

    def _put_off(self, text: str) -> str:
        def put_off(reference: re.Match[str]) -> str:
            if self._table.find(reference) in self._seen:
                return SHOWN_ABOVE.format(name=self._name_of(reference))
            self._waiting.append(reference)
            return SHOWN_BELOW.format(name=self._name_of(reference))

        return REFERENCE.sub(put_off, text)

    def _show_result(self, result: ToolResult) -> ToolResult:
        pieces = list(self._show_text(result.text))
        text = "".join(piece for piece in pieces if isinstance(piece, str))
        attachments = tuple(piece for piece in pieces if isinstance(piece, Attachment))
        if attachments:
            return ResultWithAttachments(result.id, text, result.error, attachments)
        return replace(result, text=text)

    def _show_text(self, text: str) -> Iterator[Piece]:
        position = 0
        for reference in REFERENCE.finditer(text):
            yield text[position : reference.start()]
            yield from self._show_reference(reference)
            position = reference.end()
        yield text[position:]

    def _show_reference(self, reference: re.Match[str]) -> list[Piece]:
        name = self._name_of(reference)
        attachment = self._table.find(reference)
        if attachment in self._seen:
            return [SHOWN_ABOVE.format(name=name)]
        if attachment is None:
            return self._leave_out(name, "only its name has reached this run, and not the Attachment.")
        costs_before = len(self._costs)
        try:
            with reading(name):
                pieces = self._show_content(name, content_in(attachment))
        except ConfigError as error:
            if not reference["optional"]:
                raise
            del self._costs[costs_before:]
            return self._leave_out(name, error.message)
        self._seen.add(attachment)
        return pieces

    def _leave_out(self, name: str, reason: str) -> list[Piece]:
        self._warnings.append(f"{self._request.agent} was not shown {name}: {reason}")
        return [NOT_SHOWN.format(name=name)]

    # Choosing each attachment's form.

    def _show_content(self, name: str, content: Content) -> list[Piece]:
        facts = content.facts()
        inputs = self._media.inputs
        if content.kind is PDF and "pdf" in inputs and not facts.is_protected:  # No vendor reads those.
            return self._as_pdf(name, content)
        if not (content.kind is PDF or content.kind.is_picture):
            return self._as_office_file(name, content)
        if "image" in inputs:
            self._check_count(name, facts.pages, self._media.max_pictures, "pictures")
            label = PAGE_LABEL if content.kind is PDF or facts.pages > 1 else LABEL
            return self._as_pictures(name, content, label)
        if content.kind.is_picture:
            raise UnfitForModel(f"{name} is a picture, and {self._model} takes no pictures. {_NAME_INPUTS}")
        return self._as_text(name, content)

    def _as_pdf(self, name: str, content: Content) -> list[Piece]:
        pages = content.facts().pages
        self._check_count(name, pages, self._media.max_pdf_pages, "pages")
        # A vendor bills a PDF as its text and a picture of each page. No tokeniser splits a byte.
        text_bytes = sum(len(page.encode()) for page in content.text().parts)
        tokens = pages * self._media.page_tokens + text_bytes
        self._costs.append(_Cost(name, tokens, _base64_size(content.data), pdf_pages=pages))
        return [LABEL.format(name=name), stored_attachment(name, PDF.media_type, content.data)]

    def _as_office_file(self, name: str, content: Content) -> list[Piece]:
        if not content.pictures():
            return self._as_text(name, content)
        if "image" not in self._media.inputs:
            pieces = self._as_text(name, content)
            self._warnings.append(
                f"The pictures in {name} were left out, since {self._model} takes only text."
            )
            return pieces
        label = PAGE_LABEL if content.text().is_paged else PICTURE_LABEL
        text = AS_TEXT.format(name=name, text=with_page_marks(content.text()))
        return [text, "\n", *self._as_pictures(name, content, label)]

    def _as_text(self, name: str, content: Content) -> list[Piece]:
        text = content.text()
        if text.is_blank:
            raise UnfitForModel(
                f"{name} has no text, as a scan has none, and {self._model} takes only text. {_NAME_INPUTS}"
            )
        if text.scans:
            raise UnfitForModel(
                f"Page {text.scans[0]} of {name} is a scan with no text, and {self._model} takes only text. "
                f"{_NAME_INPUTS} To go without such pages, give it the attachment's `text`."
            )
        return [AS_TEXT.format(name=name, text=with_page_marks(text))]

    def _as_pictures(self, name: str, content: Content, label: str) -> list[Piece]:
        pieces: list[Piece] = []
        for picture in content.pictures():
            data = picture.data or content.data
            self._add_picture(name, picture, _base64_size(data))
            pieces.append(label.format(name=name, page=picture.page))
            pieces.append(stored_attachment(name, picture.media_type, data))
        return pieces

    # The model's limits.

    def _add_picture(self, name: str, picture: Picture, size: int) -> None:
        media = self._media
        side = max(picture.width, picture.height)
        if media.max_side and side > media.max_side:
            raise UnfitForModel(
                f"{name} is too large: it has {picture.width:,} by {picture.height:,} pixels, and "
                f"{self._model} takes at most {media.max_side:,} on a side. Make it smaller."
            )
        if size > media.max_picture_bytes:
            raise self._too_many_bytes(f"{name} is", size, media.max_picture_bytes, "for a picture")
        self._costs.append(_Cost(name, media.picture_tokens(picture.width, picture.height), size, side))

    def _check_totals(self) -> None:
        media = self._media
        pictures = [cost for cost in self._costs if not cost.pdf_pages]
        pdfs = [cost for cost in self._costs if cost.pdf_pages]
        self._check_count(_names(pictures), len(pictures), media.max_pictures, "pictures")
        self._check_count(_names(pdfs), sum(cost.pdf_pages for cost in pdfs), media.max_pdf_pages, "pages")
        size = sum(cost.size for cost in self._costs)
        if size > media.max_request_bytes:
            subject = f"The request with {_names(self._costs)} is"
            raise self._too_many_bytes(subject, size, media.max_request_bytes, "in a request")
        most = media.max_side_when_crowded
        too_wide = [cost for cost in pictures if most and cost.side > most]
        if too_wide and len(pictures) > media.crowd:
            raise UnfitForModel(
                f"Among more than {media.crowd} pictures, {self._model} takes at most {most:,} pixels on a "
                f"side. Make these smaller: {_names(too_wide)}."
            )

    def _check_count(self, names: str, count: int, most: int | None, unit: str) -> None:
        if most and count > most:
            raise UnfitForModel(
                f"{names} would take {count:,} {unit}, and {self._model} takes at most {most:,} in a "
                "request. Send fewer at once, or let the agent search a long document with Files."
            )

    def _too_many_bytes(self, subject: str, size: int, most: int, where: str) -> UnfitForModel:
        return UnfitForModel(
            f"{subject} too large: it takes {size / 1e6:.1f} MB as base64, and {self._model} takes at most "
            f"{most / 1e6:g} MB {where}. Make it smaller."
        )


def _base64_size(data: bytes) -> int:
    return ceil(len(data) / 3) * 4


def _names(costs: Sequence[_Cost]) -> str:
    names = list(dict.fromkeys(cost.name for cost in costs))
    others = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + (f" and {others:,} more" if others > 0 else "")
