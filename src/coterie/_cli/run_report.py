"""The texts that say where a run stands, and which command takes it further."""

from __future__ import annotations

import os
from typing import Any

from coterie._cli.output import format_count
from coterie._runtime import describe_question
from coterie._trace.continuing import Commands, format_command, own_steps
from coterie._trace.formatting import one_line
from coterie._types.answers import expected_answer
from coterie._types.copies import copies_in
from coterie._types.run import Run, record_of

# The most questions, results or reused steps that a report lists.
_MAX_LISTED = 20
_RESULT_WIDTH = 100


def next_steps(run: Run[Any], store: str | None, temporal: str | None) -> list[str]:
    """Return the lines that say why a run is not done, and how to go on, or else how to take its files."""
    if run.status == "done":
        return _workspace_lines(run, store)
    lines = _reason_lines(run) + _question_lines(run, store)
    if (store or os.environ.get("COTERIE_STORE")) == ":memory:":
        lines.append("Its store was in memory, so it cannot be continued.")
    elif run.needs or not run.questions:  # Otherwise answering is all that it takes.
        lines += map(str, own_steps(record_of(run), Commands(run.id, store, temporal)))
    return lines


def _workspace_lines(run: Run[Any], store: str | None) -> list[str]:
    changed = [copy for copy in copies_in(record_of(run).carried).values() if copy["base"] != copy["tree"]]
    if not changed:
        return []
    to = [] if any(copy["folder"] for copy in changed) else ["--to", "DIR"]
    return [
        f"It changed files in its workspace. To see how: {format_command('diff', run.id, store=store)}",
        f"To write them to your folder: {format_command('apply', run.id, *to, store=store)}",
    ]


def _reason_lines(run: Run[Any]) -> list[str]:
    lines = []
    if run.status == "cancelled":
        lines.append("Interrupted. What was recorded is kept.")
    if run.needs and run.status == "out_of_budget":
        lines.append(f"Out of budget: {run.needs}")
    elif run.needs:
        lines.append(run.needs)
    return lines


def _question_lines(run: Run[Any], store: str | None) -> list[str]:
    lines = []
    for question in run.questions[:_MAX_LISTED]:
        answer = format_command("answer", run.id, question.id, "ANSWER", store=store)
        lines.append(f"\n{describe_question(question)}\nAnswer with {expected_answer(question)}:\n  {answer}")
    unlisted = len(run.questions) - _MAX_LISTED
    if unlisted > 0:
        show = format_command("show", run.id, store=store)
        lines.append(f"\nFor {unlisted} more questions, see: {show}")
    return lines


def describe_finished_work(run: Run[Any]) -> str:
    """Return a list of the latest results of a run's members."""
    results = list(run.outputs.items())
    if not results:
        return "\nNo member has finished yet."
    lines = ["\nFinished so far:"]
    if len(results) > _MAX_LISTED:
        lines.append(f"  ({len(results) - _MAX_LISTED} earlier results)")
    for path, output in results[-_MAX_LISTED:]:
        lines.append(f"  {path}: {one_line(output, _RESULT_WIDTH)}")
    return "\n".join(lines)


def describe_reuse(run: Run[Any], *, brief: bool) -> str:
    """Return how many calls a rerun reused and bought. Unless `brief`, list the reused steps and answers."""
    reused_calls = record_of(run).reused_calls
    totals = f"Reused {format_count(len(reused_calls), 'model call')} and bought {run.usage.calls:,}."
    steps = [path for path in run.reused if path not in reused_calls]
    if brief or not steps:
        return totals
    lines = [f"{totals} Reused, and so not run or asked again:", *steps[:_MAX_LISTED]]
    if len(steps) > _MAX_LISTED:
        lines.append(f"and {len(steps) - _MAX_LISTED} more")
    return "\n  ".join(lines)
