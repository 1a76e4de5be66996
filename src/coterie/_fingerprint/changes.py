"""Recording what a step depends on, and comparing that with the present."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from textwrap import dedent
from types import CodeType
from typing import NamedTuple

from coterie._foundation.jsonvalue import digest
from coterie._types.builtin_steps import as_builtin
from coterie._types.effects import Step
from coterie._types.events import StepEnded


class StepChange(NamedTuple):
    """Why a step's recorded result may be out of date."""

    is_code: bool
    """Whether code has changed, and not only values or files."""
    text: str
    """What has changed, as a clause such as "the file prices.csv has changed"."""


@contextmanager
def watch_step(step: Step, outcome: StepEnded) -> Iterator[None]:
    """Fill in what a step's outcome depends on. The block calls the step's function, if anything does."""
    outcome.source = _code_version(step)
    yield


class ChangeFinder:
    """Compares recorded steps with the code, values and files as they are now.

    `recorded` holds every step of the runs that outcomes are taken from.
    """

    def __init__(self, recorded: Iterable[StepEnded]) -> None:
        pass

    def find(self, step: Step, outcome: StepEnded) -> StepChange | None:
        """Return what has changed since a step had this outcome, or None if the outcome still holds."""
        if outcome.source == _code_version(step):
            return None
        return StepChange(True, "its code has changed")


def _code_version(step: Step) -> str:
    """Return what a step's result depends on beside its arguments: its code, and its closure's values."""
    body = step.function.body
    builtin = as_builtin(body)
    code = getattr(body, "__code__", None)
    if builtin:
        version = builtin.version
    elif isinstance(code, CodeType):
        version = _source_hash(code)
    else:
        version = ""
    return version + step.closure.hash


@lru_cache(maxsize=1024)
def _source_hash(code: CodeType) -> str:
    try:
        text = dedent(inspect.getsource(code))
    except (OSError, SyntaxError):  # It has no file, as at an interactive prompt.
        constants = [constant for constant in code.co_consts if isinstance(constant, str | int | float)]
        text = repr((code.co_code, code.co_names, constants))
    return digest(text.encode(errors="replace"))[:12]
