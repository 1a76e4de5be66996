"""How a pattern goes on when one of its members fails.

An outcome, here, is a member's output or the exception that it raised.
"""

from __future__ import annotations

from collections.abc import Awaitable, Iterable, Mapping
from typing import Any, Literal, TypeVar

from coterie._foundation.errors import ConfigError, OutputError
from coterie._foundation.names import fold_name
from coterie._team.context import Context, run_defaults
from coterie._team.outages import is_outage, is_unfit_answer
from coterie._types.events import Failure
from coterie._types.prompts import recorded_text

T = TypeVar("T")

OnError = Literal["collect", "fail"]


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
        # Another member may yet make the failure good, so it is the pattern that warns of it.
        kind = "error" if run_defaults(ctx).goes_on_without_members else "failed"
        ctx.note(f"{name} failed: {Failure.of(error)}", kind=kind)
        return error


def is_lost(ctx: Context, outcome: Any) -> bool:
    """Return whether an answer was never heard, as in an outage. One that was heard and is unfit abstains."""
    if not isinstance(outcome, Exception) or run_defaults(ctx).goes_on_without_members:
        return False
    return not is_unfit_answer(outcome)


def warn_of_failures(ctx: Context, outcomes: Iterable[tuple[str, Any]]) -> None:
    """Warn that a pattern goes on without the failures among these outcomes, once for each name."""
    if run_defaults(ctx).goes_on_without_members:
        return  # Such a run has warned of each failure as it happened.
    failures = {name: outcome for name, outcome in outcomes if isinstance(outcome, Exception)}
    for name, failure in failures.items():
        ctx.note(f"It went on without {name}: {Failure.of(failure)}", kind="member_failed")


def require_enough(
    ctx: Context,
    outcomes: Mapping[str, Any],
    causes: Iterable[Any],
    *,
    of: str,
    quorum: int | None,
    on_error: OnError | None,
) -> None:
    """Raise `OutputError` unless enough members or jobs, as `of` calls them, succeeded.

    If enough did, warn of the rest. If not, a resume tries the failures among `causes` again.
    """
    accepts_failures = on_error == "collect" or run_defaults(ctx).goes_on_without_members
    needed = min(quorum or (1 if accepts_failures else len(outcomes)), len(outcomes))
    failed = [name for name, outcome in outcomes.items() if isinstance(outcome, Exception)]
    successes = len(outcomes) - len(failed)
    if successes >= needed:
        warn_of_failures(ctx, outcomes.items())
        return
    if quorum or accepts_failures:
        reason = f"{successes} of its {of} succeeded, and it needs {needed}."
    else:
        reason = (
            f"{len(failed)} of its {len(outcomes)} {of} failed. "
            "To go on with the others, set a quorum, or on_error to 'collect'."
        )
    raise pattern_error(ctx, reason, causes)


class Shortfall:
    """The failures of a supervisor's members that nobody has made good.

    A failure is made good when the same member later succeeds, or another does the same task.
    """

    def __init__(self) -> None:
        self._failures: dict[tuple[str, str], Exception] = {}  # By the member's name and the folded task.

    def add(self, name: str, task: str, outcome: Any) -> None:
        """Take account of a member's outcome of a task."""
        task = fold_name(task, separators="")
        if isinstance(outcome, Exception):
            self._failures[name, task] = outcome
            return
        for failed_name, failed_task in list(self._failures):
            if failed_name == name or failed_task == task:
                del self._failures[failed_name, failed_task]

    def settle(self, ctx: Context, *, accepts_outages: bool) -> None:
        """Raise `OutputError` if an outage kept a member from its work. Warn of any other failure."""
        failures = [(name, failure) for (name, _), failure in self._failures.items()]
        outages = [(name, failure) for name, failure in failures if is_outage(failure)]
        if outages and not accepts_outages and not run_defaults(ctx).goes_on_without_members:
            names = ", ".join(dict(outages))
            reason = f"The lead answered without {names}. To accept that, set on_error to 'collect'."
            raise pattern_error(ctx, reason, [failure for _, failure in outages])
        warn_of_failures(ctx, failures)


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
