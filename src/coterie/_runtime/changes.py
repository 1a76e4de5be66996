"""Deciding whether a stored run can go on with its team as that is now."""

from __future__ import annotations

from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple

import pydantic

from coterie._executors.pause import Pause
from coterie._foundation.errors import ConfigError, Diverged
from coterie._foundation.jsonvalue import to_jsonable
from coterie._journal import divergence
from coterie._journal.clock import wall_time
from coterie._journal.foresight import Foresight
from coterie._journal.recording import Recording
from coterie._runtime.driver import Driver
from coterie._runtime.look_ahead import look_ahead
from coterie._runtime.prepare import ModelResolver, PreparedTeam
from coterie._runtime.result import make_run
from coterie._store import Store
from coterie._team.member import Member
from coterie._team.task import recorded_task
from coterie._types.events import Event, RunResumed, TeamChanged
from coterie._types.model import ModelChoice
from coterie._types.record import RunRecord


class Verdict(Enum):
    RESUMES = auto()
    NEEDS_ALLOW_CHANGES = auto()
    CANNOT_GO_ON = auto()


class ResumeCheck(NamedTuple):
    """What resuming a run would come to."""

    verdict: Verdict
    reason: str = ""


async def plan_change(team: PreparedTeam, record: RunRecord, *, allow_changes: bool) -> TeamChanged | None:
    """Return the event with which a run goes on with a changed team, or None if it goes on as recorded.

    Without `allow_changes`, only a change that comes of upgrading pydantic is taken.

    Raises:
        Diverged: With `allow_changes`, if a recorded value cannot serve the team.
    """
    is_upgraded = record.pydantic != pydantic.VERSION
    # The command line continues a run from its copy of the team file, so any edit to that is recorded.
    has_other_file = allow_changes and team.origin.get("text") != record.origin.get("text")
    if not (allow_changes or is_upgraded):
        return None
    if not has_other_file and await _first_difference(team, record) is None:
        return None
    foresight = await _foresee(team, record)
    change = TeamChanged(wall_time(), pydantic.VERSION, origin=to_jsonable(dict(team.origin)))
    change.is_upgrade = is_upgraded and foresight.is_same_work and not has_other_file
    if not allow_changes and not change.is_upgrade:
        return None
    if foresight.problem:
        foresight.problem.run = make_run(record)
        raise foresight.problem
    return change


async def check_resume(
    team: Member[Any], id: str, store: Store, models: ModelResolver, model: ModelChoice | None = None
) -> ResumeCheck:
    """Say whether an unfinished run could go on with a team. Nothing is called or written."""
    record = RunRecord(await store.read(id))
    try:
        prepared = models.prepare(team, recorded_task(team, record.started), model, record)
        difference = await _first_difference(prepared, record)
        if difference is None:
            return ResumeCheck(Verdict.RESUMES)
        foresight = await _foresee(prepared, record)
    except ConfigError as error:
        return ResumeCheck(Verdict.CANNOT_GO_ON, str(error))
    if foresight.problem:
        return ResumeCheck(Verdict.CANNOT_GO_ON, str(foresight.problem))
    if record.pydantic != pydantic.VERSION and foresight.is_same_work:
        return ResumeCheck(Verdict.RESUMES)
    return ResumeCheck(Verdict.NEEDS_ALLOW_CHANGES, _describe_change(difference, foresight, record))


def _as_resumed(record: RunRecord) -> list[Event]:
    """Return a run's events as they will be once it is resumed, which voids whatever made it fail."""
    return [*record.events, RunResumed(record.events[-1].at, retry=record.blame)]


async def _first_difference(team: PreparedTeam, record: RunRecord) -> Diverged | None:
    """Return where a team first fails to repeat a run, up to and including the questions that wait."""
    recording = Recording(_as_resumed(record))
    driver = Driver(team.copy(), recording)
    try:
        with suppress(Pause):
            ending = await driver.drive()
            if ending.error and record.status not in ("failed", "running"):
                return divergence.team_fails(ending.error)
    except Diverged as error:
        return error
    for question in record.questions:
        key = recording.asked.key_of(question.id)
        waiting = driver.pending.get(key[0]) if key else None
        if key and (waiting is None or waiting.hash != key[1]):
            return divergence.question_missing(question)
    return None


async def _foresee(team: PreparedTeam, record: RunRecord) -> Foresight:
    foresight = await look_ahead(team, [*_as_resumed(record), TeamChanged(wall_time(), pydantic.VERSION)])
    error = foresight.ending.error if foresight.ending else None
    if error and not foresight.problem:
        foresight.problem = divergence.team_fails(error)
    return foresight


def _describe_change(difference: Diverged, foresight: Foresight, record: RunRecord) -> str:
    sentences = [f"The team differs at {difference.path}." if difference.path else "The team differs."]
    replies = sum(1 for effect in foresight.unused if effect.outcome and effect.outcome.type == "reply")
    if replies:
        sentences.append(f"It may not use {replies:,} of the recorded replies.")
    for effect in foresight.unused:
        if effect.outcome and effect.outcome.type == "step_ended" and effect.outcome.acted:
            sentences.append(f"It may not use the result of {effect.path}, which has acted.")
        for id in dict.fromkeys(question.id for question in effect.questions):
            if id in record.open_questions:
                sentences.append(f"It may withdraw the question {id}.")
    return " ".join(sentences)
