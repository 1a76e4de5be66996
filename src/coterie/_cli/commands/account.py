"""`coterie account`: set or show a budget that many runs share."""

from __future__ import annotations

import asyncio
from typing import Annotated, Any, Literal

import typer

from coterie._cli.options import JsonOption, StoreOption
from coterie._cli.output import print_json, print_output
from coterie._foundation.usage import Usage
from coterie._runtime import Engine
from coterie._store.accounts import Balance
from coterie._trace.data import usage_data
from coterie._types.accounts import Per
from coterie._types.budget import format_amount, require_budget

_GivenPer = Literal["day", "month", "none"]


def account(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name that runs give as --account.")],
    budget: Annotated[
        str | None,
        typer.Option(metavar="CAPS", help="Caps such as '$20', in place of those of the same kinds."),
    ] = None,
    per: Annotated[
        _GivenPer | None,
        typer.Option(help="How often the caps start afresh, in UTC; at first none, which is for all time."),
    ] = None,
    store: StoreOption = None,
    json: JsonOption = False,
) -> None:
    """Set or show an account, a budget that many runs share.

    With --budget, the account is made if it is new. Whatever you leave out stays as it is.
    """
    balance = asyncio.run(_set_and_read(name, budget, per, store))
    if json:
        print_json(_as_data(name, balance))
    else:
        print_output(_as_text(name, balance))


async def _set_and_read(
    name: str, caps: str | None, per: _GivenPer | None, store_name: str | None
) -> Balance:
    budget = None if caps is None else require_budget(caps)
    async with Engine(store_name, create_store=budget is not None) as engine:
        accounts = engine.accounts
        if per is not None:
            new_per: Per = None if per == "none" else per
            await accounts.set_budget(name, budget or await accounts.require(name), new_per)
        elif budget is not None:
            await accounts.set_caps(name, budget)
        return await accounts.balance(name)


def _left(balance: Balance) -> dict[str, float]:
    """Return what each cap has left for new calls, by its unit."""
    assert balance.caps
    taken = _amounts(balance.spent + balance.held)
    caps = require_budget(balance.caps).model_dump(exclude_none=True)
    return {unit: max(round(cap - taken[unit], 12), 0) for unit, cap in caps.items()}


def _as_data(name: str, balance: Balance) -> dict[str, Any]:
    period = balance.period
    return {
        "name": name,
        "budget": balance.caps,
        "per": period.per if period else None,
        "period_ends": period.end.isoformat() if period else None,
        "spent": usage_data(balance.usage),
        "reserved": usage_data(balance.held),
        "left": _left(balance),
    }


def _as_text(name: str, balance: Balance) -> str:
    period = balance.period
    how_often = f"a {period.per}" if period else "for all time"
    spent = _format_amounts(_amounts(balance.spent))
    if balance.has_unpriced:
        spent += " (the dollars leave out models with no price)"
    elif balance.spent.estimated:
        spent += " (counting unfinished calls at their worst)"

    lines = [f"Account:  {name}", f"Caps:     {balance.caps} {how_often}", f"Spent:    {spent}"]
    if balance.held.calls or balance.held.cost:
        lines.append(f"Reserved: {_format_amounts(_amounts(balance.held))}, for calls under way")
    lines.append(f"Left:     {_format_amounts(_left(balance))}")
    if period:
        lines.append(period.describe_end())
    return "\n".join(lines)


def _amounts(usage: Usage) -> dict[str, float]:
    """Return the amounts that caps count, by their unit."""
    return {"dollars": usage.cost or 0.0, "tokens": usage.tokens, "calls": usage.calls}


def _format_amounts(amounts: dict[str, float]) -> str:
    return ", ".join(format_amount(unit, amount) for unit, amount in amounts.items())
