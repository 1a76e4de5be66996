"""Building a run's `deps` with `make_deps`, where the run goes live without its caller's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from coterie._foundation.callbacks import call_sync_or_async, can_take, name_of_callback
from coterie._foundation.errors import ConfigError
from coterie._runtime.summary import summarise
from coterie._store import RunSummary
from coterie._types.events import Failure
from coterie._types.record import RunRecord

MakeDeps = Callable[[RunSummary], Any]

# A server tries a paused run again this many seconds after its `make_deps` has failed.
MAKE_DEPS_RETRY = 30.0
DEPS_CANNOT_TRAVEL = (
    "deps cannot be sent to a cluster's workers, since it is never stored. Have them build it: start each "
    "with `coterie worker --make-deps app.py:function`, or put `make_deps: app.py:function` in the team file."
)


class MakeDepsFailed(ConfigError):
    """`make_deps` raised. Unlike most mistakes in a setting, this may pass, as when a database is down."""

    stored_as = "ConfigError"


def check_make_deps(make_deps: Any) -> None:
    """Raise `ConfigError` unless this is None, or can be called with a run's summary."""
    if make_deps is not None and not can_take(make_deps, 1):
        raise ConfigError(
            f"make_deps is a function that takes a run's summary, which {name_of_callback(make_deps)} is not."
        )


async def build_deps(make_deps: MakeDeps, record: RunRecord) -> Any:
    """Return what `make_deps` builds for a run.

    Raises:
        MakeDepsFailed: If it raises.
    """
    summary = summarise(record)
    try:
        return await call_sync_or_async(make_deps, summary)
    except (Exception, SystemExit) as error:
        raise MakeDepsFailed(
            f"make_deps ({name_of_callback(make_deps)}) failed for run {record.id}: {Failure.of(error)}"
        ) from error
