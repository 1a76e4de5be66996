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
_ANY_TAG = re.compile("|".join(f"{family.opening}|{family.closing}" for family in _FAMILIES))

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

_WORD_THEN_SPACE = re.compile(r"[^\s.!?。] $")
_SENTENCE_GOES_ON = re.compile(r" [a-z(]|[.,;:!?)](?:\s|$)|\s*+\Z")


def answer_in(reply: str, was_mentioned: WasMentioned) -> str:
    """Return a reply without its reasoning, and without any space around it but its first line's indent."""
    text = reply
    if _ANY_TAG.search(text):
        for family in _FAMILIES:
            text = _after_reasoning(text, family, was_mentioned)
    if text != reply or _ANSWER_OPENING.match(text):
        text = _unwrapped(text, was_mentioned)

    leading_space = text[: len(text) - len(text.lstrip())]
    indent = leading_space.rpartition("\n")[2]
    stripped = text.strip()
    # Many tokenizers begin a reply with one space, which is no indent.
    if indent == " " or not stripped:
        return stripped
    return indent + stripped


def _after_reasoning(text: str, family: _Tags, was_mentioned: WasMentioned) -> str:
    """Return what follows one family's reasoning. Reasoning that never ends leaves nothing."""
    opening_tag = re.compile(rf"\s*({family.opening})")
    closing_tag = re.compile(family.closing)
    position = 0
    while opening := opening_tag.match(text, position):
        closing = closing_tag.search(text, opening.end())
        if family.is_ordinary and was_mentioned(opening[1]):
            return text
        if not closing:
            is_reasoning = opening[1].startswith(("<", "[", "◁"))
            is_subject = was_mentioned(opening[1]) and text.startswith(" ", opening.end())
            return "" if is_reasoning and not is_subject else text[position:]
        if was_mentioned(opening[1]) and _is_in_sentence(text, closing, was_mentioned):
            break  # As in "<think> and </think> surround the reasoning."
        position = closing.end()
    return _after_lone_closing(text[position:], family, was_mentioned)


def _after_lone_closing(text: str, family: _Tags, was_mentioned: WasMentioned) -> str:
    """Return what follows a closing tag that nothing opened, as when the chat template wrote the opening."""
    closings = list(re.finditer(family.closing, text))
    if not closings or (family.is_ordinary and was_mentioned(closings[0][0])):
        return text
    if family.is_ordinary and closings[0][0].endswith(":"):
        return text  # Any model may write these words.
    first_opening = re.search(family.opening, text)
    quotations = Quotations(text)
    position = 0
    for closing in closings:
        if first_opening and first_opening.start() < closing.start():
            break  # A pair of tags in the middle of a text is a part of it.
        if closing.start() not in quotations and not _is_in_sentence(text, closing, was_mentioned):
            position = closing.end()
    return text[position:]


def _is_in_sentence(text: str, tag: re.Match[str], was_mentioned: WasMentioned) -> bool:
    """Return whether a tag stands as a word of a sentence, as in "The </think> tag ends it"."""
    begins_text = tag.start() == 0 and was_mentioned(tag[0])
    follows_word = _WORD_THEN_SPACE.match(text[max(tag.start() - 2, 0) : tag.start()])
    if not begins_text and not follows_word:
        return False
    return bool(_SENTENCE_GOES_ON.match(text, tag.end())) or was_mentioned(tag[0])


def _unwrapped(text: str, was_mentioned: WasMentioned) -> str:
    wrapper = _ANSWER_WRAPPER.fullmatch(text)
    if wrapper and not was_mentioned(wrapper["tag"]):
        return wrapper["answer"]
    opening = _ANSWER_OPENING.match(text)
    if opening:
        text = text[opening.end() :]
    closing = _ANSWER_CLOSING.search(text, max(len(text) - _LONGEST_CLOSING, 0))
    return text[: closing.start()] if closing else text
