"""What each model takes beside text, within which limits, and the most tokens that a picture can cost it.

The figures are those that the vendors published in December 2026. OpenAI's hold for `detail: high`, which is
what we send.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from functools import partial
from math import ceil
from typing import Literal, NamedTuple

Input = Literal["text", "image", "pdf"]
INPUTS: tuple[Input, ...] = ("text", "image", "pdf")

_MB = 1_000_000
# A server puts a few tokens around each picture and each page.
_FRAME_TOKENS = 16
# Claude takes more pictures and pages if its context has at least this many tokens.
_LONG_CONTEXT = 1_000_000
_DEAREST_TILES = 48_169  # This is what a picture can cost gpt-4o-mini.

_CLAUDE = re.compile("claude")
_GEMINI = re.compile("gemini")
_OPENAI = re.compile(r"(^|[./:])(gpt-(4o|4\.\d|4-turbo|[5-9])|chatgpt-|o[134]($|-))")
_OPENAI_TEXT_ONLY = re.compile(r"o[13]-mini|o1-preview|turbo-preview|audio|search|realtime|spark")
# These others take pictures wherever they are served.
_OTHERS_THAT_SEE = re.compile(r"pixtral|llava|vision|[-_.\d]vl($|[-_:])|grok-[4-9](?!.*code)|llama-?4")


def _patches(width: int, height: int, *, side: int, factor: float = 1.0, most: float = float("inf")) -> int:
    return ceil(min(ceil(width / side) * ceil(height / side), most) * factor)


def _flat(width: int, height: int, *, tokens: int) -> int:
    return tokens


def _any_model(width: int, height: int) -> int:
    """Open models use squares of 28 pixels or more, or else up to about 10,000 tokens of tiles."""
    return max(_patches(width, height, side=28, factor=1.1), 10_500)


# The first of these whose pattern is found in a model's name says how it counts a picture.
_TOKENS_BY_NAME: list[tuple[str, Callable[[int, int], int]]] = [
    ("claude", partial(_patches, side=28, most=4784)),
    ("gemini-[3-9]", partial(_flat, tokens=2240)),
    ("gemini", partial(_flat, tokens=4400)),
    ("gpt-4o-mini", partial(_flat, tokens=_DEAREST_TILES)),
    (r"gpt-4o|gpt-4-turbo|gpt-4\.1(?!-mini|-nano)|(^|[./:])o[13]($|-)", partial(_flat, tokens=1445)),
    (r"gpt-5\.[4-6](?!\d)", partial(_patches, side=32, factor=1.2, most=2500)),
    (r"gpt-5($|-\d|-chat|\.1)", lambda w, h: max(1190, _patches(w, h, side=32, factor=2.46, most=1536))),
    (r"gpt-[4-9]|(^|[./:])o4", partial(_patches, side=32, factor=2.46, most=6144)),
]
# A vendor draws a PDF's pages at a size of its own choice, so each counts as a picture of this side.
_ANY_PAGE_SIDE = 4000


class Media(NamedTuple):
    """What one model takes. Sizes in bytes are those of base64.

    Attributes:
        inputs: The kinds of input.
        count_tokens: Returns the most tokens of a picture, given its width and its height.
        max_side: The most pixels along a picture's side.
        max_side_when_crowded: The same in a request that has over `crowd` pictures.
        max_picture_bytes: The size of one picture.
        max_pictures: The pictures in a request.
        max_pdf_pages: The pages of all the PDFs in a request, if there is a limit.
        max_request_bytes: The size of all the files in a request.
    """

    inputs: Collection[str] = ("text",)
    count_tokens: Callable[[int, int], int] = _any_model
    max_side: int | None = None
    crowd: int = 20
    max_side_when_crowded: int | None = None
    max_picture_bytes: int = 20 * _MB
    max_pictures: int = 100
    max_pdf_pages: int | None = None
    max_request_bytes: int = 70 * _MB

    def picture_tokens(self, width: int, height: int) -> int:
        return self.count_tokens(width, height) + _FRAME_TOKENS

    @property
    def page_tokens(self) -> int:
        """The most tokens of a PDF's page, apart from its text."""
        return self.picture_tokens(_ANY_PAGE_SIDE, _ANY_PAGE_SIDE)


TEXT_ONLY = Media()


def media_of(
    name: str, inputs: Collection[str] | None, *, prefix: str = "", api: str = "", window: int | None = None
) -> Media:
    """Return what a model takes. Without `inputs`, one whose name is not known takes only text."""
    name = name.lower()
    count_tokens = next((count for pattern, count in _TOKENS_BY_NAME if re.search(pattern, name)), None)
    if count_tokens is None and prefix in ("azure", "openai"):  # A deployment's name may hide any model.
        count_tokens = partial(_flat, tokens=_DEAREST_TILES)
    media = Media(inputs or _known_inputs(name, prefix, api), count_tokens or _any_model)

    if _CLAUDE.search(name):
        most = 600 if window and window >= _LONG_CONTEXT else 100
        return media._replace(
            max_side=8000,
            max_side_when_crowded=2000,
            max_picture_bytes=5 * _MB if prefix in ("bedrock", "vertex") else 10 * _MB,
            max_pictures=most,
            max_pdf_pages=most,
            max_request_bytes={"bedrock": 20, "vertex": 30}.get(prefix, 32) * _MB,
        )
    if _OPENAI.search(name):
        return media._replace(max_pictures=1500, max_picture_bytes=media.max_request_bytes)
    return media


def _known_inputs(name: str, prefix: str, api: str) -> Collection[str]:
    if _CLAUDE.search(name):
        takes_pdfs = api == "anthropic" or prefix == "openrouter"
    elif _OPENAI.search(name) and not _OPENAI_TEXT_ONLY.search(name):
        takes_pdfs = prefix != "bedrock" and (prefix, api) != ("azure", "openai-chat")
    elif _GEMINI.search(name) or _OTHERS_THAT_SEE.search(name):
        takes_pdfs = False
    else:
        return TEXT_ONLY.inputs
    return INPUTS if takes_pdfs else ("text", "image")


def read_inputs(inputs: object) -> tuple[Input, ...] | None:
    """Return a user's `inputs`, which always include text. Raise ValueError if one is not known."""
    if inputs is None:
        return None
    if isinstance(inputs, str):
        inputs = inputs.split(",")
    if not isinstance(inputs, Collection):
        raise ValueError('should be a list such as ["text", "image", "pdf"].')
    given = {str(each).strip().lower() for each in inputs}
    unknown = given.difference(INPUTS)
    if unknown:
        raise ValueError(f'{min(unknown)!r:.40} is none of "text", "image" and "pdf".')
    return tuple(each for each in INPUTS if each in given or each == "text")
