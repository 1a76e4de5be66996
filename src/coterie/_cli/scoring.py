"""What `compare`, `eval` and `tune` share: their options for scoring, and how they print."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from coterie._cli.output import print_message, reserve_stdout
from coterie._cli.teams import load_python_object
from coterie._foundation.terminal import escape_for_terminal
from coterie._teamfile.code import is_reference
from coterie._trace.continuing import format_command
from coterie._trace.formatting import make_console, make_table, one_line

if TYPE_CHECKING:
    from coterie._evaluation.results import ArmQuestion

DataOption = Annotated[
    Path, typer.Option(metavar="FILE", help="CSV, TSV, JSON, JSON Lines or xlsx; also .gz.")
]
ScoreOption = Annotated[
    str, typer.Option(metavar="SCORER", help="exact, number, contains, judge or file.py:function.")
]
ExpectOption = Annotated[str | None, typer.Option(metavar="COLUMN", help="The right answers.")]
RubricOption = Annotated[str | None, typer.Option(metavar="TEXT", help="What the judge marks by.")]
JudgeModelOption = Annotated[
    str | None, typer.Option(metavar="MODEL", help="The judge's; by default the team's.")
]
LimitOption = Annotated[int | None, typer.Option(metavar="N", help="Use only the first rows.")]
SampleOption = Annotated[int | None, typer.Option(metavar="N", help="Make those a random sample.")]
ReportOption = Annotated[Path | None, typer.Option(metavar="FILE", help="Write an HTML page with a plot.")]

_NOTE_WIDTH = 500
# The most questions that are printed. `--json` has them all.
_MAX_LISTED_QUESTIONS = 20


def load_scorer(argument: str) -> Any:
    return load_python_object(argument) if is_reference(argument) else argument


def print_notes(notes: Sequence[str], questions: Sequence[ArmQuestion], store: str | None) -> None:
    """Print some notes, and the first questions that wait, each with the command that answers it."""
    for note in notes:
        print_message(one_line(note, _NOTE_WIDTH))
    for question in questions[:_MAX_LISTED_QUESTIONS]:
        print_message(f"Row {question.row} asks: {one_line(question.text, _NOTE_WIDTH)}")
        print_message(f"  {format_command('answer', question.run, question.id, 'ANSWER', store=store)}")
    unlisted = len(questions) - _MAX_LISTED_QUESTIONS
    if unlisted > 0:
        print_message(f"For {unlisted:,} more, see `questions` in the output of --json.")


def describe_files(*paths: Path | None) -> str:
    """Return a sentence to append that names the files that were written, or "" if there are none."""
    names = [str(path) for path in paths if path]
    if not names:
        return ""
    return f" Wrote {' and '.join(names)}."


def print_table(columns: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if not rows:
        return
    table = make_table(*columns)
    for row in rows:
        table.add_row(*map(escape_for_terminal, row))
    make_console(reserve_stdout()).print("", table)


def print_verdict(verdict: str) -> None:
    print_line(f"\n{verdict}")


def print_line(text: str) -> None:
    make_console(reserve_stdout()).out(escape_for_terminal(text))
