"""coterie cancel"""

from __future__ import annotations

from coterie._cli.shared import RunName, StoreOption, say, with_runner


def cancel(run: RunName, store: StoreOption = None) -> None:
    """Stop a run, in whichever process it is. What it recorded is kept, and it can be resumed."""
    status = with_runner(store, lambda runner: runner.cancel(run))
    say("The run is cancelled." if status == "cancelled" else f"The run ended first: it is {status}.")
