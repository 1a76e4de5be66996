"""A tuning as one HTML file, with a plot of accuracy against cost. It loads nothing and runs nothing."""

from __future__ import annotations

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter, PercentFormatter

from coterie._evaluation.report_page import picture, write_page
from coterie._tuning.results import HEADINGS, Tuning, table_rows

# Each status has its marker, its size, its colour, and whether it is filled. The colours suit a light or a
# dark page. The larger markers are hollow, so that a tie hides none.
_STYLES = {
    "chosen": ("*", 520, "#2da44e", False),
    "yours": ("s", 200, "#bf8700", False),
    "not shown to be as good": ("o", 75, "#7d8590", False),
    "shown to be as good": ("o", 30, "#2f81f7", True),
}
# Points that are nearer than this, as a share of the plot's width and of its height, share one label.
_LABEL_ROOM = 0.06
# A free model is drawn here, since the scale has no zero.
_LOWEST_COST = 0.001


def write_report(path: Path, tuning: Tuning) -> None:
    plot = picture(lambda: draw_frontier(tuning), "Each team's score against its cost.")
    write_page(path, __package__, tuning=tuning, plot=plot, headings=HEADINGS, rows=table_rows(tuning))


def draw_frontier(tuning: Tuning) -> Figure:
    """Draw each point with the number that it has in the table."""
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    for status, (marker, size, colour, is_filled) in _STYLES.items():
        points = [point for point in tuning.frontier if point.status == status]
        if points:
            costs = [max(point.cost_ratio, _LOWEST_COST) for point in points]
            scores = [point.score for point in points]
            fill = colour if is_filled else "none"
            axes.scatter(
                costs,
                scores,
                size,
                marker=marker,
                edgecolors=colour,
                linewidths=1.5,
                facecolors=fill,
                label=status,
            )
    axes.set_xscale("log")
    axes.margins(0.08, 0.15)
    _number_points(axes, tuning)
    axes.set_xlabel("Cost, where your team's is 1")
    axes.set_ylabel("Score")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda cost, _: f"{cost:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=len(_STYLES), frameon=False, fontsize=10)
    return figure


def _number_points(axes: Axes, tuning: Tuning) -> None:
    """Write each point's number under it. Points that nearly coincide get one label, such as "3, 5"."""
    axes.autoscale_view()
    to_shares = axes.transScale + axes.transLimits
    numbers_by_place: dict[tuple[float, float], list[str]] = {}
    for number, point in enumerate(tuning.frontier, start=1):
        place = (max(point.cost_ratio, _LOWEST_COST), point.score)
        for other in numbers_by_place:
            across, up = abs(to_shares.transform(place) - to_shares.transform(other))
            if across < _LABEL_ROOM / 2 and up < _LABEL_ROOM:
                place = other
                break
        numbers_by_place.setdefault(place, []).append(str(number))
    for place, numbers in numbers_by_place.items():
        label = ", ".join(numbers)
        axes.annotate(label, place, xytext=(0, -20), textcoords="offset points", ha="center", fontsize=8)
