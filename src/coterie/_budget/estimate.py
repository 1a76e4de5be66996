"""Working out the most that a model call can use, before it is made."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from coterie._budget.ledger import WorstCase
from coterie._foundation.usage import Usage
from coterie._providers.showing import has_references
from coterie._types.bound_provider import NO_SETTINGS, BoundProvider
from coterie._types.budget import Limit
from coterie._types.events import Replied
from coterie._types.provider import Request, request_size

# The tokens that a server may add to what we send: its chat template, and its own words about a schema.
_TOKENS_PER_REQUEST = 96
_TOKENS_PER_MESSAGE = 8
_TOKENS_PER_TOOL_CALL = 32
_TOKENS_FOR_OUTPUT_SCHEMA = 200
# A service may round the cost that it reports.
_PRICE_TOLERANCE = 1.01


class Counted(NamedTuple):
    """Which amounts the caps over a call count. Only the caps that the user set are considered."""

    calls: bool
    tokens: bool  # A cap in dollars counts tokens too.
    dollars: bool


class Overrun(NamedTuple):
    """How far a server has billed past what was reserved for a call."""

    input: int = 0  # The tokens past the upper bound on the request.
    output: int = 0  # All the tokens of a reply that passed its cap.
    dollars: float = 0.0  # What it charged past the price of its tokens, as for a search or a dearer route.

    @classmethod
    def of(cls, used: Usage, max_input: int, max_output: int, dollars: float = 0.0) -> Overrun:
        output = used.output_tokens if used.output_tokens > max_output else 0
        return cls(max(used.input_tokens - max_input, 0), output, dollars)

    def worse(self, other: Overrun) -> Overrun:
        """Return the larger of the two overruns in each direction."""
        if other == NO_OVERRUN:
            return self
        return Overrun._make(map(max, self, other))


NO_OVERRUN = Overrun()


class OverrunTracker:
    """The worst overrun of each model in one run, which later calls reserve on top of their own."""

    def __init__(self, earlier: Sequence[tuple[Replied, int]] = ()) -> None:
        """`earlier` holds recorded replies, each with the output tokens that were reserved for it."""
        self._earlier = earlier
        self._worst: dict[str, Overrun] = {}

    def worst(self, provider: BoundProvider) -> Overrun:
        if provider.label not in self._worst:
            self._worst[provider.label] = self._worst_recorded(provider)
        return self._worst[provider.label]

    def add(self, provider: BoundProvider, overrun: Overrun) -> None:
        self._worst[provider.label] = self.worst(provider).worse(overrun)

    def _worst_recorded(self, provider: BoundProvider) -> Overrun:
        worst = NO_OVERRUN
        for reply, reserved_output in self._earlier:
            if reply.model == provider.label and not reply.usage.estimated:
                max_input = max_input_tokens(reply.request, provider)
                if has_references(reply.request):  # What its attachments added to the bound is not recorded.
                    max_input = reply.usage.input_tokens
                max_output = max(reserved_output, max_output_tokens(reply.request, provider))
                worst = worst.worse(Overrun.of(reply.usage, max_input, max_output))
        return worst


class CallEstimate(NamedTuple):
    """What is known about the size of a model call before it is made."""

    provider: BoundProvider
    path: str
    member_limits: tuple[Limit, ...]
    counted: Counted
    max_input: int  # It is zero for a call that is neither capped nor paid for.
    max_output: int
    min_output: int  # A call with room for fewer output tokens than this is not worth making.
    server: str = ""  # The name under which the store keeps how its server bills, if it has one.
    settings: Mapping[str, Any] = NO_SETTINGS  # They may ask for a dearer tier.

    def worst_case(self, overrun: Overrun, max_output: int) -> WorstCase:
        """Return the most that the call can use, given a server's known overrun and a cap on output."""
        input_tokens = self.max_input + overrun.input
        # Output past the cap is counted with the input, since no lower cap would save it.
        uncapped_output = max(overrun.output - max_output, 0)
        min_output = min(max_output, max(self.min_output, overrun.output))
        worst_case = WorstCase(max_output, min_output, input_tokens + uncapped_output)
        if self.max_input:
            # Writing to a cache, or even reading it, can cost more than plain input. A long input can raise
            # every rate.
            plain_input = self._cost(Usage(1, input_tokens))
            written_input = self._cost(Usage(1, input_tokens, cache_write_tokens=input_tokens))
            read_input = self._cost(Usage(1, input_tokens, cached_tokens=input_tokens))
            with_output = self._cost(Usage(1, input_tokens, max_output))
            per_token = (with_output - plain_input) / max(max_output, 1)
            worst_case.cost_per_output_token = per_token
            worst_case.input_cost = (
                max(plain_input, written_input, read_input) + uncapped_output * per_token + overrun.dollars
            )
        return worst_case

    @property
    def is_priced(self) -> bool:
        return cost_of(self.provider, Usage(1, 1, 1), self.settings) is not None

    def unexplained_cost(self, billed: Usage) -> float:
        """Return how much more a call cost than its tokens could have."""
        price = cost_of(self.provider, billed, self.settings) if billed.cost else None
        if billed.cost and price is not None and billed.cost > price * _PRICE_TOLERANCE:
            return billed.cost - price
        return 0.0

    def _cost(self, usage: Usage) -> float:
        return cost_of(self.provider, usage, self.settings) or 0.0


class PriceEstimate(NamedTuple):
    """A call of a tool that has a price."""

    path: str
    member_limits: tuple[Limit, ...]


Estimate = CallEstimate | PriceEstimate


def max_output_tokens(request: Request, provider: BoundProvider) -> int:
    """Return the cap on output that a request is sent with, if no budget lowers it."""
    return max(request.max_tokens or provider.default_max_tokens, provider.min_output_tokens)


def max_input_tokens(request: Request, provider: BoundProvider) -> int:
    """Return an upper bound on a request's input tokens, apart from those of its pictures and PDFs.

    No tokeniser makes more than one token of a byte, so the bound holds without knowing the model's.
    """
    tokens = request_size(request) + _TOKENS_PER_REQUEST
    for message in request.messages:
        tokens += _TOKENS_PER_MESSAGE + _TOKENS_PER_TOOL_CALL * len(message.calls)
    if request.tools:
        tokens += provider.tool_tokens
    if request.output:
        tokens += _TOKENS_FOR_OUTPUT_SCHEMA
    return tokens


def worst_case_of(request: Request, provider: BoundProvider) -> Usage:
    """Return the most that a request can use outside any run, with no cost if it has no known price."""
    max_output = max_output_tokens(request, provider)
    max_input = max_input_tokens(request, provider)
    counted = Counted(calls=True, tokens=True, dollars=True)
    estimate = CallEstimate(provider, "", (), counted, max_input, max_output, 0, settings=request.settings)
    usage = estimate.worst_case(NO_OVERRUN, max_output).usage(max_output)
    return usage if estimate.is_priced else replace(usage, cost=None)


def cost_of(provider: BoundProvider, usage: Usage, settings: Mapping[str, Any] = NO_SETTINGS) -> float | None:
    """Return the most that a usage can cost, or None if it has no known price. No tokens cost nothing."""
    if usage.input_tokens or usage.output_tokens:
        return provider.cost(usage, settings)
    return 0.0
