"""What model calls used."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

# English text averages about this many bytes of UTF-8 to a token.
BYTES_PER_TOKEN = 4


@dataclass(frozen=True, slots=True)
class Usage:
    """What one or more model calls used. Usages add up with `+`.

    `input_tokens` includes those read from and written to a cache, and `output_tokens` includes reasoning.
    `cost` is in dollars, or None if any call had no known price. `estimated` says that some server did not
    report its usage. `seconds` is the time spent waiting for replies.
    """

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    seconds: float = 0.0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    estimated: bool = False

    @property
    def tokens(self) -> int:
        """Input and output together, as a budget counts them."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            None if self.cost is None or other.cost is None else round(self.cost + other.cost, 12),
            round(self.seconds + other.seconds, 3),
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.estimated or other.estimated,
        )


def estimate_tokens(size: int, *, bytes_per_token: int = BYTES_PER_TOKEN) -> float:
    """Guess how many tokens a text of `size` bytes has. This is no upper bound, so no cap may rest on it."""
    return size / bytes_per_token


def all_priced(usages: Iterable[Usage]) -> bool:
    """Spend is counted in tokens where any model is free or unpriced."""
    return all(usage.cost for usage in usages)


def amount_spent(usage: Usage, dollars: bool) -> float:
    return (usage.cost or 0.0) if dollars else usage.tokens
