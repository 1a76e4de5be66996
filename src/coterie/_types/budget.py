"""Caps on what a run or a member may spend."""

from __future__ import annotations

import re
from typing import Annotated, Any, Self

from pydantic import Field, PlainValidator, WithJsonSchema, model_validator

from coterie._foundation.errors import ConfigError
from coterie._foundation.spec import FieldError, Spec

_NUMBER = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?(?!\d)|\d+(?:_\d+)*(?:\.\d+)?"
_CAP = re.compile(
    rf"\s*(?:\$\s*(?P<dollars>{_NUMBER}|\.\d+)(?:\s*usd)?"
    rf"|(?P<amount>{_NUMBER})\s*(?:(?P<scale>[km])\s*(?=tok|call))?(?P<unit>[a-z]+))\s*(?:[,;]|$)",
    re.IGNORECASE,
)
_UNITS = {
    word: (field, size)
    for words, field, size in (
        ("usd dollar dollars", "dollars", 1),
        ("token tokens", "tokens", 1),
        ("call calls", "calls", 1),
        ("s sec secs second seconds", "seconds", 1),
        ("min mins minute minutes", "seconds", 60),
        ("h hr hrs hour hours", "seconds", 3600),
    )
    for word in words.split()
}
_FORMS = "Write caps such as '$0.50', '20000 tokens', '40 calls' or '5 min', joined by commas."


class Budget(Spec):
    """Caps, any of which stops the spending. A string such as "$0.50, 40 calls" stands for one anywhere."""

    dollars: float | None = Field(default=None, gt=0, description="Needs a price for every model.")
    tokens: int | None = Field(default=None, gt=0, description="Input and output together.")
    calls: int | None = Field(default=None, ge=0, description="Requests to models, failed ones included.")
    seconds: float | None = Field(default=None, gt=0, description="Time spent running, not waiting.")

    @model_validator(mode="after")
    def _has_a_cap(self) -> Self:
        if not self.model_dump(exclude_none=True):
            raise ValueError("give at least one of dollars, tokens, calls and seconds.")
        return self

    def __str__(self) -> str:
        return ", ".join(format_amount(unit, cap) for unit, cap in self.model_dump(exclude_none=True).items())


def format_amount(unit: str, value: float) -> str:
    """As `parse_budget` takes it."""
    if unit == "dollars":
        return "$" + re.sub(r"(\.\d\d\d*?)0*$", r"\1", f"{value:.8f}")
    if unit == "seconds":
        return f"{value / 60:g} min" if value >= 60 and not value % 60 else f"{round(value, 3):.12g} s"
    return f"{value:.0f} {unit[:-1] if value == 1 else unit}"


def parse_budget(given: Any) -> Budget | None:
    """Raises ValueError."""
    if given is None or isinstance(given, Budget):
        return given
    if not isinstance(given, str | dict):
        raise ValueError(f"{given!r:.40} has no unit. {_FORMS}")
    try:
        return Budget(**(_caps(given.strip()) if isinstance(given, str) else given))
    except FieldError as error:
        raise ValueError(error.cause) from None


def require_budget(given: Budget | str) -> Budget:
    """Raises `ConfigError`."""
    try:
        budget = parse_budget(given)
    except ValueError as error:
        raise ConfigError(f"budget: {error}") from None
    assert budget
    return budget


def _caps(text: str) -> dict[str, Any]:
    caps: dict[str, Any] = {}
    position = 0
    while position < len(text) or not caps:
        found = _CAP.match(text[:200], position)
        unit = (found["unit"] or "usd").lower() if found else ""
        if not found or unit not in _UNITS:
            # Outside single quotes, a shell turns $0.50 into bash.50, $1.50 into .50, and $5 into nothing.
            eaten = re.match(r"$|[-,]|\S*\.\d+\s*(,|$)|\d+\s*(,|$)", text)
            hint = " If you typed a $, your shell has replaced it: use single quotes, or '0.50 usd'."
            raise ValueError(f"{text!r:.60} is not a budget. {_FORMS}{hint if eaten else ''}")
        field, size = _UNITS[unit]
        if field in caps:
            raise ValueError(f"{text!r:.60} caps {field} twice.")
        scale = {"k": 1e3, "m": 1e6}.get((found["scale"] or "").lower(), 1)
        caps[field] = round(float((found["dollars"] or found["amount"]).replace(",", "")) * size * scale, 9)
        position = found.end()
    return caps


BudgetField = Annotated[
    Budget | str | None, PlainValidator(parse_budget), WithJsonSchema({"type": ["string", "object"]})
]
Limit = tuple[str, Budget]  # the path of the member that it caps, or "" for the whole run
