"""What a caller gets when a run stops: a `Run`, or the error that team code raised."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from coterie._foundation.errors import CoterieError, ModelError, TeamError, first_error
from coterie._team.frame import path_of_error
from coterie._types.events import Failure
from coterie._types.record import RunRecord
from coterie._types.run import Run


def make_run(record: RunRecord) -> Run[Any]:
    """Return the public face of a record."""
    return Run(record, _render_for_notebook)


def _render_for_notebook(record: RunRecord) -> str:
    from coterie._trace.page import notebook_html  # It brings in jinja2, which few programs need.

    return notebook_html(record.events, record.status)


def as_coterie_error(error: BaseException) -> CoterieError:
    """Return what team code raised as a `CoterieError` that says where it happened."""
    first = first_error(error)
    if isinstance(first, CoterieError):
        first.path = first.path or path_of_error(first)
        return first
    if type(first) is TimeoutError and not first.args:
        problem = "a time-out ran out"
    else:
        problem = str(Failure.of(first))
    wrapped = TeamError(f"Team code failed: {problem}", path=path_of_error(first))
    wrapped.__cause__ = error
    return wrapped


def blamed_paths(error: BaseException, expired_timeouts: list[str]) -> list[str]:
    """Return the paths of the outcomes that led to an error. Continuing the run tries these again."""
    paths: list[str] = []
    for cause in _causes(error, seen=set()):
        if isinstance(cause, CoterieError):
            paths += cause.blame
        elif isinstance(cause, TimeoutError):
            paths += expired_timeouts[-1:]
    # An error that team code was handling has been dealt with. Only a model's is safe to try again even so.
    if not paths and isinstance(error.__context__, ModelError):
        paths += error.__context__.blame
    return list(dict.fromkeys(paths))


def _causes(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    """Yield an error, its explicit causes, and the errors within any group among them."""
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        if isinstance(error, BaseExceptionGroup):
            for inner in error.exceptions:
                yield from _causes(inner, seen)
        error = error.__cause__
