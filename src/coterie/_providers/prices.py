"""What a call costs, at the user's own price or at the vendor's list price.

List prices and context windows come from the data that ships with genai-prices. Nothing is downloaded.
"""

from __future__ import annotations

from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from coterie._foundation.usage import Usage
from coterie._providers.address import is_hosted, prefix_of
from coterie._types.model import Model, Price
from coterie._types.vendors import VENDORS

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

_TOKENS_PER_PRICE = 1e6
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


def cost_at(price: Price, usage: Usage) -> float:
    """Return the dollars that a usage costs at a price that the user gave."""
    cached_price = price.input if price.cached is None else price.cached
    cache_write_price = price.input if price.cache_write is None else price.cache_write
    uncached_tokens = max(usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens, 0)
    total = (
        uncached_tokens * price.input
        + usage.cached_tokens * cached_price
        + usage.cache_write_tokens * cache_write_price
        + usage.output_tokens * price.output
    )
    return total / _TOKENS_PER_PRICE


def may_be_listed(model: Model) -> bool:
    """Return whether a model is worth looking up. One on the user's own server is not."""
    is_on_this_machine = urlsplit(model.base_url or "").hostname in _LOOPBACK_HOSTS
    return is_hosted(VENDORS[prefix_of(model)]) and not is_on_this_machine


def listed_cost(model: Model, usage: Usage) -> float | None:
    """Return the dollars that a usage costs at the list price, or None if that is not known."""
    listing = _look_up(model, usage)
    if not listing:
        return None
    # An entry with no price for tokens would make every call look free, so it counts as unknown.
    looks_free = usage.input_tokens and not listing.total_price
    if looks_free and not model.name.endswith(":free"):
        return None
    return float(listing.total_price)


def listed_context_window(model: Model) -> int | None:
    """Return the model's context window in tokens, or None if it is not listed."""
    listing = _look_up(model, Usage())
    return listing.model.context_window if listing else None


def _look_up(model: Model, usage: Usage) -> PriceCalculation | None:
    """Price a usage from the list. A model at an unknown `base_url` is not priced by its name alone."""
    import genai_prices  # It is slow to import.

    cache_read_tokens = min(usage.cached_tokens, usage.input_tokens)
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=cache_read_tokens,
        cache_write_tokens=min(usage.cache_write_tokens, usage.input_tokens - cache_read_tokens),
    )
    try:
        if model.base_url:
            return genai_prices.calc_price(counts, model.name, provider_api_url=model.base_url)
        return genai_prices.calc_price(counts, model.name, provider_id=VENDORS[prefix_of(model)].prices)
    except LookupError:
        return None
