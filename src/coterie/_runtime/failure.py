"""From what team code raised to the error that a user sees, and the outcomes to try again."""

from __future__ import annotations

from collections.abc import Iterator

from coterie._foundation.errors import CoterieError, ModelError, TeamError, first_error
from coterie._types.events import Failure


def as_coterie_error(error: BaseException) -> CoterieError:
    first = first_error(error)
    if isinstance(first, CoterieError):
        first.path = first.path or getattr(first, "_coterie_path", None)
        return first
    what = "a time-out ran out" if type(first) is TimeoutError and not first.args else Failure.of(first)
    wrapped = TeamError(f"Team code failed: {what}", path=getattr(first, "_coterie_path", None))
    wrapped.__cause__ = error
    return wrapped


def blame(error: BaseException, timed_out: list[str]) -> list[str]:
    """The paths of the outcomes that led to `error`. Errors that team code got over are not among them."""
    paths: list[str] = []
    for each in _causes(error, set()):
        if isinstance(each, CoterieError):
            paths += each.blame
        elif isinstance(each, TimeoutError):
            paths += timed_out[-1:]
    # An error that was being handled has been dealt with. Only a model's is safe to try again even so.
    if not paths and isinstance(error.__context__, ModelError):
        paths += error.__context__.blame
    return list(dict.fromkeys(paths))


def _causes(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        for inner in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            yield from _causes(inner, seen)
        error = error.__cause__
