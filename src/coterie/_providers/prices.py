"""What a call costs at its vendor's list price.

`price_list` has the rates. This module adds what their source only mentions in its notes: the premiums for a
region and for a long cache.
"""

from __future__ import annotations

import re
from dataclasses import replace
from functools import cached_property
from urllib.parse import urlsplit

from coterie._foundation.usage import Usage
from coterie._providers.address import is_hosted, prefix_of
from coterie._providers.clouds import region_of
from coterie._providers.price_list import PARTS_IN_A_DOLLAR, Query, Rates, look_up
from coterie._providers.terms import STANDARD_TERMS, Terms
from coterie._types.model import Model
from coterie._types.vendors import VENDORS

_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
_BEDROCK_HOST = re.compile(r"bedrock-mantle\.[a-z0-9-]+\.api\.aws")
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
    def _query(self) -> Query | None:
        model = self._model
        vendor = VENDORS[self._prefix]
        host = urlsplit(model.base_url or "").hostname or ""
        if not is_hosted(vendor) or host in _LOOPBACK_HOSTS:
            return None
        name = model.name.removeprefix("google/") if self._prefix == "vertex" else model.name
        if _BEDROCK_HOST.fullmatch(host):
            return Query(name, "aws", None)
        return Query(name, None, model.base_url) if model.base_url else Query(name, vendor.prices, None)

    @property
    def context_window(self) -> int | None:
        listing = look_up(self._query) if self._query else None
        return listing.context_window if listing else None

    def cost(self, usage: Usage, terms: Terms = STANDARD_TERMS, *, at_most: bool = False) -> float | None:
        """Return the dollars that a usage costs, or None if the list has no price for it on these terms."""
        query = self._query
        if query and (terms.service_tier or terms.speed):
            query = query._replace(service_tier=terms.service_tier, speed=terms.speed)
        listing = look_up(query) if query else None
        if listing is None or not listing.rates:
            return None
        rates = listing.rates
        long_tokens = min(terms.long_write_tokens, usage.cache_write_tokens)
        if long_tokens and listing.has_long_writes:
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
        return cost * _REGIONAL_PREMIUM if self._is_regional(terms, listing.id) else cost

    def _is_regional(self, terms: Terms, id: str) -> bool:
        """Bedrock's regional prices are in the list, under the names of its models."""
        if self._prefix == "vertex":
            is_kept_to_region = region_of(self._model, "vertex") != "global"
        else:
            is_kept_to_region = terms.inference_geo == "us"
        return is_kept_to_region and _NEWER_CLAUDE.match(id) is not None


def _cost_at(rates_by_size: list[Rates], usage: Usage, long_write_tokens: int = 0) -> float:
    input_tokens = usage.input_tokens
    for rates in rates_by_size:
        if input_tokens > rates.above:
            break
    read = min(usage.cached_tokens, input_tokens)
    written = min(usage.cache_write_tokens, input_tokens - read)
    written_for_long = min(long_write_tokens, written)
    parts = (
        rates.call
        + rates.input * (input_tokens - read - written)
        + rates.cache_read * read
        + rates.cache_write * (written - written_for_long)
        + rates.long_write * written_for_long
        + rates.output * usage.output_tokens
    )
    return parts / PARTS_IN_A_DOLLAR
