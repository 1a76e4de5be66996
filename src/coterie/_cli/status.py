"""Saying where a run stands, and the command that takes it further."""

from __future__ import annotations

import os
from typing import Any

from coterie._cli.shared import suggested
from coterie._runtime import describe_question
from coterie._store.open import StoreName
from coterie._trace.terminal import one_line
from coterie._types.answers import expected_answer
from coterie._types.run import Run, record_of

_SHOWN = 20


def way_on(run: Run[Any], store: StoreName, temporal: str | None = None) -> list[str]:
    def command(*words: str) -> str:
        cluster = ["--temporal", temporal] if temporal and words[0] in ("resume", "rerun") else []
        return suggested(*words, *cluster, store=store)

    if run.status == "done":
        return []
    lines = ["Interrupted. What was recorded is kept."] if run.status == "cancelled" else []
    lines += [f"{'Out of budget: ' * (run.status == 'out_of_budget')}{run.needs}"] if run.needs else []
    for question in run.questions[:_SHOWN]:
        answer = command("answer", run.id, question.id, "ANSWER")
        lines.append(f"\n{describe_question(question)}\nAnswer with {expected_answer(question)}:\n  {answer}")
    if len(run.questions) > _SHOWN:
        lines.append(f"\nFor {len(run.questions) - _SHOWN} more questions, see: {command('show', run.id)}")
    if (store or os.environ.get("COTERIE_STORE")) == ":memory:":
        return [*lines, "Its store was in memory, so it cannot be continued."]
    enough = record_of(run).suggested_budget
    if enough:
        lines.append(f"To go on with a larger total: {command('resume', run.id, '--budget', enough)}")
    elif run.status == "failed":
        if record_of(run).can_retry:
            lines.append(f"To try again: {command('resume', run.id)}")
        lines.append(f"After changing the team: {command('rerun', run.id)} (--from PATH also redoes a step)")
    elif run.needs or not run.questions:
        lines.append(f"To go on: {command('resume', run.id)}")
    return lines


def work_so_far(run: Run[Any]) -> str:
    lines = [f"  {path}: {one_line(output, 100)}" for path, output in list(run.outputs.items())[-_SHOWN:]]
    earlier = [f"  ({len(run.outputs) - _SHOWN} earlier results)"] if len(run.outputs) > _SHOWN else []
    return "\n".join(["\nFinished so far:", *earlier, *lines]) if lines else "\nNo member has finished yet."


def reuse_report(run: Run[Any], *, brief: bool) -> str:
    steps = [path for path in run.reused if path not in record_of(run).reused_calls]
    report = f"Reused {count(len(record_of(run).reused_calls), 'model call')} and bought {run.usage.calls:,}."
    if brief or not steps:
        return report
    more = [f"and {len(steps) - _SHOWN} more"] if len(steps) > _SHOWN else []
    return "\n  ".join([f"{report} Reused, and so not run or asked again:", *steps[:_SHOWN], *more])


def count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 's'}"
