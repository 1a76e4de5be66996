"""The figures as small multiples, in colours that read on both light and dark pages."""

import matplotlib as mpl
from matplotlib.figure import Figure

from .lineup import COTERIE, HISTORY
from .report import AT_ONCE, DISK, MEASURES, RESULT_CPU, caveat, figures, number

INK = "#768390"
OURS = "#2f81f7"
THEIRS = "#8c959f"
STYLE = {"font.size": 9, "text.color": INK, "ytick.labelcolor": INK, "svg.hashsalt": "speed"}


def bars(results, measure):
    """Return each bar's label, figure, note and colour, least first. A peer has its better mode."""
    found = []
    for contender in dict.fromkeys(job.contender for job in results):
        values = figures(results, measure, contender)
        if values and (contender.is_peer or not contender.variant):
            job = min(values, key=values.get)
            note = ", history only" if measure is DISK and contender.keeps == HISTORY else caveat(job)
            found.append((contender.label, values[job], note, OURS if contender is COTERIE else THEIRS))
    return sorted(found, key=lambda bar: bar[1])


def draw(results, path):
    with mpl.rc_context(STYLE):
        figure = Figure(figsize=(9, 6.2), layout="constrained")
        measures = [measure for measure in MEASURES if measure not in (AT_ONCE, RESULT_CPU)]
        for axes, measure in zip(figure.subplots(3, 2).flat, measures, strict=True):
            labels, values, notes, colours = zip(*bars(results, measure), strict=True)
            texts = [number(value) + note for value, note in zip(values, notes, strict=True)]
            axes.bar_label(axes.barh(labels, values, height=0.65, color=colours), texts, padding=4)
            axes.set_title(measure.title, loc="left", fontsize=10, fontweight="bold")
            axes.set(xticks=[], xlim=(0, max(values) * 1.2), frame_on=False)
            axes.tick_params(length=0)
            axes.invert_yaxis()
        figure.supxlabel(
            "Less is better. Each peer is shown streamed or not, whichever suits it.", fontsize=9
        )
        figure.savefig(path, transparent=True, metadata={"Date": None})
