"""Dropping the reasoning that a model writes before its answer, where its server has left it in the text."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from coterie._agent.quoting import Quotations

# This says whether the model was shown a given tag. It may then have been asked to write it or discuss it.
WasMentioned = Callable[[str], bool]


class _Tags(NamedTuple):
    """The regular expressions for what opens and closes one family's reasoning."""

    opening: str
    closing: str
    is_ordinary: bool = False
    """Prompts also ask for these tags or words, and the answer then keeps them."""


_FAMILIES = (
    # DeepSeek, Qwen, GLM and many more. Seed and MiniMax put a prefix before the word.
    _Tags(r"<(?:\w+:)?think(?:ing)?>", r"</(?:\w+:)?think(?:ing)?>"),
    _Tags(r"\[THINK\]", r"\[/THINK\]"),  # Mistral
    _Tags(r"◁think▷", r"◁/think▷"),  # Kimi
    _Tags(r"<\|open\|>think<\|sep\|>", r"<\|close\|>think<\|sep\|>"),  # Kimi K3
    _Tags(r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),  # Cohere
    _Tags(r"<\|channel>thought", r"<channel\|>"),  # Gemma 4
    _Tags(r"<\|begin_of_thought\|>", r"<\|end_of_thought\|>"),  # OpenThinker
    # gpt-oss, with its special tokens and then without them.
    _Tags(r"(?:<\|start\|>assistant)?<\|channel\|>analysis", r"<\|channel\|>final[^\n]{0,40}?<\|message\|>"),
    _Tags(r"analysis(?=[A-Z][a-z ])", r"assistantfinal", is_ordinary=True),
    _Tags(r"<thought>", r"</thought>", is_ordinary=True),  # EXAONE and Gemini
    _Tags(r"<reasoning>", r"</reasoning>", is_ordinary=True),  # gpt-oss on Bedrock
    _Tags(r"Here is my thought process:", r"Here is my response:", is_ordinary=True),  # Granite 3.2
    _Tags(r"Here are my reasoning steps:", r"\[BEGIN FINAL RESPONSE\]", is_ordinary=True),  # Apriel
)
# These are the openings above that are plain words.
OPENING_PHRASES = ("analysis", "Here is my thought process:", "Here are my reasoning steps:")
ANY_TAG = re.compile("|".join(f"{family.opening}|{family.closing}" for family in _FAMILIES))
# Every tag above holds one of these, which are far quicker to look for.
_SIGNS_OF_TAGS = ("<", "[", "◁", "analysis", "assistantfinal", "Here is my", "Here are my")

# What some families put around the answer that follows their reasoning.
_ANSWER_WRAPPER = re.compile(
    r"\s*(?P<tag><answer>|<response>)(?P<answer>.*)(?:</answer>|</response>)\s*", re.DOTALL
)
_ANSWER_OPENING = re.compile(
    r"\s*(?:<\|START_RESPONSE\|>|<\|begin_of_solution\|>|<\|open\|>response<\|sep\|>)"
)
_ANSWER_CLOSING = re.compile(
    r"(?:<\|(?:END_RESPONSE|end_of_solution|return|end)\|>|<\|close\|>\w+<\|sep\|>"
    r"|\[END FINAL RESPONSE\]|\s){1,20}$"
)
_LONGEST_CLOSING = 200

_MAX_CLOSINGS = 200
_XML_ELEMENT = re.compile(r"\s*<(?!answer>|response>)\w+[ >]")
_FENCE_LINE = re.compile(r"^[ \t]*+```", re.MULTILINE)

# These tell a closing tag that ends a thought from one that a sentence or some code is about.
_ENDS_THOUGHT = re.compile(r"(?:\n|[.!?。] ?)\Z")
_SENTENCE_GOES_ON = re.compile(r" [a-z(|]|[.,;:!?)](?:\s|$)|\s*+\Z")
_ENCLOSERS = "([*_|>/'\""
_ENCLOSER_AFTER = re.compile(r"""[)\]*_|/'"]|</""")


def answer_in(reply: str, was_mentioned: WasMentioned) -> str:
    """Return a reply without its reasoning, and without any space around it but its first line's indent."""
    text = reply
    if any(sign in text for sign in _SIGNS_OF_TAGS) and ANY_TAG.search(text):
        for family in _FAMILIES:
            text = _after_reasoning(text, family, was_mentioned)
    if text != reply or _ANSWER_OPENING.match(text):
        text = _unwrapped(text, was_mentioned)
    return without_leading_space(text).rstrip()


def without_leading_space(text: str) -> str:
    """Return a text without any space before it but its first line's indent."""
    stripped = text.lstrip()
    indent = text[: len(text) - len(stripped)].rpartition("\n")[2]
    # Many tokenizers begin a reply with one space, which is no indent.
    if indent == " " or not stripped:
        return stripped
    return indent + stripped


def end_of_reasoning(text: str) -> int | None:
    """Return where the reasoning ends that a text opens with: 0 if it has none, and None if not yet."""
    for family in _FAMILIES:
        opening = None if family.is_ordinary else re.match(rf"\s*(?:{family.opening})", text)
        if opening:
            closing = re.compile(family.closing).search(text, opening.end())
            return closing.end() if closing else None
    return 0


def _after_reasoning(text: str, family: _Tags, was_mentioned: WasMentioned) -> str:
    """Return what follows one family's reasoning. Reasoning that never ends leaves nothing."""
    opening_tag = re.compile(rf"\s*({family.opening})")
    closing_tag = re.compile(family.closing)
    position = 0
    while opening := opening_tag.match(text, position):
        closing = closing_tag.search(text, opening.end())
        is_mentioned = was_mentioned(opening[1])
        is_one_of_elements = closing and _XML_ELEMENT.match(text, closing.end())
        if family.is_ordinary and (is_mentioned or is_one_of_elements):
            return text
        if not closing:
            is_tag = opening[1].startswith(("<", "[", "◁"))
            is_subject = is_mentioned and text.startswith(" ", opening.end())
            return "" if is_tag and not is_subject else text[position:]
        if is_mentioned and text.startswith(" ", opening.end()) and _is_in_sentence(text, closing):
            break  # As in "<think> and </think> surround the reasoning."
        position = closing.end()
    return _after_lone_closing(text[position:], family, was_mentioned, has_reasoned=position > 0)


def _after_lone_closing(text: str, family: _Tags, was_mentioned: WasMentioned, *, has_reasoned: bool) -> str:
    """Return what follows a closing tag that nothing opened, as when the chat template wrote the opening."""
    closings = list(re.finditer(family.closing, text))
    if not closings:
        return text
    tag = closings[0][0]
    is_mentioned = was_mentioned(tag)
    if family.is_ordinary and (is_mentioned or tag.endswith(":")):  # Any model may write such words.
        return text

    first_opening = re.search(family.opening, text)
    quotations = Quotations(text)
    position = 0
    for closing in closings[:_MAX_CLOSINGS]:
        if first_opening and first_opening.start() < closing.start():
            break  # A pair of tags in the middle of a text is a part of it.
        if closing.start() in quotations and not _is_in_unclosed_block(text, closing):
            continue
        if closing.start() == 0:
            ends_reasoning = not (is_mentioned and text.startswith(" ", closing.end()))
        elif _ENDS_THOUGHT.search(text[max(closing.start() - 2, 0) : closing.start()]):
            ends_reasoning = True
        else:
            ends_reasoning = not (is_mentioned or has_reasoned or _is_in_sentence(text, closing))
        if ends_reasoning:
            position = closing.end()
    return text[position:]


def _is_in_unclosed_block(text: str, tag: re.Match[str]) -> bool:
    """Return whether the reasoning left a code fence open, so that the answer's own seemed to close it."""
    before = len(_FENCE_LINE.findall(text, 0, tag.start()))
    after = len(_FENCE_LINE.findall(text, tag.end()))
    return before % 2 == 1 and after > 0 and after % 2 == 0


def _is_in_sentence(text: str, tag: re.Match[str]) -> bool:
    """Return whether a tag stands within a sentence, as in "The </think> tag" or "(</think>)"."""
    before = text[tag.start() - 1]
    if before == " ":
        return bool(_SENTENCE_GOES_ON.match(text, tag.end()))
    after = text[tag.end() : tag.end() + 1]
    is_unspaced_script = before.isalpha() and after.isalpha() and not (before + after).isascii()
    return is_unspaced_script or (before in _ENCLOSERS and bool(_ENCLOSER_AFTER.match(text, tag.end())))


def _unwrapped(text: str, was_mentioned: WasMentioned) -> str:
    wrapper = _ANSWER_WRAPPER.fullmatch(text)
    if wrapper and wrapper["tag"] not in wrapper["answer"] and not was_mentioned(wrapper["tag"]):
        return wrapper["answer"]
    opening = _ANSWER_OPENING.match(text)
    if opening:
        text = text[opening.end() :]
    closing = _ANSWER_CLOSING.search(text, max(len(text) - _LONGEST_CLOSING, 0))
    return text[: closing.start()] if closing else text
