"""Sharing steps among the runs on one row of a comparison, so that each side effect happens once."""

from __future__ import annotations

import asyncio
import time
from typing import NamedTuple

from coterie._fingerprint import ChangeFinder
from coterie._journal.unsure_steps import call_identity
from coterie._store import Store
from coterie._store.shared_steps import Claim, add_claim, read_claims
from coterie._types.effects import Step
from coterie._types.events import StepEnded
from coterie._types.record import RunRecord
from coterie._types.tool_state import RecordedWrite, SharedValues

_POLL_INTERVAL = 0.05
# Another run's call is waited for until its time-out and this many seconds more have passed.
_EXTRA_WAIT = 10.0
_WAIT_WITHOUT_TIMEOUT = 600.0


class OtherCalls(NamedTuple):
    """What the other runs on a row have done with one call."""

    claims: list[Claim]
    outcome: StepEnded | None = None
    """A result that this run can use. Its `shared_from` is set."""
    may_have_run: bool = False
    """Whether one of them began the call, and nobody knows how it ended."""
    of_other_code: StepEnded | None = None
    """The result of the same call of another function of this name, as after an edit."""


class _Lost:
    """A claimed call may have taken effect, and has no result."""


class SharedSteps:
    """One run's view of the steps of its trial.

    Each call of another run stands for one of this run's. So a team that makes the same call twice gets two
    results, as it would alone. What a tool reads from the state counts as its arguments do.
    """

    def __init__(self, store: Store, record: RunRecord) -> None:
        self._store = store
        self._trial = record.started.trial
        self._run_id = record.id
        self._team = record.started.team
        self._is_of_samples = bool(record.started.origin.get("samples"))
        ended = (event for event in record.events if event.type == "step_ended")
        self._used = {(self._sample_at(event.path), event.shared_from) for event in ended}
        self._record = record
        self._taken_writes: dict[str, list[RecordedWrite]] = {}  # By the path of the step that took them.
        self._searching: set[str] = set()  # The paths of the steps that may be about to take a result.

    def covers(self, step: Step) -> bool:
        """Return whether a step is shared. A function that is a whole team is what the trial is to try."""
        if step.call is None or step.function.idempotent or step.files:
            return False
        return step.is_tool or step.function.name != self._team

    async def find(self, step: Step) -> OtherCalls:
        """Return what the other runs have done with this call, once any that is making it has finished."""
        self._searching.add(step.path)
        try:
            others = await self._search(step)
        finally:
            self._searching.discard(step.path)
        if others.outcome and step.surroundings:
            self._taken_writes[step.path] = others.outcome.writes
            for write in others.outcome.writes:  # Other tools see them at once, as if this one had run.
                step.surroundings.shared.add(step.path, write["key"], write["value"])
        return others

    async def _search(self, step: Step) -> OtherCalls:
        store = self._store
        claims = await store.submit(read_claims, store.database, self._trial, call_identity(step))
        may_have_run = False
        of_other_code = None
        sample = self._sample_at(step.path)
        for claim in claims:
            name = f"{claim.run} {claim.path}"
            is_own = claim.run == self._run_id and self._sample_at(claim.path) == sample
            if is_own or (sample, name) in self._used:
                continue
            outcome = await self._wait_for(claim, step)
            if isinstance(outcome, _Lost):
                may_have_run = True
            elif outcome and _is_another_function(step, outcome):
                of_other_code = outcome
            elif outcome and await self._would_read_same(step, outcome) and (sample, name) not in self._used:
                self._used.add((sample, name))
                outcome.shared_from = name
                return OtherCalls(claims, outcome)
        return OtherCalls(claims, may_have_run=may_have_run, of_other_code=of_other_code)

    async def claim(self, step: Step, others: OtherCalls) -> bool:
        """Claim a call for this run. Return False if another run has done so since `others` was found."""
        store = self._store
        claim = Claim(self._run_id, step.path)
        if others.claims[-1:] == [claim]:
            return True
        number = len(others.claims)
        return await store.submit(add_claim, store.database, self._trial, call_identity(step), number, claim)

    async def _would_read_same(self, step: Step, outcome: StepEnded) -> bool:
        """Return whether a step would find in the state what another run's call found.

        That call may have read what a call beside it wrote, so this run's calls beside it are waited for.
        """
        self._searching.discard(step.path)
        while not self._reads_same_now(step, outcome):
            taken = len(self._used)
            await asyncio.sleep(_POLL_INTERVAL)
            if len(self._used) == taken and not self._searching:
                self._searching.add(step.path)
                return False
        return True

    def _reads_same_now(self, step: Step, outcome: StepEnded) -> bool:
        if step.surroundings is None or not step.surroundings.changed_reads(outcome):
            return True
        if not self._is_of_samples:
            return False
        return not self._written_by(self._sample_at(step.path)).changed_reads(outcome.reads, None)

    def _written_by(self, sample: str) -> SharedValues:
        """Return the state as a ballot would have it alone, without the other ballots' writes."""
        ended = {event.path: event.writes for event in self._record.events if event.type == "step_ended"}
        values = SharedValues({}, {})
        for path, writes in (ended | self._taken_writes).items():
            if self._sample_at(path) == sample:
                for write in writes:
                    values.add(path, write["key"], write["value"])
        return values

    def _sample_at(self, path: str) -> str:
        """Each ballot of a comparison's vote stands for a run of the one agent, and shares as one."""
        return "/".join(path.split("/")[:2]) if self._is_of_samples else ""

    async def _wait_for(self, claim: Claim, step: Step) -> StepEnded | _Lost | None:
        """Return the result of a claimed call, or None if it surely took no effect."""
        deadline = time.monotonic() + (step.timeout or _WAIT_WITHOUT_TIMEOUT) + _EXTRA_WAIT
        while True:
            # The status is read first, so that the events of a run that has stopped are all there.
            summaries = await self._store.list_runs(prefix=claim.run, limit=1)
            is_running = any(run.id == claim.run and run.status == "running" for run in summaries)
            if not any(run.id == claim.run for run in summaries):  # It has been removed, with its result.
                return _Lost()
            has_begun = False
            outcome = None
            for event in await self._store.read(claim.run):
                if event.type == "step_started" and event.path == claim.path:
                    has_begun = True
                    outcome = None
                elif event.type == "step_ended" and event.path == claim.path:
                    outcome = event
                elif event.type == "run_resumed" and has_begun and outcome is None:
                    return _Lost()
            if outcome and outcome.unsure:
                return _Lost()
            if outcome:
                return None if outcome.error else outcome
            if not is_running or time.monotonic() > deadline:
                return _Lost() if has_begun else None
            await asyncio.sleep(_POLL_INTERVAL)


def _is_another_function(step: Step, outcome: StepEnded) -> bool:
    """Return whether an outcome came from other code of the same name, as after an edit."""
    change = ChangeFinder([outcome]).find(step, outcome)
    return change is not None and change.is_code
