"""Vendors' list prices, from the data that ships with genai-prices. Nothing is downloaded."""

from __future__ import annotations

from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from coterie._foundation.usage import Usage
from coterie._providers.address import prefix_of
from coterie._types.model import Model
from coterie._types.vendors import VENDORS

if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation


def may_be_listed(model: Model) -> bool:
    """False for a server of one's own, which is never looked up."""
    is_here = urlsplit(model.base_url or "").hostname in ("localhost", "127.0.0.1", "::1")
    return bool(VENDORS[prefix_of(model)].prices) and not is_here


def list_price(model: Model, usage: Usage) -> float | None:
    """None if it is not known. An entry with no price for tokens would make every call look free."""
    priced = _look_up(model, usage)
    if not priced or not (priced.total_price or not usage.input_tokens or model.name.endswith(":free")):
        return None
    return float(priced.total_price)


def listed_window(model: Model) -> int | None:
    priced = _look_up(model, Usage())
    return priced.model.context_window if priced else None


def _look_up(model: Model, usage: Usage) -> PriceCalculation | None:
    """None if it is not known. A model with an unknown `base_url` is not priced by its name alone."""
    import genai_prices  # slow to import

    cached = min(usage.cached_tokens, usage.input_tokens)
    counts = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=cached,
        cache_write_tokens=min(usage.cache_write_tokens, usage.input_tokens - cached),
    )
    try:
        if model.base_url:
            priced = genai_prices.calc_price(counts, model.name, provider_api_url=model.base_url)
        else:
            priced = genai_prices.calc_price(counts, model.name, provider_id=VENDORS[prefix_of(model)].prices)
    except LookupError:
        return None
    return priced
