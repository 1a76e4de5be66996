"""A comparison as one HTML file, which loads nothing and runs nothing."""

from __future__ import annotations

import io
import warnings
from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from coterie._evaluation import figures
from coterie._evaluation.baselines import agents_of
from coterie._evaluation.results import Case, Comparison
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.terminal import escape_for_terminal
from coterie._team.member import Member

MAX_SHOWN, MAX_MISSED, MAX_CHARACTERS = 200, 20, 3000


def render(found: Comparison, cases: Sequence[Case], scorer: str, baseline: Member[Any] | None) -> str:
    def shown(value: Any) -> str:
        text = escape_for_terminal(as_text(value))
        return text if len(text) <= MAX_CHARACTERS else f"{text[:1000]}\n[...]\n{text[-1990:]}"

    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters["shown"] = shown
    split = [case for case in cases if len({round(case.score(arm.name), 9) for arm in found.arms}) > 1]
    missed = [case for case in cases if not any(case.score(arm.name) for arm in found.arms)]
    return pages.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8")).render(
        found=found,
        scorer=scorer,
        plot=b64encode(plot(found)).decode(),
        tables=[(figures.ARMS, figures.arm_rows(found)), (figures.PAIRS, figures.pair_rows(found))],
        told=[agent._system_template() for agent in agents_of(baseline)][:1],
        key=figures.KEY,
        sections=[
            ("Rows where the arms disagree", split[:MAX_SHOWN], len(split)),
            ("Rows that every arm got wrong", missed[:MAX_MISSED], len(missed)),
        ],
    )


def plot(found: Comparison) -> bytes:
    """Score against spend, as SVG. Text is left to the browser, which has fonts for every script."""
    style = {"svg.fonttype": "none", "svg.hashsalt": "coterie", "text.parse_math": False, "font.size": 11}
    with matplotlib.rc_context(style), warnings.catch_warnings(action="ignore"):  # type: ignore[arg-type]
        figure = Figure(figsize=(7.5, 4), layout="constrained")
        axes, bars = figure.subplots(), list[Any]()
        for number, arm in enumerate(found.arms):
            reach = [[max(arm.score - arm.low, 0)], [max(arm.high - arm.score, 0)]]
            marker = "osD^vP"[number % 6]
            bars.append(
                axes.errorbar(
                    arm.per_run, arm.score, reach, fmt=marker, capsize=4, markersize=8, clip_on=False
                )
            )
        axes.set_xlim(0, 1.1 * max(arm.per_run for arm in found.arms) or 1)
        axes.set_ylim(0, 1)
        axes.set_xlabel(f"{found.unit.capitalize()} a run")
        axes.set_ylabel("Score, with its 95% interval")
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.3)
        names = [escape_for_terminal(arm.name)[:30] for arm in found.arms]
        figure.legend(bars, names, loc="outside right upper", frameon=False, labelspacing=1)
        figure.savefig(
            drawn := io.BytesIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Type", "Format"))
        )
    return drawn.getvalue()
