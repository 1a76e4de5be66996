"""How well `tune` does on real models' recorded answers: python -m benchmarks.tuning FOLDER [PLOT.svg].

FOLDER holds `model_answers`. With a plot's name, it also runs a whole search against a mock of them.
"""

import asyncio
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from coterie import batch, load, tune
from coterie._evaluation.report_page import plot_svg
from coterie._tuning.report import draw_frontier
from coterie._tuning.results import table_rows
from tests.support.model_answers import SETS, read_set, search_splits, serve_answers, team_file
from tests.support.model_server import Server

SPLITS = 200
TUNED_ROWS = 660


async def tune_once(data, plot):
    questions, prices = read_set(data, "gsm8k")
    rows = [{"q": row["question"], "a": row["expected"]} for row in questions]
    with Server() as server:
        serve_answers(server, questions)
        Path("team.yaml").write_text(
            team_file(server.url, questions, prices, SETS["gsm8k"][0]), encoding="utf-8"
        )
        options = {"task": "q", "expect": "a", "score": "number", "models": list(questions[0]["answers"])}
        tuning = await tune(load("team.yaml"), rows[:TUNED_ROWS], budget="$5", **options)
        unseen = await batch(tuning.team, rows[TUNED_ROWS:], task="q")
    print(*table_rows(tuning), *tuning.notes, tuning.verdict, sep="\n")
    own_cost = TUNED_ROWS * tuning.cost_per_row / tuning.cost_ratio
    print(f"The search cost ${tuning.usage.cost:.2f}, or {tuning.usage.cost / own_cost:.1f} runs of the team")
    print(
        f"The bill on unseen rows is {unseen.usage.cost / len(unseen.rows) / tuning.cost_per_row:.0%} of "
        "the prediction"
    )
    plot.write_bytes(plot_svg(lambda: draw_frontier(tuning)))


async def main(data, plot=None):
    for name in SETS:
        figures = await search_splits(data, name, SPLITS)
        print(name, *(f"{field} {value:.3f}" for field, value in figures._asdict().items()))
    if plot:
        await tune_once(data, plot)


if __name__ == "__main__":
    paths = [Path(argument).resolve() for argument in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        asyncio.run(main(*paths))
