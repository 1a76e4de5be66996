"""`StreamedAnswer`: the part of a reply that can be shown to a user while the rest is still arriving."""

from __future__ import annotations

import re
from collections.abc import Collection

from coterie._agent.reasoning import ANY_TAG, OPENING_PHRASES, end_of_reasoning, without_leading_space
from coterie._agent.written_calls import CALL_MARKER

# These begin a model's special token, or a wrapper that is no part of its answer.
_SPECIAL = re.compile(r"<\||<answer>|<response>|\[END FINAL")
# A reply that begins so, or has JSON on a line of its own, may be a tool call that is written as text.
_STARTS_OF_CALLS = ("{", "[", "```", "print(", "functions.", "tools.", "default_api")
_CALL_IN_PROSE = re.compile(r"```(?:json|tool)|\n[ \t]*(?:\{|\[\s*\{)")
# A text that ends so may be in the middle of a tag. Space is held too, since an answer never ends in it.
_UNDECIDED_END = re.compile(r"\s*(?:[<\[◁][^\s>\]▷]{0,30}|`+\w{0,4})?\Z")
_LONGEST_UNDECIDED_END = 200


class StreamedAnswer:
    """Passes on the pieces of one reply, without its reasoning and the space around it.

    Where the reply may turn out to be no answer, such as a tool call that is written as text, it passes on
    nothing more. Whoever shows the text then takes the rest from the agent's output.
    """

    def __init__(self, tool_names: Collection[str] = ()) -> None:
        self._call_starts = [f"{name}{mark}" for name in tool_names for mark in ("(", "{", " {")]
        if tool_names:
            self._call_starts += _STARTS_OF_CALLS
        self._signs = (ANY_TAG, _SPECIAL, CALL_MARKER, _CALL_IN_PROSE) if tool_names else (ANY_TAG, _SPECIAL)
        self._held = ""
        self._has_begun = False
        self._is_in_doubt = False

    def feed(self, piece: str) -> str:
        """Return the text that can be shown now."""
        if self._is_in_doubt:
            return ""
        self._held += piece
        if not self._has_begun and not self._find_beginning():
            return ""
        text = self._held
        doubts = [found.start() for each in self._signs if (found := each.search(text))]
        if doubts:
            self._is_in_doubt = True
            return text[: min(doubts)].rstrip()
        undecided = _UNDECIDED_END.search(text, max(len(text) - _LONGEST_UNDECIDED_END, 0))
        assert undecided
        self._held = text[undecided.start() :]
        return text[: undecided.start()]

    def finish(self) -> str:
        """Return whatever was held back only because more might have come."""
        rest = self._held.rstrip() if self._has_begun and not self._is_in_doubt else ""
        self._held = ""
        return rest

    def _find_beginning(self) -> bool:
        """Drop all that comes before the answer. Return False if the answer has yet to begin."""
        while end := end_of_reasoning(self._held):
            self._held = self._held[end:]
        text = self._held.lstrip()
        if end is None or _UNDECIDED_END.match(text):
            return False
        if text.startswith(tuple(self._call_starts)):
            self._is_in_doubt = True
            return False
        if any(each.startswith(text) for each in (*OPENING_PHRASES, *self._call_starts)):
            return False
        self._held = without_leading_space(self._held)
        self._has_begun = True
        return True
