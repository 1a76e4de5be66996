"""Running the arms of a comparison, row by row, so that a budget leaves them all with the same rows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from coterie._batch.api import on_progress
from coterie._batch.rows import CHANGED, Row, RowRunner
from coterie._batch.state import BatchState, slug
from coterie._evaluation import baselines
from coterie._evaluation.judge import Marking, judge
from coterie._evaluation.recipes import Source
from coterie._evaluation.results import Case, worth
from coterie._evaluation.scorers import Scorer
from coterie._foundation.concurrency import for_each_limited
from coterie._foundation.errors import ConfigError
from coterie._providers.registry import model_to_json
from coterie._team.member import Member
from coterie._types.model import ModelChoice

ONE = "one agent"
_OWN = re.compile(r"one|judge|vote\d+")  # in the ids of runs
_WHY_CHANGED = {
    "alone": " (another scorer changes its instructions, as does an edit to the team)",
    "vote": " (another scorer changes how its answers are counted)",
}


class Trial:
    def __init__(
        self,
        book: BatchState,
        cases: Sequence[Case],
        scorer: Scorer,
        concurrency: int,
        model: ModelChoice | None,
        values: Mapping[str, Any] | None,
    ) -> None:
        self.arms: dict[str, RowRunner] = {}
        self.notes: list[str] = []
        self.marking: Marking | None = None
        self._book, self._cases, self._scorer, self._concurrency = book, cases, scorer, concurrency
        self._model, self._values = model, values
        self._done = self._planned = 0
        self._keys = set[str]()

    def add(self, name: str, team: Member[Any], key: str | None = None, source: Source | None = None) -> None:
        if name in self.arms:
            raise ConfigError(f"Two arms are both called {name!r}. Rename one.")
        if key is None:
            key = slug(name)
            while key in self._keys or _OWN.fullmatch(key):
                key += "_"
        self._keys.add(key)
        # A vote of another size has some of the same ballots.
        votes = [
            each for each in self._book.arms if key.startswith("vote") and re.fullmatch(r"vote\d+", each)
        ]
        kin = sorted(votes, key=lambda each: -int(each[4:])) if _OWN.fullmatch(key) else []
        verbs = [verb for verb, *_ in source[1]] if source else []
        why = next((_WHY_CHANGED[verb] for verb in verbs if verb in _WHY_CHANGED), "")
        warning = CHANGED.format(team=name, why=why)
        self.arms[name] = RowRunner(
            self._book, team, self._model, self._values, arm=key, kin=kin, source=source, warning=warning
        )

    def appoint_judge(self, like: Member[Any], model: ModelChoice | None, rubric: str | None) -> None:
        agent, source = judge.model_copy(update={"model": model}), (like, [["judge", model_to_json(model)]])
        runner = RowRunner(
            self._book,
            baselines.like(like, agent),
            self._model,
            None,
            arm="judge",
            strict=False,
            source=source,
        )
        self.marking = Marking(runner, rubric)

    async def model_in_use(self) -> ModelChoice | None:
        """Team code shows its agents only by running, so the first team is run on the first row."""
        case, runner = self._cases[0], next(iter(self.arms.values()))
        row = await runner.run(case.input, case.task, case.keys[0])
        events = await self._book.store.read(row.id) if row.id else []
        used = Counter(each.model for each in events if each.type == "reply").most_common(1)
        return runner.catalog.choice_for(used[0][0]) if used else None

    async def run(self, teams: Sequence[str]) -> None:
        """A vote's size comes from what was spent: on every row, or under a budget on the first tenth."""
        for runner in self.arms.values():
            await runner.check()
        if ONE in self.arms:
            pilot = min(max(len(self._cases) // 10, 3), 30) if self._book.budget else None
            self._planned = len(self.arms) + 1
            await self._play(self._cases[:pilot])
            self._add_votes(teams)
        self._planned = len(self.arms)
        await self._play(self._cases)

    def _add_votes(self, teams: Sequence[str]) -> None:
        measured = [case for case in self._cases if all(map(case.of, self.arms))]
        for team in teams if measured else ():
            samples = baselines.samples_for(worth(measured, team), worth(measured, ONE))
            if samples < 2:
                self.notes.append(
                    f"{team} spent about as much as one agent or less, so it is not also compared with "
                    "asking one agent several times and taking the commonest answer."
                )
            elif (name := f"vote of {samples}") not in self.arms:
                vote = baselines.vote_of(self.arms[ONE].team, samples, self._scorer)
                origin, recipe = self.arms[ONE].source
                self.add(
                    name, vote, f"vote{samples}", (origin, [*recipe, ["vote", self._scorer.kind, samples]])
                )

    async def _play(self, cases: Sequence[Case]) -> None:
        report, repeats = on_progress.get(), range(len(cases[0].keys))
        total = self._planned * len(self._cases) * len(repeats)

        async def play(job: tuple[Case, str, int]) -> None:
            case, arm, repeat = job
            row = await self.arms[arm].run(case.input, case.task, case.keys[repeat])
            case.runs[arm, repeat] = row, await self._score(case, row)
            self._done += 1
            report(self._book, self._done, total)

        report(self._book, self._done, total)
        jobs = ((case, arm, repeat) for case in cases for repeat in repeats for arm in self.arms)
        await for_each_limited((job for job in jobs if job[1:] not in job[0].runs), play, self._concurrency)

    async def _score(self, case: Case, row: Row) -> float | None:
        if row._outage:
            return None
        if row.status != "done":
            return 0.0 if row.status == "failed" else None
        if not self.marking:
            return await self._scorer.score(row.output, case.expected, f"row {case.number}")
        mark = await self.marking.mark(case.task, row.output, case.expected)
        return float(mark.output.correct) if mark.output else None

    def lost(self) -> list[tuple[str, Row]]:
        """The runs that say nothing of an arm and that the same command retries, each with whose it is."""
        runs = [
            (f"{arm} on row {case.number}", row)
            for case in self._cases
            for (arm, _), (row, _) in case.runs.items()
        ]
        marks = [("the judge", row) for row in self.marking.marks.values()] if self.marking else []
        return [(whose, row) for whose, row in runs + marks if row._outage]

    def remarks(self) -> list[str]:
        """All that a reader should know before trusting the figures."""
        notes = [*self.notes]
        runs = [
            (arm, row) for case in self._cases for (arm, _), (row, _) in case.runs.items() if not row._outage
        ]
        for name in self.arms:
            if failed := [row for arm, row in runs if arm == name and row.status == "failed"]:
                notes.append(
                    f"{name} failed {len(failed):,} of its runs, which score 0. The first: {failed[0].error}"
                )
        if lost := self.lost():
            whose, row = lost[0]
            notes.append(f"The first run that was lost is that of {whose}: {row._outage}")
        statuses = Counter(row.status for _, row in runs)
        marks = [*self.marking.marks.values()] if self.marking else []
        if self._book.needs:
            notes.append(f"Out of budget: {self._book.needs}")
        elif statuses["out_of_budget"]:
            notes.append(
                f"{statuses['out_of_budget']:,} runs reached their own cap, so their rows are left out."
            )
        if statuses["waiting"]:
            notes.append(
                f"{statuses['waiting']:,} runs wait for a person. See `coterie runs`, and answer them."
            )
        if failed := [mark for mark in marks if mark.status == "failed" and not mark._outage]:
            notes.append(f"The judge failed on {len(failed):,} answers. The first: {failed[0].error}")
        return notes
