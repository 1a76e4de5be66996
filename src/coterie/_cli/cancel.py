"""coterie cancel"""

from __future__ import annotations

from coterie._cli.shared import RunName, StoreOption, in_store, say
from coterie._runtime.control import cancel_run


def cancel(run: RunName, store: StoreOption = None) -> None:
    """Stop a run, in whichever process it is. What it recorded is kept, and it can be resumed."""
    status = in_store(store, lambda opened: cancel_run(opened, run))
    say("The run is cancelled." if status == "cancelled" else f"The run ended first: it is {status}.")
