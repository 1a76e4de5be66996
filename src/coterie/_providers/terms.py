"""`Terms`: what decides the price of a call, beside its model and its tokens."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from coterie._foundation.usage import Usage

_LONG_LIFETIMES = {"cache_control": "1h", "prompt_cache_options": "12h"}
_TICKS_IN_A_DOLLAR = 1e10
_MAX_REPORTED_COST = 1e6


class Terms(NamedTuple):
    """The terms of a call. A text is "" if nothing is said of it.

    Attributes:
        service_tier: Such as "priority" or "flex".
        speed: Anthropic's "fast" or "standard".
        inference_geo: Where Anthropic runs the model, such as "us".
        long_write_tokens: How many of the tokens written to a cache are kept for its longer lifetime.
    """

    service_tier: str = ""
    speed: str = ""
    inference_geo: str = ""
    long_write_tokens: int = 0

    @classmethod
    def asked_by(cls, settings: Mapping[str, Any], usage: Usage) -> Terms:
        """Return the terms that a request's settings ask for."""
        if not settings:
            return STANDARD_TERMS
        is_long = any(_field(settings.get(name), "ttl") == ttl for name, ttl in _LONG_LIFETIMES.items())
        return cls(**texts_in(settings), long_write_tokens=usage.cache_write_tokens if is_long else 0)


STANDARD_TERMS = Terms()


def texts_in(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the terms' texts that are among a request's settings, or a reply's fields."""
    found = {}
    for name in ("service_tier", "speed", "inference_geo"):
        value = fields.get(name)
        # A stream may begin with "auto", and only then say which tier it got.
        if value and isinstance(value, str) and value != "auto":
            found[name] = value.lower()
    return found


def long_writes_in(counts: Mapping[str, Any]) -> dict[str, Any]:
    """Return the field `long_write_tokens`, if a reply's usage splits its writes by their lifetime."""
    by_lifetime = _field(counts.get("input_tokens_details"), "cache_write_tokens_details")
    tokens = _field(by_lifetime, "ttl_12h_tokens")
    if tokens is None:
        tokens = _field(counts.get("cache_creation"), "ephemeral_1h_input_tokens")
    return {"long_write_tokens": max(tokens, 0)} if type(tokens) is int else {}


def cost_in(counts: Mapping[str, Any]) -> float | None:
    """Return the dollars that a service says that it has charged, if its usage says so."""
    ticks = _amount(counts.get("cost_in_usd_ticks"))
    if ticks:
        return ticks / _TICKS_IN_A_DOLLAR
    cost = _amount(_field(counts.get("cost"), "total_cost") or counts.get("cost"))
    if cost is None or cost > _MAX_REPORTED_COST:
        return None
    # With the user's own key, OpenRouter's cost is only its fee, and the vendor behind it bills the rest.
    if counts.get("is_byok"):
        upstream = _amount(_field(counts.get("cost_details"), "upstream_inference_cost"))
        return None if upstream is None else cost + upstream
    # Other gateways say 0 of a model whose price they do not know.
    return cost if cost or "is_byok" in counts else None


def _amount(value: Any) -> float | None:
    is_amount = type(value) in (int, float) and 0 <= value < float("inf")
    return float(value) if is_amount else None


def _field(fields: Any, name: str) -> Any:
    return fields.get(name) if isinstance(fields, Mapping) else None
