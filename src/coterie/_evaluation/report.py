"""A comparison as one HTML file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, PercentFormatter

from coterie._agent.agent import system_template_of
from coterie._evaluation import tables
from coterie._evaluation.baselines import ONE_AGENT
from coterie._evaluation.cases import Case
from coterie._evaluation.experiment import Experiment
from coterie._evaluation.members import agents_of
from coterie._evaluation.report_page import picture, write_page
from coterie._evaluation.results import Arm, Comparison
from coterie._evaluation.warnings import warning_lines
from coterie._foundation.jsonvalue import as_text
from coterie._trace.formatting import distinct_lines

MAX_DISPUTED_CASES = 200
MAX_MISSED_CASES = 20

_TASK_WIDTH = 110
_MAX_LEGEND_CHARACTERS = 30
_MARKERS = ("o", "s", "D", "^", "v", "P")
# The markers are hollow and of falling size, so that those of tied arms lie one within another.
_SMALLEST_MARKER = 8
_MARKER_STEP = 8
_MAX_SPEND_LABELS = 4


class _Section(NamedTuple):
    """A list of cases in the report, of which at most `limit` are shown."""

    title: str
    cases: Sequence[Case]
    limit: int


def write_report(path: Path, comparison: Comparison, experiment: Experiment) -> None:
    """Write the verdict, a plot, the tables, and the cases that are worth a look."""
    cases = experiment.finished_cases()
    disputed = [case for case in cases if _arms_disagree(case, comparison.arms)]
    missed = [case for case in cases if _all_arms_missed(case, comparison.arms)]
    write_page(
        path,
        __package__,
        comparison=comparison,
        scorer=experiment.scorer.name,
        plot=picture(lambda: _draw_score_against_spend(comparison), "Each arm's score against its spend."),
        tasks=_distinct_tasks(disputed[:MAX_DISPUTED_CASES] + missed[:MAX_MISSED_CASES]),
        tables=[
            (tables.ARM_HEADINGS, tables.arm_rows(comparison)),
            (tables.PAIR_HEADINGS, tables.pair_rows(comparison)),
        ],
        legend=tables.LEGEND,
        warnings=warning_lines(comparison),
        instructions=_one_agents_instructions(experiment),
        sections=[
            _Section("Rows where the arms disagree", disputed, MAX_DISPUTED_CASES),
            _Section("Rows that every arm got wrong", missed, MAX_MISSED_CASES),
        ],
    )


def _distinct_tasks(cases: Sequence[Case]) -> dict[int, str]:
    """Return a line for each case's task, by the case's position."""
    lines = distinct_lines([as_text(case.task) for case in cases], _TASK_WIDTH)
    return {case.position: line for case, line in zip(cases, lines, strict=True)}


def _arms_disagree(case: Case, arms: Sequence[Arm]) -> bool:
    scores = {round(case.score(arm.name), 9) for arm in arms}  # Rounding hides the error of floats.
    return len(scores) > 1


def _all_arms_missed(case: Case, arms: Sequence[Arm]) -> bool:
    return all(case.score(arm.name) == 0 for arm in arms)


def _one_agents_instructions(experiment: Experiment) -> str | None:
    if ONE_AGENT not in experiment.arms:
        return None
    agents = agents_of(experiment.arms[ONE_AGENT].team)
    if not agents:
        return None
    return system_template_of(agents[0])


def _draw_score_against_spend(comparison: Comparison) -> Figure:
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()

    largest_spend = max(arm.per_run for arm in comparison.arms)
    points: list[Any] = []
    for index, arm in enumerate(comparison.arms):
        below = max(arm.score - arm.low, 0)
        above = max(arm.high - arm.score, 0)
        marker = _MARKERS[index % len(_MARKERS)]
        ties = sum(_would_overlap(arm, later, largest_spend) for later in comparison.arms[index + 1 :])
        look: dict[str, Any] = {
            "markersize": _SMALLEST_MARKER + _MARKER_STEP * ties,
            "markerfacecolor": "none",
            "mew": 2,
        }
        errors = [[below], [above]]
        points.append(axes.errorbar(arm.per_run, arm.score, errors, fmt=marker, clip_on=False, **look))

    axes.set_xlim(0, 1.1 * largest_spend if largest_spend else 1)
    axes.set_ylim(0, 1)
    axes.set_xlabel(f"{comparison.unit.capitalize()} a run")
    axes.set_ylabel("Score, with its 95% interval")
    axes.xaxis.set_major_locator(MaxNLocator(_MAX_SPEND_LABELS))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda spend, _: f"{spend:,.10f}".rstrip("0").rstrip(".")))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)

    names = distinct_lines([arm.name for arm in comparison.arms], _MAX_LEGEND_CHARACTERS)
    figure.legend(points, names, loc="outside right upper", frameon=False, labelspacing=2)
    return figure


def _would_overlap(arm: Arm, other: Arm, largest_spend: float) -> bool:
    return abs(arm.score - other.score) < 0.03 and abs(arm.per_run - other.per_run) <= 0.02 * largest_spend
