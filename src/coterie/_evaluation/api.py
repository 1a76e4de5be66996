"""`compare`."""

from __future__ import annotations

import os
import random
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from coterie._batch.api import named_teams
from coterie._batch.state import MAX_AT_ONCE, check_count, open_batch, row_keys, slug
from coterie._evaluation.baselines import agents_of, all_agents, alone, chosen
from coterie._evaluation.lines import heads_of, line_of
from coterie._evaluation.results import Case, Comparison
from coterie._evaluation.scorers import Scorer, scorer_for
from coterie._evaluation.trial import ONE, Trial
from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._foundation.jsonvalue import as_text
from coterie._providers.registry import model_to_json
from coterie._store.open import StoreName
from coterie._tables.table import Data, Table, columns_of
from coterie._tables.writing import atomic_replace, check_output_path, writer_for
from coterie._team.member import Member
from coterie._types.budget import Budget
from coterie._types.model import ModelChoice

Teams = Member[Any] | Sequence[Member[Any]] | Mapping[str, Member[Any]]


async def compare(
    teams: Teams,
    data: Data,
    *,
    task: str,
    score: str | Callable[[Any, Any], Any],
    expect: str | None = None,
    baseline: str | Member[Any] | None = None,
    baselines: bool = True,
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
) -> Comparison:
    """Score a team, or several by name, beside one agent and a vote that spends as much. Needs `eval`.

    `score` is "exact", "number", "contains", "judge" or a function of (output, expected), and `expect` is the
    column of right answers. `rubric` and `judge_model` serve "judge". `baseline` is the one agent, or the
    name of one in a team. `limit` takes the first rows, or with `seed` a random sample. `report` is an HTML
    file to write, and `out` a .csv, .xlsx or .jsonl file of each arm's answer and score on each row. The rest
    is as in `batch`: the same call again continues, and buys nothing twice.

    Raises `ConfigError` before any call or for a scorer that fails, and `StoreError`.
    """
    require_extra("eval", "Comparing teams", "scipy", *["matplotlib"] * bool(report))
    from coterie._evaluation.conclusion import conclude

    named, scorer = named_teams(teams, model, values), scorer_for(score)
    check_count("concurrency", concurrency, MAX_AT_ONCE)
    if ONE in named:
        raise ConfigError(f"{ONE!r} is the name of a baseline. Give the team another.")
    check_count("repeats", repeats, 100)
    if scorer.function and (rubric or judge_model):
        raise ConfigError("rubric and judge_model serve only the scorer 'judge'.")
    if seed is not None and limit is None:
        raise ConfigError("seed only picks the rows of a sample, so it needs a limit. No model sees it.")
    if baseline is not None and not baselines:
        raise ConfigError("A baseline is named, but baselines are switched off.")
    if expect is None and not (rubric or callable(score)):
        raise ConfigError(f"The scorer {scorer.name} needs the column of expected answers, as --expect.")
    table = Table(data, [*columns_of(task), *filter(None, [expect])])
    page = Path(report).expanduser() if report else None
    if page:
        if page.suffix.lower() not in (".html", ".htm"):
            raise ConfigError(f"The name of the report, {page}, should end in .html.")
        check_output_path(page, [table.path])
    target = None if out is None else Path(out).expanduser()
    if target:
        write = writer_for(target)
        check_output_path(target, [table.path])
    cases = _cases(table, task, expect, scorer, limit, seed)
    keys = row_keys((case.task for _ in range(repeats) for case in cases), values)
    for case in cases * repeats:
        case.keys.append(next(keys))
    name = f"compare-{slug(table.path.stem if table.path else 'rows')}" if id is None else id
    async with open_batch(name, store, budget, temporal) as book:
        trial = Trial(book, cases, scorer, concurrency, model, values)
        for title, team in named.items():
            trial.add(title, team)
        await _add_one_and_judge(
            trial, [*named.values()], scorer, baseline, baselines, judge_model, rubric, values
        )
        await trial.run([*named])
    scored = [case for case in cases if all(map(case.of, trial.arms))]
    found = conclude(name, trial, scored, len(cases), len(named), scorer, book.spent)
    if target:
        titles = [*trial.arms]
        with atomic_replace(target) as scratch:
            write(scratch, table, heads_of(titles, repeats), (line_of(case, titles) for case in cases))
    if page:
        from coterie._evaluation.report import render

        html = render(found, scored, scorer.name, trial.arms[ONE].team if baselines else None)
        with atomic_replace(page) as scratch:
            scratch.write_text(html, encoding="utf-8")
    return found


async def _add_one_and_judge(
    trial: Trial,
    members: list[Member[Any]],
    scorer: Scorer,
    baseline: str | Member[Any] | None,
    baselines: bool,
    judge_model: ModelChoice | None,
    rubric: str | None,
    values: Mapping[str, Any] | None,
) -> None:
    """Unless they are named, both take their model from the first team."""
    one = None if baseline is None else chosen(members, baseline)
    is_seen = agents_of(members[0]) or (scorer.function and (one or not baselines))
    seen = None if is_seen else await trial.model_in_use()
    default = alone(members[0], scorer, seen, values or ())
    if isinstance(baseline, str) and one:
        home = next(team for team in members if baseline in [each.name for each in all_agents(team)])
        trial.add(ONE, one, "one", (home, [["chosen", baseline]]))
    elif one:
        trial.add(ONE, one, "one", (baseline, []) if callable(baseline) else None)
    elif baselines:
        trial.add(
            ONE,
            default,
            "one",
            (members[0], [["alone", scorer.kind, model_to_json(seen), [*(values or ())]]]),
        )
    if not scorer.function:
        trial.appoint_judge(members[0], judge_model or agents_of(default)[0].model, rubric)


def _cases(
    table: Table, task: str, expect: str | None, scorer: Scorer, limit: int | None, seed: int | None
) -> list[Case]:
    rows = [*enumerate(table.rows)]
    if limit is not None:
        check_count("limit", limit, 10**9)
        # Ranked by its own task, a row stays in the sample when the limit is raised or the file reordered.
        if seed is not None:
            keys = [*row_keys((table.task(row, task) for row in table.rows), None)]
            rows.sort(key=lambda row: random.Random(f"{seed} {keys[row[0]]}").random())
        rows = sorted(rows[:limit], key=lambda row: row[0])
    cases = [
        Case(n, table.numbers[n], row, table.task(row, task), table.cell(row, expect) if expect else "")
        for n, row in rows
    ]
    for case in cases:
        if not as_text(case.task).strip():
            raise ConfigError(f"{table.source}: row {case.number} has no task.")
        scorer.check(case.expected, f"{table.source}: row {case.number}")
    return cases
