"""Choosing which recorded outcome stands in for an effect, so that it is not paid for again."""

from __future__ import annotations

import heapq
import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from textwrap import dedent
from types import CodeType

from coterie._foundation.jsonvalue import digest
from coterie._foundation.usage import Usage
from coterie._runtime.past import Past, is_under
from coterie._runtime.work import Work
from coterie._types.builtin_steps import as_builtin
from coterie._types.effects import Step, Timer
from coterie._types.events import Outcome


class Spares:
    """Of the wanted effects that have a spare, the earliest recorded goes first, so races end as before."""

    def __init__(self, past: Past, fork: str | None) -> None:
        self._past = past
        self._fork = fork
        self._following = False
        self._followers: set[str] = set()
        self._ready: list[tuple[int, Outcome]] = []

    def __bool__(self) -> bool:
        return bool(self._ready)

    def consider(self, work: Work) -> None:
        key, effect = (work.effect.path, work.hash), work.effect
        if self._following:
            self._followers.add(effect.path)
        if not (ranked := self._past.spare.get(key)) or (self._following and key in self._past.borrowed):
            return
        if isinstance(effect, Step) and key in self._past.borrowed:
            # An approval of team code has no result of its own to be reused with.
            same = effect.call and ranked[1].type == "step_ended" and ranked[1].source == source_of(effect)
            if not same:
                return
        heapq.heappush(self._ready, ranked)

    def take(self, wanted: Mapping[str, Work], now: float) -> Outcome | None:
        """The next spare as an outcome of this run, or None if it is of no use after all."""
        _, outcome = heapq.heappop(self._ready)
        work = wanted.get(outcome.path)
        if (
            work is None
            or work.task
            or (isinstance(work.effect, Timer) and self._races_new_work(work, wanted))
        ):
            return None
        outcome = replace(outcome, at=now, reused=True)
        if outcome.type == "reply" and (outcome.path, outcome.hash) not in self._past.borrowed:
            outcome.usage = Usage()  # this run has counted it once already
        return outcome

    def delivered(self, path: str) -> None:
        """What team code asks for because of the fork's outcome follows the fork, and so on from there."""
        self._following = path in self._followers or is_under(path, self._fork)

    def _races_new_work(self, timer: Work, wanted: Mapping[str, Work]) -> bool:
        """A time-out that beat the old work must give new work its full time."""
        owner = timer.effect.path.rpartition("/")[0]
        return any(
            is_under(path, owner) and (path, work.hash) not in self._past.begun
            for path, work in wanted.items()
            if not isinstance(work.effect, Timer)
        )


def source_of(step: Step) -> str:
    if builtin := as_builtin(step.function.body):
        return builtin.version + step.bound.hash
    code = getattr(step.function.body, "__code__", None)
    return (_source(code) if isinstance(code, CodeType) else "") + step.bound.hash


@lru_cache(maxsize=1024)
def _source(code: CodeType) -> str:
    try:
        text = dedent(inspect.getsource(code))
    except (OSError, SyntaxError):  # as at an interactive prompt
        constants = [each for each in code.co_consts if isinstance(each, str | int | float)]
        text = repr((code.co_code, code.co_names, constants))
    return digest(text.encode(errors="replace"))[:12]
