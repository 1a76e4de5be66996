"""How `batch` and `compare` work through their rows, and show it."""

import re
from pathlib import Path

import pytest

ON_ROWS = {
    "batch": "batch turns.py:team in.csv --task text --out o.csv",
    "compare": "compare turns.py:team --data in.csv --task text --expect text --score exact --no-baselines",
}


@pytest.fixture(params=ON_ROWS)
def on_rows(request):
    """A command that runs three rows, each of which says when it begins and ends."""
    Path("in.csv").write_text("text\na\nb\nc\n", encoding="utf-8")
    Path("turns.py").write_text(
        "async def team(ctx, task):\n"
        " print('begins')\n await ctx.step(len, task)\n print('ends')\n return task",
        encoding="utf-8",
    )
    return ON_ROWS[request.param].split()


def test_with_a_concurrency_of_one_each_row_ends_before_the_next_begins(coterie, on_rows):
    texts = coterie(*on_rows, "--concurrency", "1").stderr
    assert re.findall("^(begins|ends)$", texts, re.MULTILINE) == ["begins", "ends"] * 3


def test_a_terminal_shows_a_bar_over_the_rows_unless_it_is_to_be_quiet(terminal, on_rows):
    assert ["3 of 3 runs" in terminal(*on_rows, *more).read() for more in ([], ["--quiet"])] == [True, False]
