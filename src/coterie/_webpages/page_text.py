"""Turning a fetched page into the text that a model reads."""

from __future__ import annotations

import re
from contextlib import suppress

from html_to_markdown import ConversionOptions, PreprocessingOptions, convert

from coterie._documents.content import content_of
from coterie._documents.kinds import kind_by_content
from coterie._documents.readers import Text, Unreadable
from coterie._foundation.textfile import guess_encoding, plain_lines
from coterie._webpages.fetching import Response

_HTML_TYPES = ("text/html", "application/xhtml+xml")
_DECLARED_CHARSET = re.compile(rb"""<meta[^>]{0,200}charset\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
_HEAD_BYTES = 4096


def text_of(response: Response) -> Text:
    """Return a page as Markdown, or any other file's text. This blocks, and may raise ValueError."""
    kind = kind_by_content(response.data)
    if kind and not kind.is_picture:
        if response.cut:
            raise ValueError(f"{response.url} is {kind.title} that cannot be read, since {response.cut}.")
        try:
            return content_of(response.data, kind).text()
        except Unreadable as error:
            raise ValueError(f"{response.url} {error}") from None

    text = plain_lines(_decode(response))
    if kind or "\0" in text:
        raise ValueError(f"{response.url} is not text, but a binary file.")
    if response.media_type in _HTML_TYPES or text.lstrip()[:15].lower().startswith(
        ("<!doctype html", "<html")
    ):
        # Some sites put the whole of each page in a form.
        keep_forms = PreprocessingOptions(remove_forms=False)
        options = ConversionOptions(
            base_url=str(response.url), extract_metadata=False, skip_images=True, preprocessing=keep_forms
        )
        text = convert(text, options).content or ""
        if not text.strip():
            raise ValueError(f"{response.url} has no text. It may need JavaScript, which is not run.")
    return Text([text])


def _decode(response: Response) -> str:
    declared = _DECLARED_CHARSET.search(response.data[:_HEAD_BYTES])
    charset = response.charset or (declared[1].decode() if declared else "")
    with suppress(LookupError, ValueError):
        return response.data.decode(charset, "replace")
    return response.data.decode(guess_encoding(response.data), "replace")
