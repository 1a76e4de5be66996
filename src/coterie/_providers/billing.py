"""What one model's calls can cost before they are made, and what they did cost."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from coterie._foundation.usage import Usage
from coterie._providers.address import prefix_of
from coterie._providers.prices import ListPrice
from coterie._providers.terms import STANDARD_TERMS, Terms
from coterie._types.model import Model
from coterie._types.price import Price, cost_at

# An account may have a tier or a region of its own, which only its replies show. This holds what they have
# shown to this process, by each service's prefix and `base_url`.
unasked_terms: dict[tuple[str, str | None], Terms] = {}


class Billing:
    """Prices a model's calls. A service's own figure comes first, then the user's price, then the list."""

    def __init__(self, model: Model) -> None:
        self.list_price = ListPrice(model)
        self._own_price = model.price if isinstance(model.price, Price) else None
        self._service = (prefix_of(model), model.base_url)

    def at_most(self, usage: Usage, settings: Mapping[str, Any]) -> float | None:
        """Return the most that a usage can cost under a request's settings, or None if that is not known."""
        if self._own_price:
            return cost_at(self._own_price, usage)
        asked = Terms.asked_by(settings, usage)
        cost = self.list_price.cost(usage, asked, at_most=True)
        unasked = unasked_terms.get(self._service, STANDARD_TERMS)
        if cost is None or not (asked.service_tier or unasked != STANDARD_TERMS):
            return cost
        # A server may not grant a cheaper tier.
        otherwise = asked._replace(
            service_tier=unasked.service_tier, inference_geo=asked.inference_geo or unasked.inference_geo
        )
        geo_alone = asked._replace(inference_geo=otherwise.inference_geo)
        others = [self.list_price.cost(usage, terms, at_most=True) or 0.0 for terms in {otherwise, geo_alone}]
        return max(cost, *others)

    def settle(
        self, usage: Usage, settings: Mapping[str, Any], reported_terms: Mapping[str, Any]
    ) -> float | None:
        """Return what a call cost, by the terms that its reply names, or else by those that it asked."""
        if self._own_price:
            return cost_at(self._own_price, usage)
        asked = Terms.asked_by(settings, usage)
        granted = asked._replace(**reported_terms) if reported_terms else asked
        cost = self.list_price.cost(usage, granted)
        if cost is None:
            # Anthropic's "priority" is capacity that was paid for ahead, and has no price of its own.
            return self.list_price.cost(usage, granted._replace(service_tier=asked.service_tier))
        if granted.service_tier in ("priority", "fast", "ultrafast") and not asked.service_tier:
            self._learn(service_tier=granted.service_tier)
        if granted.inference_geo == "us" and not asked.inference_geo:
            self._learn(inference_geo="us")
        return cost

    def _learn(self, **terms: Any) -> None:
        unasked_terms[self._service] = unasked_terms.get(self._service, STANDARD_TERMS)._replace(**terms)
