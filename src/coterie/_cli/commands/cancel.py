"""`coterie cancel`: stop a run from outside its process."""

from __future__ import annotations

import asyncio

from coterie._cli.options import RunArgument, StoreOption
from coterie._cli.output import print_message
from coterie._runtime import Engine


def cancel(run: RunArgument, store: StoreOption = None) -> None:
    """Stop a run, in whichever process it is. What it recorded is kept, and it can be resumed."""
    status = asyncio.run(_cancel(run, store))
    if status == "cancelled":
        print_message("The run is cancelled.")
    else:
        print_message(f"The run ended first: it is {status}.")


async def _cancel(run_name: str, store: str | None) -> str:
    async with Engine(store, create_store=False) as engine:
        return await engine.cancel(run_name)
