"""Dividing the cases into those that steer a search, and those that are set aside for its report."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from itertools import count

from coterie._batch.state import row_keys
from coterie._evaluation.cases import Case
from coterie._foundation.errors import ConfigError
from coterie._tuning.paired import rows_needed, smallest_margin
from coterie._tuning.race import Goal

_SHARE_SET_ASIDE = 0.25
# With fewer rows, hardly any gain in accuracy could be told from luck.
_MIN_ROWS_FOR_ACCURACY = 40


def split_cases(
    cases: Sequence[Case], holdout: int | None, seed: int, goal: Goal
) -> tuple[list[Case], list[Case]]:
    """Return the shuffled cases that steer, and those set aside. Raise `ConfigError` if too few would steer.

    A case's draw depends only on its task, so the order of the file has no bearing, and repeats stay
    together.
    """
    if holdout is not None and (type(holdout) is not int or not 0 <= holdout < len(cases)):
        raise ConfigError(f"holdout is a number of rows, from 0 to {len(cases) - 1:,}, not {holdout!r:.40}.")
    keys = row_keys((case.task for case in cases), None)
    draws = {
        case.position: random.Random(f"{seed} {key.partition('.')[0]}").random()
        for case, key in zip(cases, keys, strict=True)
    }
    shuffled = sorted(cases, key=lambda case: draws[case.position])
    steering = len(cases) - (int(len(cases) * _SHARE_SET_ASIDE) if holdout is None else holdout)

    needed = rows_needed(goal.margin) if goal.kind == "cost" else _MIN_ROWS_FOR_ACCURACY
    if steering < needed:
        in_all = _rows_that_leave(needed) if holdout is None else needed + holdout
        advice = f"Give {in_all:,} rows or more"
        if len(cases) >= needed:
            advice += f", or set aside at most {len(cases) - needed:,} with --holdout"
        if goal.kind == "cost":
            advice += f", or widen --margin to {math.ceil(1000 * smallest_margin(steering)) / 10:g} or more"
        claim = f"within {100 * goal.margin:g} points" if goal.kind == "cost" else "more accurate"
        raise ConfigError(
            f"Showing that a team is {claim} takes at least {needed:,} rows, and {steering:,} are left once "
            f"{len(cases) - steering:,} are set aside. {advice}."
        )
    return shuffled[:steering], shuffled[steering:]


def _rows_that_leave(steering: int) -> int:
    """Return the fewest rows of which this many steer, once the usual share is set aside."""
    return next(rows for rows in count(steering) if rows - int(rows * _SHARE_SET_ASIDE) >= steering)
