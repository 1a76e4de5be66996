"""Where a journal has the price of a tool's call: at a path of its own, under that of the step."""

from __future__ import annotations

_LAST_PART = "/price#1"


def price_path(step_path: str) -> str:
    """Return the path at which a step's price is reserved and charged."""
    return step_path + _LAST_PART


def is_price_path(path: str) -> bool:
    """Return whether a reservation or an abandoned attempt is a tool's, and not a model's."""
    return path.endswith(_LAST_PART)
