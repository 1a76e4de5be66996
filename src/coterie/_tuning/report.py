"""A tuning as one HTML file, with a plot of accuracy against cost. It loads nothing and runs nothing."""

from __future__ import annotations

from base64 import b64encode
from importlib.resources import files
from pathlib import Path

import jinja2
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from coterie._evaluation.report import plot_svg
from coterie._tables.writing import atomic_replace
from coterie._tuning.results import HEADINGS, Tuning, table_rows

# Each status has its marker, its size, its edge and its fill.
_STYLES = {
    "not shown to be as good": ("o", 45, "#6e7781", "none"),
    "shown to be as good": ("o", 45, "#0969da", "#0969da"),
    "yours": ("s", 80, "#1c2128", "#1c2128"),
    "chosen": ("*", 260, "#1a7f37", "#1a7f37"),
}
# A free model is drawn here, since the scale has no zero.
_LOWEST_COST = 0.001


def write_report(path: Path, tuning: Tuning) -> None:
    source = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    plot = b64encode(plot_svg(lambda: draw_frontier(tuning))).decode()
    with atomic_replace(path) as scratch:
        html = template.render(tuning=tuning, plot=plot, headings=HEADINGS, rows=table_rows(tuning))
        scratch.write_text(html, encoding="utf-8")


def draw_frontier(tuning: Tuning) -> Figure:
    """Draw each point with the number that it has in the table."""
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for status, (marker, size, edge, fill) in _STYLES.items():
        points = [point for point in tuning.frontier if point.status == status]
        if points:
            costs = [max(point.cost_ratio, _LOWEST_COST) for point in points]
            scores = [point.score for point in points]
            axes.scatter(costs, scores, size, marker=marker, edgecolors=edge, facecolors=fill, label=status)
    for number, point in enumerate(tuning.frontier, start=1):
        place = (max(point.cost_ratio, _LOWEST_COST), point.score)
        axes.annotate(
            str(number), place, xytext=(0, -16), textcoords="offset points", ha="center", fontsize=8
        )
    axes.set_xscale("log")
    axes.margins(0.08, 0.12)
    axes.set_xlabel("Cost, where your team's is 1")
    axes.set_ylabel("Score")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda cost, _: f"{cost:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(_STYLES), frameon=False, fontsize=10)
    return figure
