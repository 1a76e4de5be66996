"""The most that a call can use, and what servers have taught us by billing more than that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from coterie._foundation.usage import Usage
from coterie._runtime.ledger import Need
from coterie._types.events import Replied
from coterie._types.provider import Provider, Request, request_size

# Tokens that a server adds around what we send: its chat template, and its own words on a schema.
_PER_REQUEST, _PER_MESSAGE, _FOR_OUTPUT = 96, 8, 200


class Excess(NamedTuple):
    input: int = 0  # tokens past the bound on a request
    output: int = 0  # all the tokens of a reply that passed its cap

    @classmethod
    def of(cls, used: Usage, bound: int, cap: int) -> Excess:
        return cls(max(used.input_tokens - bound, 0), used.output_tokens * (used.output_tokens > cap))

    def __or__(self, other: Excess) -> Excess:
        return Excess(*map(max, self, other))


class Lessons:
    """The worst excess of each model, in one run or one batch.

    `earlier` holds recorded replies, each with the output that was reserved for it.
    """

    def __init__(self, earlier: Sequence[tuple[Replied, int]] = ()) -> None:
        self._earlier = earlier
        self._worst: dict[str, Excess] = {}

    def worst(self, provider: Provider) -> Excess:
        if provider.label not in self._worst:
            worst = Excess()
            for reply, reserved in self._earlier:
                if reply.model == provider.label and not reply.usage.estimated:
                    cap = max(reserved, output_cap(reply.request, provider))
                    worst |= Excess.of(reply.usage, input_bound(reply.request, provider), cap)
            self._worst[provider.label] = worst
        return self._worst[provider.label]

    def learn(self, provider: Provider, excess: Excess) -> None:
        self._worst[provider.label] = self.worst(provider) | excess


def output_cap(request: Request, provider: Provider) -> int:
    return max(request.max_tokens or provider.default_max_tokens, provider.least_output)


def input_bound(request: Request, provider: Provider) -> int:
    """No tokeniser makes more than one token of a byte, so this holds without knowing the model's."""
    added = _PER_REQUEST + _PER_MESSAGE * sum(1 + 4 * len(each.calls) for each in request.messages)
    return (
        request_size(request)
        + added
        + provider.tool_tokens * bool(request.tools)
        + _FOR_OUTPUT * bool(request.output)
    )


def need_of(provider: Provider, bound: int, most: int, least: int, excess: Excess, priced: bool) -> Need:
    """Output past the cap is counted with the input, since no lower cap would save it."""
    read, spill = bound + excess.input, max(excess.output - most, 0)
    need = Need(most, min(most, max(least, excess.output)), read + spill)
    if priced:
        # Writing to a cache can cost more than plain input, and a long input can raise every rate.
        fresh = cost_of(provider, Usage(1, read)) or 0.0
        cached = cost_of(provider, Usage(1, read, cache_write_tokens=read)) or 0.0
        need.token_cost = ((cost_of(provider, Usage(1, read, most)) or 0.0) - fresh) / most
        need.input_cost = max(fresh, cached) + spill * need.token_cost
    return need


def cost_of(provider: Provider, usage: Usage) -> float | None:
    return provider.cost(usage) if usage.input_tokens or usage.output_tokens else 0.0
