"""How a pattern goes on when one of its members fails.

An outcome, here, is a member's output or the exception that it raised.
"""

from __future__ import annotations

from collections.abc import Awaitable, Iterable
from typing import Any, TypeVar

from coterie._foundation.errors import ConfigError, OutputError
from coterie._team.context import Context
from coterie._types.events import Failure
from coterie._types.prompts import recorded_text

T = TypeVar("T")


class BadTask(ConfigError):
    """A task that a pattern cannot take. A model may have written it, so it counts as a member's failure."""

    stored_as = "BadTask"


async def catch_failure(ctx: Context, name: str, work: Awaitable[T]) -> T | Exception:
    """Return the output of a member's work. If it fails, note that in the trace and return the exception.

    A `ConfigError` is a mistake in the team and not a member's failure, so it is raised all the same.
    """
    try:
        return await work
    except Exception as error:
        if isinstance(error, ConfigError) and not isinstance(error, BadTask):
            raise
        ctx.note(f"{name} failed: {Failure.of(error)}", kind="error")
        return error


def pattern_error(ctx: Context, reason: str, outcomes: Iterable[Any] = ()) -> OutputError:
    """Return the error for a pattern that cannot go on.

    The failures among `outcomes` become its cause, so that they are tried again when the run is resumed.
    """
    failures = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
    if failures:
        reason = f"{reason} The first error: {Failure.of(failures[0])}"
    error = OutputError(reason, path=ctx.path)
    error.__cause__ = ExceptionGroup("members failed", failures) if failures else None
    return error


def as_result(outcome: Any) -> Any:
    """Return an output as it is, and a failure as `{"error": message}`."""
    if isinstance(outcome, Exception):
        return {"error": recorded_text(str(Failure.of(outcome)))}
    return outcome
