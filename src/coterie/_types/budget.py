"""`Budget`, the caps on what a run or a member may spend, and its written form such as "$0.50, 40 calls"."""

from __future__ import annotations

import re
from decimal import Decimal, localcontext
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, PlainValidator, WithJsonSchema, model_validator

from coterie._foundation.errors import ConfigError
from coterie._foundation.spec import FieldError, Spec


class Budget(Spec):
    """Caps, any of which stops the spending. A string such as "$0.50, 40 calls" stands for one anywhere.

    A run that reaches its budget pauses as "out_of_budget", and can be continued with a larger one. A member
    that reaches a budget of its own raises `BudgetExceeded`.

    Args:
        dollars: The most to spend. Every model that is called must have a price.
        tokens: The most input and output tokens, counted together.
        calls: The most requests to models, including those that fail.
        seconds: The longest time to spend running. Time spent waiting for a person does not count.

    Raises:
        ConfigError: If no cap is given, or one is out of range.

    Example:
        ```python
        from coterie import Agent, Budget, run_sync

        poet = Agent("poet", "Answer in one line.")
        run = run_sync(poet, "Describe the sea.", budget=Budget(calls=5, seconds=60))
        print(run.status, run.usage.calls)
        ```
    """

    dollars: float | None = Field(
        default=None, gt=0, description="The most to spend. Every model must have a price."
    )
    tokens: int | None = Field(default=None, gt=0, description="The most input and output tokens together.")
    calls: int | None = Field(
        default=None, ge=0, description="The most requests to models, including those that fail."
    )
    seconds: float | None = Field(
        default=None, gt=0, description="The longest time to spend running. Waiting does not count."
    )

    @model_validator(mode="after")
    def _require_a_cap(self) -> Self:
        if not self.model_dump(exclude_none=True):
            raise ValueError("give at least one of dollars, tokens, calls and seconds.")
        return self

    def __str__(self) -> str:
        caps = self.model_dump(exclude_none=True)
        return ", ".join(_write_cap(unit, cap) for unit, cap in caps.items())


class _Unit(NamedTuple):
    """A unit in which a cap may be written: the field of `Budget` that it sets, and its size there."""

    field: str
    size: int = 1


_UNITS = {
    **dict.fromkeys(["usd", "dollar", "dollars"], _Unit("dollars")),
    **dict.fromkeys(["token", "tokens"], _Unit("tokens")),
    **dict.fromkeys(["call", "calls"], _Unit("calls")),
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], _Unit("seconds")),
    **dict.fromkeys(["min", "mins", "minute", "minutes"], _Unit("seconds", 60)),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], _Unit("seconds", 3600)),
}
_SCALES = {"k": 1000, "m": 1_000_000}

_NUMBER = r"\d{1,3}(?:,\d{3})+(?:\.\d+)?(?!\d)|\d+(?:_\d+)*(?:\.\d+)?"
_CAP = re.compile(
    rf"""
    \s*
    (?:
        \$ \s* (?P<dollars>{_NUMBER}|\.\d+) (?:\s*usd)?                                   # $0.50
      | (?P<amount>{_NUMBER}) \s* (?:(?P<scale>[km])\s*(?=tok|call))? (?P<unit>[a-z]+)    # 20k tokens
    )
    \s* (?:[,;]|$)
    """,
    re.IGNORECASE | re.VERBOSE,
)
# This has room for four caps that are each as large as a float can be.
_MAX_WRITTEN_LENGTH = 1400

# Outside single quotes, a shell turns $0.50 into bash.50, $1.50 into .50, and $5 into nothing.
_EXPANDED_BY_SHELL = re.compile(r"$|[-,]|\S*\.\d+\s*(,|$)|\d+\s*(,|$)")
_HOW_TO_WRITE = "Write caps such as '$0.50', '20000 tokens', '40 calls' or '5 min', joined by commas."


def format_amount(unit: str, value: float) -> str:
    """Write an amount for people, which may round it. `unit` is the name of a field of `Budget`."""
    if unit == "dollars":
        # Trailing zeros are dropped, down to two decimals.
        return "$" + re.sub(r"(\.\d\d\d*?)0*$", r"\1", f"{value:.8f}")
    if unit == "seconds":
        if value >= 60 and value % 60 == 0:
            return f"{value / 60:g} min"
        return f"{round(value, 3):.12g} s"
    if value == 1:
        return f"1 {unit.removesuffix('s')}"
    return f"{value:.0f} {unit}"


def _write_cap(unit: str, cap: float) -> str:
    """Write a cap so that `parse_budget` reads the same one back, since a run stores its budget as text."""
    if unit == "seconds" and cap % 60 == 0:
        return f"{int(cap) // 60} min"
    digits = f"{Decimal(repr(cap)):f}".removesuffix(".0")
    if unit == "dollars":
        whole, _, decimals = digits.partition(".")
        return f"${whole}.{decimals.ljust(2, '0')}"
    if unit == "seconds":
        return f"{digits} s"
    return f"{digits} {unit.removesuffix('s') if cap == 1 else unit}"


def parse_budget(given: Any, *, from_file: bool = False) -> Budget | None:
    """Return the budget that a string or a dict of caps stands for. A `Budget` or None is returned as it is.

    A mistake raises ValueError, so that this can be the validator of a field. With `from_file`, the message
    has no advice about quoting in a shell.
    """
    if given is None or isinstance(given, Budget):
        return given
    if isinstance(given, str):
        caps = _parse_caps(given.strip(), from_file)
    elif isinstance(given, dict):
        caps = {str(name): cap for name, cap in given.items()}
    else:
        raise ValueError(f"{given!r:.40} has no unit. {_HOW_TO_WRITE}")
    try:
        return Budget(**caps)
    except FieldError as error:
        raise ValueError(error.cause) from None


def require_budget(given: Budget | str) -> Budget:
    """Return the budget that a function's argument stands for, or raise `ConfigError`."""
    try:
        budget = parse_budget(given)
    except ValueError as error:
        raise ConfigError(f"budget: {error}") from None
    assert budget is not None
    return budget


def overlay_budget(earlier: Budget | None, given: Budget | None) -> Budget | None:
    """Return a budget with the `given` caps in place of those of the same kinds.

    The other caps stay, since raising the number of calls must not lift a cap on dollars.
    """
    if earlier is None or given is None:
        return earlier or given
    return earlier.model_copy(update=given.model_dump(exclude_none=True))


def _parse_caps(text: str, from_file: bool) -> dict[str, Any]:
    """Return the caps in a text such as "$0.50, 40 calls", by the name of their field."""
    caps: dict[str, Any] = {}
    position = 0
    while True:
        match = _CAP.match(text[:_MAX_WRITTEN_LENGTH], position)
        if match is None:
            raise _not_a_budget(text, from_file)
        unit = _UNITS.get((match["unit"] or "usd").lower())
        if unit is None:
            raise _not_a_budget(text, from_file)
        if unit.field in caps:
            raise ValueError(f"{text!r:.60} caps {unit.field} twice.")
        caps[unit.field] = _amount_of(match, unit)
        position = match.end()
        if position == len(text):
            return caps


def _amount_of(cap: re.Match[str], unit: _Unit) -> float:
    """Return a cap's size. It is worked out in decimals, since in floats 4.1 times a million is not whole."""
    digits = cap["dollars"] or cap["amount"]
    with localcontext(prec=_MAX_WRITTEN_LENGTH):
        amount = Decimal(digits.replace(",", "")) * unit.size
        if cap["scale"]:
            amount *= _SCALES[cap["scale"].lower()]
    return int(amount) if amount == int(amount) else float(amount)


def _not_a_budget(text: str, from_file: bool) -> ValueError:
    message = f"{text!r:.60} is not a budget. {_HOW_TO_WRITE}"
    if not from_file and _EXPANDED_BY_SHELL.match(text):
        message += " If you typed a $, your shell has replaced it: use single quotes, or '0.50 usd'."
    return ValueError(message)


# This is the type of a spec's `budget` field. After validation it holds a `Budget` or None.
BudgetField = Annotated[
    Budget | str | None, PlainValidator(parse_budget), WithJsonSchema({"type": ["string", "object"]})
]

# A limit is a budget with the path of the member that it caps. The path is "" for the whole run.
Limit = tuple[str, Budget]
