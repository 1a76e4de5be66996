"""`tune`: finding the cheapest team that is shown to be as good as the user's."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from statistics import fmean
from typing import Any, Literal

from coterie._batch.api import progress_callback
from coterie._batch.identity import BatchSource
from coterie._batch.names import slug, table_slug
from coterie._batch.options import RunOptions
from coterie._batch.rows import RowRunner
from coterie._batch.state import MAX_CONCURRENCY, BatchState, open_batch
from coterie._evaluation.api import checked_report_path
from coterie._evaluation.cases import assign_keys, read_cases, read_table
from coterie._evaluation.judge import Judge, judge_agent
from coterie._evaluation.scorers import scorer_for
from coterie._foundation.counts import check_count
from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._runtime import MakeDeps, named_teams
from coterie._store.open import StoreName
from coterie._tables.options import RowChoice, read_options
from coterie._tables.table import Data
from coterie._team.member import Member
from coterie._tuning.models import checked_models
from coterie._tuning.notes import notes_on, unfinished
from coterie._tuning.race import Goal
from coterie._tuning.results import Tuning, frontier_of, kept_verdict, with_choice
from coterie._tuning.rows import split_cases
from coterie._tuning.search import NO_CHANGE, Search
from coterie._tuning.trials import Trials, Unscored
from coterie._tuning.tuned_file import TunedFile
from coterie._tuning.tuned_team import build_team, find_answerer, with_default_model
from coterie._types.budget import Budget
from coterie._types.model import ModelChoice

MAX_MARGIN = 25

# The command line sets this to the `file.py:name` of a team in Python, by which a team file can refer to it.
team_reference: ContextVar[str | None] = ContextVar("coterie_team_reference", default=None)


async def tune(
    team: Member[Any],
    data: Data,
    *,
    task: str,
    score: str | Callable[..., Any],
    models: str | Sequence[ModelChoice],
    budget: Budget | str,
    expect: str | None = None,
    goal: Literal["cost", "accuracy"] = "cost",
    margin: float = 2,
    holdout: int | None = None,
    seed: int = 0,
    out: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    rubric: str | None = None,
    judge_model: ModelChoice | None = None,
    id: str | None = None,
    concurrency: int = 8,
    model: ModelChoice | None = None,
    values: Mapping[str, Any] | None = None,
    store: StoreName = None,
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
) -> Tuning:
    """Find the cheapest team that is shown to be as good as yours, or with `goal="accuracy"` a better one.

    It tries the other models for each agent, and cascades or votes for the agent that answers. Each call is
    bought once, and making the same call again continues the search. As in `compare`, sensitive tools need
    approval, and memory is left as it was.

    Args:
        team: Your team, which every other is held against.
        data: The path of a data file, or a list of mappings, as for `compare`.
        task: The column that holds each row's task, or a template.
        score: How an answer is scored, as for `evaluate`.
        models: The models to try: a list, or text with commas. A name may be one of a team file's `models`.
        budget: A cap on all that the search ever spends, such as `"$5"`.
        expect: The column of right answers.
        goal: "cost" or "accuracy".
        margin: How many points of accuracy you can spare.
        holdout: How many rows to set aside for the report. By default it is a quarter.
        seed: Picks those rows.
        out: A .yaml file to write, which is the team's own file with the changes.
        report: An HTML file to write, with a plot of accuracy against cost. It needs the `eval` extra.
        rubric: What the judge marks by.
        judge_model: The judge's model. By default it is that of an agent which names none.
        id: The search's name. A new name buys fresh answers, with a new budget.
        concurrency: The most runs at once.
        model: The model of every agent that names none.
        values: Values for the placeholders in the agents' instructions and prompts.
        store: Where the runs are recorded.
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
        A `Tuning`, with the `team` to use and a `verdict` in words.

    Raises:
        ConfigError: For a mistake in the options or the data, too few rows for the margin, or a model with no
            price.
        StoreError: If the store fails, or the search is being run elsewhere.

    Example:
        ```python
        import asyncio

        from coterie import Agent, tune
        from coterie.testing import ScriptedModel


        def echo(name: str, price: float) -> ScriptedModel:
            model = ScriptedModel(lambda request: request.messages[0].text)
            model.name = name
            model.price = {"input": price, "output": price}
            return model


        team = Agent("clerk", model=echo("large", 10))
        rows = [{"n": str(n)} for n in range(40)]
        options = {"task": "n", "expect": "n", "score": "exact", "margin": 10, "budget": "$1"}
        print(asyncio.run(tune(team, rows, models=[echo("small", 1)], **options)).verdict)
        ```
    """
    [name] = named_teams([team], model, values)
    scorer = scorer_for(score)
    scorer.check_options(expect, rubric, judge_model)
    check_count("concurrency", concurrency, MAX_CONCURRENCY)
    sought = _checked_goal(goal, margin)
    if not budget:
        raise ConfigError(
            'A search needs a budget, such as "$5". It seldom costs over three runs of your team on the data.'
        )
    choices = (
        [each.strip() for each in models.split(",") if each.strip()]
        if isinstance(models, str)
        else list(models)
    )

    options = read_options(encoding, columns, blanks=blanks, hidden=hidden, uncalculated=uncalculated)
    table = read_table(data, task, expect, options)
    cases = read_cases(table, task, expect, scorer, None, None, options)
    assign_keys(cases, 1, values)
    steering, set_aside = split_cases(cases, holdout, seed, sought)
    if report:
        require_extra("eval", "A report", "matplotlib")
    report_path = checked_report_path(report, table) if report else None
    file = TunedFile(out, team, team_reference.get(), [*choices, model]) if out else None
    answerer = find_answerer(team, scorer)
    if answerer and file and not file.can_combine(answerer.name):
        answerer = None

    source = BatchSource(
        "tune",
        f"tune-{slug(name)[:30]}-{table_slug(table)}",
        table,
        {case.position: case.keys[0] for case in cases},
    )
    async with open_batch(
        id, store, budget, None, source, RunOptions(owner, account, tags, deps, make_deps)
    ) as batch:
        checked = checked_models(batch.engine.providers(team), team, choices, model, values)
        trials = Trials(batch, team, checked, scorer, model, values)
        if scorer.is_judge:
            trials.judge = Judge(
                RowRunner(batch, judge_agent(team, judge_model), model, None, arm_id="judge"), rubric
            )
        search = Search(trials, sought, answerer, concurrency)
        trials.on_run = lambda: _report_progress(batch, trials, search)
        trials.on_run()
        try:
            chosen = await search.choose(steering, list(checked.by_name))
            own_outcomes = await search.measure(NO_CHANGE, set_aside if chosen else [], share=0.04)
            outcomes = await search.measure(chosen.plan, set_aside, share=0.06) if chosen else []
        except Unscored:
            return unfinished(batch, team, trials)

        tuning = Tuning(
            batch.name,
            team,
            kept_verdict(sought, len(steering)),
            batch.spent,
            cost_per_row=fmean(outcome.cost for outcome in search.reference),
            frontier=frontier_of(search, chosen, sought),
            notes=notes_on(trials, search, sought, chosen, has_answerer=answerer is not None),
        )
        by = answerer.by if answerer else None
        if chosen:
            tuning = replace(
                with_choice(tuning, chosen, sought, outcomes, own_outcomes),
                team=build_team(team, chosen.plan, checked.by_name, by),
            )
        await batch.notes.set_verdict(tuning.verdict)

    if model:
        tuning = replace(tuning, team=with_default_model(tuning.team, model))
    if file:
        file.write(chosen.plan if chosen else NO_CHANGE, by, model)
    if report_path:
        from coterie._tuning.report import write_report  # It imports matplotlib, which is slow to load.

        write_report(report_path, tuning)
    return tuning


def _checked_goal(kind: Literal["cost", "accuracy"], margin: float) -> Goal:
    if kind not in ("cost", "accuracy"):
        raise ConfigError(f'goal is "cost" or "accuracy", not {kind!r:.40}.')
    if not (isinstance(margin, int | float) and 0 < margin <= MAX_MARGIN):
        raise ConfigError(
            f"margin is in points of accuracy, above 0 and up to {MAX_MARGIN}, not {margin!r:.40}."
        )
    return Goal(kind, margin / 100)


def _report_progress(batch: BatchState, trials: Trials, search: Search) -> None:
    """How many runs a search takes is not known beforehand, so the total is a guess from its pace."""
    total = round(trials.count / search.share_done) if search.share_done else 0
    progress_callback.get()(batch, trials.count, max(total, trials.count + 1))
