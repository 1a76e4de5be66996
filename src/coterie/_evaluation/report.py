"""A comparison as one HTML file, which loads nothing and runs nothing."""

from __future__ import annotations

import io
import warnings
from base64 import b64encode
from collections.abc import Callable, Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from coterie._agent.agent import system_template_of
from coterie._evaluation import tables
from coterie._evaluation.baselines import ONE_AGENT
from coterie._evaluation.cases import Case
from coterie._evaluation.experiment import Experiment
from coterie._evaluation.members import agents_of
from coterie._evaluation.results import Arm, Comparison
from coterie._evaluation.warnings import warning_lines
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.terminal import escape_for_terminal
from coterie._tables.writing import atomic_replace

MAX_DISPUTED_CASES = 200
MAX_MISSED_CASES = 20

# A longer text is shown by its start and its end. These are in characters.
MAX_TEXT = 3000
_TEXT_HEAD = 1000
_TEXT_TAIL = 1990

_MAX_LEGEND_CHARACTERS = 30
_MARKERS = ("o", "s", "D", "^", "v", "P")
_PLOT_STYLE: Any = {
    "svg.fonttype": "none",  # Text is left to the browser, which has fonts for every script.
    "svg.hashsalt": "coterie",  # The same figures always give the same file.
    "text.parse_math": False,  # A dollar sign in an arm's name does not begin a formula.
    "font.size": 11,
}
_NO_METADATA = {"Date": None, "Creator": None, "Type": None, "Format": None}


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
    html = _load_template().render(
        comparison=comparison,
        scorer=experiment.scorer.name,
        plot=b64encode(plot_svg(lambda: _draw_score_against_spend(comparison))).decode(),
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
    with atomic_replace(path) as scratch:
        scratch.write_text(html, encoding="utf-8")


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


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["excerpt"] = _excerpt
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(source)


def _excerpt(value: Any) -> str:
    """Return a value as text, with its control characters escaped and the middle of a long one left out."""
    text = escape_for_terminal(as_text(value))
    if len(text) <= MAX_TEXT:
        return text
    return f"{text[:_TEXT_HEAD]}\n[...]\n{text[-_TEXT_TAIL:]}"


def plot_svg(draw: Callable[[], Figure]) -> bytes:
    svg = io.BytesIO()
    with matplotlib.rc_context(_PLOT_STYLE), warnings.catch_warnings(action="ignore"):
        draw().savefig(svg, format="svg", metadata=_NO_METADATA)
    return svg.getvalue()


def _draw_score_against_spend(comparison: Comparison) -> Figure:
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()

    points: list[Any] = []
    for index, arm in enumerate(comparison.arms):
        below = max(arm.score - arm.low, 0)
        above = max(arm.high - arm.score, 0)
        marker = _MARKERS[index % len(_MARKERS)]
        point = axes.errorbar(
            arm.per_run, arm.score, [[below], [above]], fmt=marker, capsize=4, markersize=8, clip_on=False
        )
        points.append(point)

    largest_spend = max(arm.per_run for arm in comparison.arms)
    axes.set_xlim(0, 1.1 * largest_spend if largest_spend else 1)
    axes.set_ylim(0, 1)
    axes.set_xlabel(f"{comparison.unit.capitalize()} a run")
    axes.set_ylabel("Score, with its 95% interval")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)

    names = [escape_for_terminal(arm.name)[:_MAX_LEGEND_CHARACTERS] for arm in comparison.arms]
    figure.legend(points, names, loc="outside right upper", frameon=False, labelspacing=1)
    return figure
