"""What a call costs at its vendor's list price.

List prices and context windows come from the data that ships with genai-prices. Nothing is downloaded. This
module adds what that data only mentions in its notes: the premiums for a region and for a long cache.
"""

from __future__ import annotations

import re
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from coterie._foundation.usage import Usage
from coterie._providers.address import is_hosted, prefix_of
from coterie._providers.clouds import region_of
from coterie._providers.terms import STANDARD_TERMS, Terms
from coterie._types.model import Model
from coterie._types.vendors import VENDORS

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_BEDROCK_HOST = re.compile(r"bedrock-mantle\.[a-z0-9-]+\.api\.aws")
_DEARER_TERMS = {"service_tier": ("priority", "fast", "ultrafast"), "speed": ("fast",)}
# Claude costs this much more when it is kept to a region, but for the models that are older than 4.5.
_REGIONAL_PREMIUM = 1.1
_NEWER_CLAUDE = re.compile(r"claude-(?!3|4-|(opus|sonnet)-4(-[01])?$)")
# A write to a cache costs these multiples of plain input. OpenAI's guide gives more for a long one than its
# list of prices does, so the most that one can cost is that of the guide.
_SHORT_WRITE = 1.25
_LONG_WRITE = 2.0
_DEAREST_LONG_WRITE = 2.5


class ListPrice:
    """One model's entry in the list. A model at an unknown `base_url` is not priced by its name alone."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._prefix = prefix_of(model)

    @cached_property
    def _entry(self) -> ModelInfo | None:
        model = self._model
        vendor = VENDORS[self._prefix]
        host = urlsplit(model.base_url or "").hostname or ""
        if not is_hosted(vendor) or host in _LOOPBACK_HOSTS:
            return None
        import genai_prices  # It is slow to import.

        name = model.name.removeprefix("google/") if self._prefix == "vertex" else model.name
        nothing = genai_prices.Usage()
        try:
            if _BEDROCK_HOST.fullmatch(host):
                return genai_prices.calc_price(nothing, name, provider_id="aws").model
            if model.base_url:
                return genai_prices.calc_price(nothing, name, provider_api_url=model.base_url).model
            return genai_prices.calc_price(nothing, name, provider_id=vendor.prices).model
        except LookupError:
            return None

    @property
    def context_window(self) -> int | None:
        return self._entry.context_window if self._entry else None

    def cost(self, usage: Usage, terms: Terms = STANDARD_TERMS, *, at_most: bool = False) -> float | None:
        """Return the dollars that a usage costs, or None if the list has no price for it on these terms."""
        rates = self._rates(terms)
        if rates is None:
            return None
        long_tokens = min(terms.long_write_tokens, usage.cache_write_tokens)
        if long_tokens and rates.cache_write_1h_mtok is not None:
            cost = _cost_at(rates, usage, long_tokens)
        else:
            cost = _cost_at(rates, usage)
            if long_tokens:
                as_plain_input = replace(usage, cache_write_tokens=usage.cache_write_tokens - long_tokens)
                short_premium = cost - _cost_at(rates, as_plain_input)
                multiple = _DEAREST_LONG_WRITE if at_most else _LONG_WRITE
                cost += short_premium * (multiple - _SHORT_WRITE) / (_SHORT_WRITE - 1)

        # An entry with no price for tokens would make every call look free, so it counts as unknown.
        if usage.input_tokens and not cost and not self._model.name.endswith(":free"):
            return None
        return cost * _REGIONAL_PREMIUM if self._is_regional(terms) else cost

    def _rates(self, terms: Terms) -> ModelPrice | None:
        entry = self._entry
        if entry is None:
            return None
        context = {}
        if terms.service_tier or terms.speed:
            context = {"service_tier": terms.service_tier, "speed": terms.speed}
            listed = [variant.when for variant in entry.price_variants or ()]
            # OpenAI has two names for one tier, and a model may be listed under only one of them.
            if (
                terms.service_tier in ("priority", "fast")
                and {"service_tier": terms.service_tier} not in listed
            ):
                context["service_tier"] = "fast" if terms.service_tier == "priority" else "priority"
            for name, dearer_values in _DEARER_TERMS.items():
                if context[name] in dearer_values and {name: context[name]} not in listed:
                    return None
        return entry.get_prices(datetime.now(UTC), context)

    def _is_regional(self, terms: Terms) -> bool:
        """Bedrock's regional prices are in the list, under the names of its models."""
        assert self._entry
        if not _NEWER_CLAUDE.match(self._entry.id):
            return False
        if self._prefix == "vertex":
            return region_of(self._model, "vertex") != "global"
        return terms.inference_geo == "us"


def _cost_at(rates: ModelPrice, usage: Usage, hour_write_tokens: int = 0) -> float:
    import genai_prices

    cache_read_tokens = min(usage.cached_tokens, usage.input_tokens)
    cache_write_tokens = min(usage.cache_write_tokens, usage.input_tokens - cache_read_tokens)
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=cache_read_tokens,
        cache_write_tokens=cache_write_tokens,
        cache_write_1h_tokens=min(hour_write_tokens, cache_write_tokens),
    )
    return float(rates.calc_price(counts)["total_price"])
