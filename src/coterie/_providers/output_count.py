"""Telling, without the model's tokeniser, that a stream has gone past a number of tokens."""

from __future__ import annotations

import re

# Text with no spaces in it, such as Chinese or compact JSON, has at most about this many characters a token.
_CHARACTERS_PER_TOKEN = 4
# Up to this many characters with no space among them may be one token.
_LONGEST_WORD = 32
# Pieces are taken for tokens if they come in this many lengths, and average at least this many bytes.
_MIN_PIECE_LENGTHS = 3
_MIN_BYTES_PER_PIECE = 3
_WORD_OR_SPACE = re.compile(r"(\S+)|\s+")


class OutputCount:
    """A lower bound on the tokens in a reply's text, reasoning and tool arguments.

    It must never be too high, or an honest server's reply would be cut. Most servers send a token or more in
    each piece, and then the pieces can be counted. Some send a character at a time, or pieces of one size. So
    each word counts as one token at least, and a long stretch with no spaces by its length.
    """

    def __init__(self) -> None:
        self._uncounted: list[str] = []
        self._characters = 0
        self._in_ended_words = 0
        self._word_length = 0
        self._word_pieces = 0
        self._pieces = 0
        self._bytes = 0
        self._piece_lengths: set[int] = set()

    @property
    def tokens(self) -> int:
        for piece in self._uncounted:
            self._count(piece)
        self._uncounted.clear()
        in_words = self._in_ended_words + self._in_last_word()
        are_varied = len(self._piece_lengths) >= _MIN_PIECE_LENGTHS
        if are_varied and self._bytes >= _MIN_BYTES_PER_PIECE * self._pieces:
            return max(in_words, self._pieces)
        return in_words

    def is_more_than(self, tokens: int) -> bool:
        # A token has a character at least, so most replies never need to be counted.
        return self._characters > tokens and self.tokens > tokens

    def add(self, piece: str) -> None:
        self._uncounted.append(piece)
        self._characters += len(piece)

    def _count(self, piece: str) -> None:
        if piece.strip():
            self._pieces += 1
            self._bytes += len(piece.encode(errors="replace"))
            self._piece_lengths.add(len(piece))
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
