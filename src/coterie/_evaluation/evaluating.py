"""`evaluate`: scoring one team on fresh answers, and holding it to a floor or to an earlier result."""

from __future__ import annotations

import os
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from coterie._batch.conversations import check_new_conversation
from coterie._batch.identity import BatchSource
from coterie._batch.names import slug, table_slug
from coterie._batch.options import RunOptions
from coterie._batch.state import MAX_CONCURRENCY, open_batch
from coterie._evaluation.api import MAX_REPEATS
from coterie._evaluation.cases import Case, assign_keys, read_cases, read_table
from coterie._evaluation.experiment import Experiment
from coterie._evaluation.gate import ChangedCase, Evaluation, decide
from coterie._evaluation.saved_scores import SavedResult, SavedScore, read_scores, write_scores
from coterie._evaluation.scorers import scorer_for
from coterie._evaluation.warnings import warning_lines
from coterie._foundation.counts import check_count
from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._runtime import MakeDeps, named_teams
from coterie._store import Store, open_store
from coterie._store.batches import Batches
from coterie._store.open import StoreName
from coterie._tables.options import RowChoice, read_options
from coterie._tables.table import Data, Table
from coterie._tables.writing import check_output_path
from coterie._team.member import Member
from coterie._types.budget import Budget
from coterie._types.model import ModelChoice

# An interrupted evaluation is continued for this many hours, so that tonight's never has last night's
# answers.
HOURS_TO_CONTINUE = 12
_MAX_NAME_LENGTH = 70


async def evaluate(
    team: Member[Any],
    data: Data,
    *,
    task: str,
    score: str | Callable[..., Any],
    expect: str | None = None,
    fail_under: float | None = None,
    against: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    rubric: str | None = None,
    judge_model: ModelChoice | None = None,
    keep_task: bool = False,
    repeats: int = 1,
    limit: int | None = None,
    seed: int | None = None,
    id: str | None = None,
    budget: Budget | str | None = None,
    concurrency: int = 8,
    model: ModelChoice | None = None,
    values: Mapping[str, Any] | None = None,
    store: StoreName = None,
    temporal: str | None = None,
    owner: str | None = None,
    account: str | None = None,
    tags: Mapping[str, str] | None = None,
    deps: Any = None,
    make_deps: MakeDeps | None = None,
    encoding: str | None = None,
    columns: str | Sequence[str] | None = None,
    blanks: RowChoice | None = None,
    hidden: RowChoice | None = None,
    uncalculated: RowChoice | None = None,
) -> Evaluation:
    """Score one team on some cases, and say whether it is good enough. It needs the `eval` extra.

    Each call buys fresh answers, unless it continues one that the same team left unfinished in the last 12
    hours. As in `compare`, sensitive tools need approval, and memory is left as it was.

    Args:
        team: The team.
        data: The path of a data file, or a list of mappings, as for `compare`.
        task: The column that holds each case's task, or a template.
        score: "exact", "number", "contains", "judge", or a function of `(output, expected)`. The function is
            also given `run` and `row`, if it has parameters of those names after the first two.
        expect: The column of right answers.
        fail_under: The lowest mean score that passes, from 0 to 1.
        against: The `out` of an earlier evaluation. The team fails if it is worse than that by a paired test.
        out: A .jsonl file in which to save each case's output and score, once all have one.
        rubric: What the judge marks by.
        judge_model: The judge's model. By default it is the team's.
        keep_task: Whether the judge may be shown a task that the team has kept from its own models.
        repeats: How many times each case is run. Its scores are averaged.
        limit: Use only this many cases: the first ones, or with `seed` a random sample.
        seed: Picks that sample.
        id: The evaluation's name. With one, the same call always continues it, and buys nothing twice.
        budget: A cap on what this evaluation spends.
        concurrency: The most runs at once.
        model: The model of every agent that names none.
        values: Values for the placeholders in the agents' instructions and prompts.
        store: Where the runs are recorded.
        temporal: The address of a cluster whose workers do the runs.
        owner: The person whose data the runs hold.
        account: The account that pays for the runs.
        tags: Labels by which the runs can be found.
        deps: What tools get as `call.deps`.
        make_deps: Without `deps`, a function that builds it for each run.
        encoding: The file's encoding. This and the next four are as for `compare`.
        columns: The names of the columns, for a file that has no header.
        blanks: Whether to "run" or "skip" the rows whose task has a blank cell.
        hidden: Whether to "run" or "skip" the rows that a sheet hides.
        uncalculated: Whether to "run" or "skip" the rows whose formula has no result.

    Returns:
        An `Evaluation`, whose `passed` and `verdict` say how it went.

    Raises:
        ConfigError: For a mistake in the options or the data, if `against` is from other cases, or if the
            scorer fails.
        StoreError: If the store fails, or the evaluation is being run elsewhere.

    Example:
        ```python
        import asyncio

        from coterie import Agent, evaluate

        cases = [{"question": "What is 6 * 7?", "answer": 42}]
        options = {"task": "question", "expect": "answer", "score": "number", "fail_under": 1}
        print(asyncio.run(evaluate(Agent("solver"), cases, **options)).verdict)
        ```
    """
    require_extra("eval", "Evaluating a team", "scipy")
    from coterie._evaluation.summary import summarize  # It imports scipy, which is slow to load.

    teams = named_teams([team], model, values)
    [name] = teams
    scorer = scorer_for(score)
    scorer.check_options(expect, rubric, judge_model)
    check_count("concurrency", concurrency, MAX_CONCURRENCY)
    check_count("repeats", repeats, MAX_REPEATS)
    if fail_under is not None and not (isinstance(fail_under, int | float) and 0 <= fail_under <= 1):
        raise ConfigError(f"fail_under is a score from 0 to 1, such as 0.9 for 90%, not {fail_under!r:.40}.")

    options = read_options(encoding, columns, blanks=blanks, hidden=hidden, uncalculated=uncalculated)
    table = read_table(data, task, expect, options)
    cases = read_cases(table, task, expect, scorer, limit, seed, options)
    assign_keys(cases, repeats, values)
    saved_path = Path(against).expanduser() if against else None
    saved = read_scores(saved_path, cases, scorer.name) if saved_path else None
    out_path = _checked_out_path(out, table, saved_path) if out else None

    run_options = RunOptions(owner, account, tags, deps, make_deps)
    series = f"eval-{slug(name)}-{table_slug(table)}"[:_MAX_NAME_LENGTH] + run_options.checked().id_suffix
    source = BatchSource("evaluate", series, table, {case.position: case.keys[0] for case in cases})

    @asynccontextmanager
    async def open_experiment() -> AsyncIterator[Experiment]:
        """An unfinished evaluation is closed if the team has changed, since its answers are another's."""
        while True:
            batch_id = id or await _next_id(store, series)
            async with open_batch(batch_id, store, budget, temporal, source, run_options) as batch:
                experiment = Experiment(batch, teams, cases, scorer, concurrency, model, values)
                if id or not await experiment.arms[name].has_changed(cases):
                    yield experiment
                    return
                await _close(batch.engine.store, series, batch.name)

    async with open_experiment() as experiment:
        batch = experiment.batch
        for case in cases:
            check_new_conversation(batch, team, case.task, case.keys[0], f"{table.source}: row {case.number}")
        await experiment.add_baseline_and_judge(None, False, judge_model, rubric, keep_task)
        await experiment.run()
        scores = summarize(experiment)
        for line in warning_lines(scores):
            batch.warn(line)
        changes = None if saved is None else _changes(cases, name, saved.scores)
        # The last notes, on unfinished rows and on reused ones, are worded for a comparison.
        closing_notes = bool(scores.dropped) + bool(scores.reused_from)
        notes = scores.notes[: len(scores.notes) - closing_notes] + _own_notes(scores.reused, saved)
        evaluation = decide(scores, notes, fail_under, changes)
        await batch.notes.set_verdict(evaluation.verdict)
        if not (evaluation.unfinished or evaluation.lost):
            if out_path:
                write_scores(out_path, cases, name, scorer.name)
            if id is None or id == await _open_id(batch.engine.store, series):
                await _close(batch.engine.store, series, batch.name)
    return evaluation


def _checked_out_path(out: str | os.PathLike[str], table: Table, saved_path: Path | None) -> Path:
    path = Path(out).expanduser()
    if path.suffix.lower() not in (".jsonl", ".ndjson"):
        raise ConfigError(f"The name of the saved result, {path}, should end in .jsonl.")
    if saved_path and path.exists() and path.samefile(saved_path):
        raise ConfigError(
            f"out and against are both {path}, so a worse result would become the standard. Name another."
        )
    check_output_path(path, [table.path])
    return path


async def _next_id(store_name: StoreName, series: str) -> str:
    """Return the id of a series' unfinished evaluation if that is recent, and otherwise a new one."""
    async with open_store(store_name) as store:
        while True:
            id = await _open_id(store, series)
            runs = await store.list_runs(prefix=f"{id}.")
            if not runs or time.time() - max(run.updated for run in runs) < HOURS_TO_CONTINUE * 3600:
                return id
            await _close(store, series, id)


async def _open_id(store: Store, series: str) -> str:
    return f"{series}+{await store.submit(Batches(store.database).count_closed, series) + 1}"


async def _close(store: Store, series: str, id: str) -> None:
    await store.submit(Batches(store.database).close, series, id)


def _changes(cases: Sequence[Case], arm: str, saved: Sequence[SavedScore | None]) -> list[ChangedCase]:
    changes = []
    for case, before in zip(cases, saved, strict=True):
        if before and case.is_finished_by(arm):
            row = min(case.runs_of(arm), key=lambda run: run.score or 0).row
            changes.append(
                ChangedCase(
                    case.number,
                    case.task,
                    before.score,
                    case.score(arm),
                    before.output,
                    row.output,
                    str(row.id),
                )
            )
    return changes


def _own_notes(reused: int, saved: SavedResult | None) -> list[str]:
    notes = []
    if reused:
        notes.append(
            f"This continues an earlier evaluation, from which {reused:,} cases have their answers. "
            "For fresh ones, give it a new id."
        )
    if saved and saved.absent:
        notes.append(f"{saved.absent:,} cases of the saved result are not among these, and were not checked.")
    if saved and None in saved.scores:
        notes.append(
            f"{saved.scores.count(None):,} cases are not in the saved result, so they count only in the "
            "score."
        )
    return notes
