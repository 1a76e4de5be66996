"""Telling, without the model's tokeniser, that a stream has gone past a number of tokens."""

from __future__ import annotations

import re

# Text with no spaces in it, such as Chinese or compact JSON, has at most about this many characters a token.
_CHARACTERS_PER_TOKEN = 4
# Up to this many characters with no space among them may be one token.
_LONGEST_WORD = 32
_WORD_OR_SPACE = re.compile(r"(\S+)|\s+")


class OutputCount:
    """A lower bound on the tokens in a reply's text, reasoning and tool arguments.

    It must never be too high, or an honest server's reply would be cut. The number of pieces alone will not
    do, since some servers stream a character at a time. So each word counts as one token. A long stretch with
    no spaces counts one for each piece, as long as the pieces have the size of tokens.
    """

    def __init__(self) -> None:
        self._in_ended_words = 0
        self._word_length = 0
        self._word_pieces = 0

    @property
    def tokens(self) -> int:
        return self._in_ended_words + self._in_last_word()

    def add(self, piece: str) -> None:
        for match in _WORD_OR_SPACE.finditer(piece):
            if match[1]:
                self._word_length += len(match[1])
                self._word_pieces += 1
            else:
                self._in_ended_words += self._in_last_word()
                self._word_length = 0
                self._word_pieces = 0

    def _in_last_word(self) -> int:
        if self._word_length <= _LONGEST_WORD:
            return min(self._word_length, 1)
        return min(self._word_pieces, self._word_length // _CHARACTERS_PER_TOKEN)
