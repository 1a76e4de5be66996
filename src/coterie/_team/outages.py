"""Telling why a member failed, by the errors that its failure began with."""

from __future__ import annotations

from collections.abc import Iterator

from coterie._foundation.errors import ContentFiltered, ModelError, ModelRefused, OutputError, StepError


def is_outage(error: BaseException) -> bool:
    """Return whether a member failed because a model could not be reached or turned the request away."""
    return any(type(cause) is ModelError for cause in _first_causes(error))


def is_unfit_answer(error: BaseException) -> bool:
    """Return whether a member was heard, and failed only because what it said cannot be used."""
    return all(_is_about_an_answer(cause) for cause in _first_causes(error))


def _is_about_an_answer(error: BaseException) -> bool:
    # A function rejects an answer by raising ValueError or AssertionError, as a check does.
    if isinstance(error, StepError):
        return error.invalid
    return isinstance(error, OutputError | ModelRefused | ContentFiltered | ValueError | AssertionError)


def _first_causes(error: BaseException) -> Iterator[BaseException]:
    """Yield the failures of the members within a pattern's error, or else the error itself."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from _first_causes(inner)
    elif isinstance(error, OutputError) and error.__cause__:
        yield from _first_causes(error.__cause__)
    else:
        yield error
