"""`compare`: scoring teams beside one agent, and beside a vote that spends as much."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from coterie._batch.conversations import check_new_conversation
from coterie._batch.identity import BatchSource
from coterie._batch.names import table_slug
from coterie._batch.options import RunOptions
from coterie._batch.results_file import ResultsFile
from coterie._batch.state import MAX_CONCURRENCY, open_batch
from coterie._evaluation.baselines import ONE_AGENT
from coterie._evaluation.cases import assign_keys, read_cases, read_table
from coterie._evaluation.experiment import Experiment
from coterie._evaluation.results import Comparison
from coterie._evaluation.results_file import write_results
from coterie._evaluation.scorers import scorer_for
from coterie._evaluation.warnings import warning_lines
from coterie._foundation.counts import check_count
from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._runtime import MakeDeps, named_teams
from coterie._store.open import StoreName
from coterie._tables.options import RowChoice, read_options
from coterie._tables.table import Data, Table
from coterie._tables.writing import check_output_path
from coterie._team.member import Member
from coterie._types.budget import Budget
from coterie._types.model import ModelChoice

MAX_REPEATS = 100

Teams = Member[Any] | Sequence[Member[Any]] | Mapping[str, Member[Any]]


async def compare(
    teams: Teams,
    data: Data,
    *,
    task: str,
    score: str | Callable[..., Any],
    expect: str | None = None,
    baseline: str | Member[Any] | None = None,
    baselines: bool = True,
    keep_task: bool = False,
    rubric: str | None = None,
    judge_model: ModelChoice | None = None,
    repeats: int = 1,
    limit: int | None = None,
    seed: int | None = None,
    report: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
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
) -> Comparison:
    """Score one or more teams beside one agent, and beside a vote of that agent which spends as much.

    Each team and each of those baselines is an arm, and every arm runs on the same rows. Making the same call
    again continues the comparison, and buys nothing twice. It needs the `eval` extra.

    Args:
        teams: A team, a list of teams, or a mapping of names to teams.
        data: The path of a CSV, TSV, JSON, JSON Lines or xlsx file, gzipped or not, or a list of mappings.
        task: The column that holds each row's task, or a template such as `"Solve: {question}"`.
        score: "exact", "number", "contains", "judge", or a function of `(output, expected)` that returns a
            score from 0 to 1. It is also given `run` and `row`, if it has further parameters of those names.
        expect: The column of right answers. Only a function, or a judge with a rubric, can do without it.
        baseline: The one agent to compare with, or the name of an agent in one of the teams. By default it is
            made from the first team, with that team's model, instructions and tools.
        baselines: Whether to add the one agent and the vote. If not, only the teams are compared.
        keep_task: Whether the baselines and the judge may be shown a task that the team has kept from
            its own models. What a pipeline with `keep_task=False` removes first, they are never shown.
        rubric: What the judge marks by. By default it checks an answer against the expected one.
        judge_model: The judge's model. By default it is the first team's.
        repeats: How many times each arm runs on each row. A row's scores are averaged.
        limit: Use only this many rows: the first ones, or with `seed` a random sample.
        seed: Picks the sample of `limit` rows. No model sees it.
        report: An HTML file to write, with a plot and the rows on which the arms disagree.
        out: A .csv, .xlsx or .jsonl file to write, with each arm's answer and score on each row.
        id: The comparison's name. A new name buys fresh answers, with a new budget. By default, the same
            file continues its comparison, as does a list that has a row in common with an earlier one.
        budget: A cap on all that the comparison ever spends, such as `"$5"`. Later calls keep it, unless
            they give another of the same kind.
        concurrency: The most runs at once.
        model: The model of every agent that names none.
        values: Values for the placeholders in the agents' instructions and prompts.
        store: Where the runs are recorded: a file, a PostgreSQL URL or ":memory:". By default it is
            COTERIE_STORE, or `.coterie/runs.db`.
        temporal: The address of a cluster whose workers do the runs, in place of this process.
        owner: The person whose data the runs hold. Each owner has comparisons of their own.
        account: The account that pays for the runs, beside the comparison's `budget`. Later calls keep it.
        tags: Labels by which the runs can be found.
        deps: What tools get as `call.deps`, in every arm and row. It is never stored.
        make_deps: Without `deps`, a function that builds it for each run from the run's `RunSummary`.
        encoding: The file's encoding, such as "cp1250". By default it is guessed.
        columns: The names of the columns, for a file that has no header: a list, or text with commas.
        blanks: Whether to "run" or "skip" the rows in which a cell of the task's template is blank.
        hidden: Whether to "run" or "skip" the rows that a sheet hides, as a filter does.
        uncalculated: Whether to "run" or "skip" the rows in which a wanted cell is a formula with no result.
            Without its option, a row of any of these three kinds is an error.

    Returns:
        A `Comparison`, with each arm's figures, a test of each pair of arms, and a verdict in words.

    Raises:
        ConfigError: For a mistake in the options or the data, or if the scorer fails, or if `out` or `report`
            cannot be written. Also if a team hides part of a task in a way that its baselines cannot copy.
        StoreError: If the store fails, or the comparison is being run elsewhere.

    Example:
        ```python
        import asyncio

        from coterie import Agent, Pipeline, compare

        team = Pipeline(Agent("solver", "Solve the problem."), Agent("checker", "Check the solution."))
        data = [{"question": "What is 6 * 7?", "answer": 42}, {"question": "What is 9 + 8?", "answer": 17}]

        comparison = asyncio.run(compare(team, data, task="question", expect="answer", score="number"))
        print(comparison.verdict)
        ```
    """
    libraries = ["scipy", "matplotlib"] if report else ["scipy"]
    require_extra("eval", "Comparing teams", *libraries)
    # The summary and the report import those libraries, which are optional and slow to load.
    from coterie._evaluation.summary import summarize

    teams_by_name = named_teams(teams, model, values)
    scorer = scorer_for(score)
    check_count("concurrency", concurrency, MAX_CONCURRENCY)
    if ONE_AGENT in teams_by_name:
        raise ConfigError(f"{ONE_AGENT!r} is the name of a baseline. Give the team another.")
    check_count("repeats", repeats, MAX_REPEATS)
    scorer.check_options(expect, rubric, judge_model)
    if baseline is not None and not baselines:
        raise ConfigError("A baseline is named, but baselines are switched off.")

    options = read_options(encoding, columns, blanks=blanks, hidden=hidden, uncalculated=uncalculated)
    table = read_table(data, task, expect, options)
    report_path = checked_report_path(report, table) if report else None
    results_file = None if out is None else ResultsFile(out, table)
    cases = read_cases(table, task, expect, scorer, limit, seed, options)
    assign_keys(cases, repeats, values)
    keys = {case.position: case.keys[0] for case in cases}
    source = BatchSource("compare", f"compare-{table_slug(table)}", table, keys)

    run_options = RunOptions(owner, account, tags, deps, make_deps)
    async with open_batch(id, store, budget, temporal, source, run_options) as batch:
        for case in cases:
            for team in teams_by_name.values():
                check_new_conversation(
                    batch, team, case.task, case.keys[0], f"{table.source}: row {case.number}"
                )
        experiment = Experiment(batch, teams_by_name, cases, scorer, concurrency, model, values)
        await experiment.add_baseline_and_judge(baseline, baselines, judge_model, rubric, keep_task)
        await experiment.run()
        comparison = summarize(experiment)
        await batch.notes.set_verdict(comparison.verdict)

    for line in warning_lines(comparison):
        batch.warn(line)

    if results_file:
        earlier_out = write_results(results_file, comparison.id, cases, list(experiment.arms))
        comparison = replace(comparison, earlier_out=earlier_out)
    if report_path:
        from coterie._evaluation.report import write_report

        write_report(report_path, comparison, experiment)
    return comparison


def checked_report_path(report: str | os.PathLike[str], table: Table) -> Path:
    """Return the path of the report, or raise `ConfigError` if it could not be written there."""
    path = Path(report).expanduser()
    if path.suffix.lower() not in (".html", ".htm"):
        raise ConfigError(f"The name of the report, {path}, should end in .html.")
    check_output_path(path, [table.path])
    return path
