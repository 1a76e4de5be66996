"""`Price`: what a user says that a model costs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import Field

from coterie._foundation.spec import FieldError, Spec
from coterie._foundation.usage import Usage

_TOKENS_PER_PRICE = 1e6


class Price(Spec):
    """What a model costs, in dollars for a million tokens.

    Give it to `Model` as a mapping with these keys. `Model.price` then holds a `Price`.

    Args:
        input: The price of input tokens.
        output: The price of output tokens, including reasoning.
        cached: The price of input that is read from the provider's cache. By default it is `input`.
        cache_write: The price of input that is written to that cache. By default it is `input`.

    Raises:
        ConfigError: If `input` or `output` is missing, or a price is negative.

    Example:
        ```python
        from coterie import Model

        model = Model(provider="vllm", name="qwen3", price={"input": 0.2, "output": 0.8})
        print(model.price)
        ```
    """

    input: float = Field(ge=0, description="The price of input tokens.")
    output: float = Field(ge=0, description="The price of output tokens, including reasoning.")
    cached: float | None = Field(
        default=None, ge=0, description="The price of input read from a cache. By default it is `input`."
    )
    cache_write: float | None = Field(
        default=None, ge=0, description="The price of input written to a cache. By default it is `input`."
    )


def read_price(given: Any) -> Price | None:
    """Return a price that may be given as a mapping, or raise `ValueError`."""
    if given is None or isinstance(given, Price):
        return given
    if not isinstance(given, Mapping):
        raise ValueError("should give dollars a million tokens, as in {input: 1.0, output: 4.0}.")
    try:
        return Price(**given)
    except FieldError as error:
        raise ValueError(error.cause) from None


def cost_at(price: Price, usage: Usage) -> float:
    """Return the dollars that a usage costs at a price."""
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
