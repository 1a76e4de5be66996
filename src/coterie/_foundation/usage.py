"""`Usage`: the calls, tokens, dollars and time that models have used."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

# English text averages about this many bytes of UTF-8 to a token.
BYTES_PER_TOKEN = 4


@dataclass(frozen=True, slots=True)
class Usage:
    """What one or more model calls used. Usages add up with `+`.

    Attributes:
        calls: The number of requests to models.
        input_tokens: The tokens of the prompts, including those read from and written to a cache.
        output_tokens: The tokens of the replies, including reasoning.
        cost: The price in dollars, or None if any of the calls had no known price.
        seconds: The time spent waiting for replies.
        cached_tokens: How many of the input tokens were read from the provider's cache.
        cache_write_tokens: How many of the input tokens were written to that cache.
        reasoning_tokens: How many of the output tokens were reasoning.
        estimated: Whether some server did not report its usage, so that Coterie had to estimate it.

    Example:
        ```python
        from coterie import Agent, run_sync

        poet = Agent("poet", "Answer in one line.")
        total = run_sync(poet, "Describe the sea.").usage + run_sync(poet, "Describe the sky.").usage
        print(total.calls, total.tokens, total.cost)
        ```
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
        """The input and output tokens together, as a budget counts them."""
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        # Sums are rounded so that the error of floating point does not build up over many calls.
        cost = None
        if self.cost is not None and other.cost is not None:
            cost = round(self.cost + other.cost, 12)
        return Usage(
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            cost,
            round(self.seconds + other.seconds, 3),
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.estimated or other.estimated,
        )


def with_cost(usage: Usage, cost: float | None, seconds: float) -> Usage:
    """Return a call's usage with its cost and duration. Every call needs this, and `replace` is slow."""
    return Usage(
        usage.calls,
        usage.input_tokens,
        usage.output_tokens,
        cost,
        seconds,
        usage.cached_tokens,
        usage.cache_write_tokens,
        usage.reasoning_tokens,
        usage.estimated,
    )


def estimate_tokens(size: int, *, bytes_per_token: int = BYTES_PER_TOKEN) -> float:
    """Guess how many tokens a text of `size` bytes has. This is no upper bound, so no cap may rest on it."""
    return size / bytes_per_token


def all_priced(usages: Iterable[Usage]) -> bool:
    """Return whether spend can be compared in dollars. If any model is free or unpriced, it cannot."""
    return all(usage.cost for usage in usages)


def amount_spent(usage: Usage, dollars: bool) -> float:
    """Return the spend in dollars, or else in tokens."""
    if dollars:
        return usage.cost or 0.0
    return usage.tokens
