"""Running team code against a recording alone, which writes nothing and buys nothing."""

from __future__ import annotations

from typing import Any

import pydantic

from coterie._executors.pause import Pause
from coterie._foundation.errors import CoterieError, Diverged
from coterie._foundation.jsonvalue import as_shown_json, as_text
from coterie._foundation.new_fields import same_but_for_new_keys
from coterie._foundation.redaction import same_but_for_secrets
from coterie._journal import divergence
from coterie._journal.clock import wall_time
from coterie._journal.recording import Recording
from coterie._kernel import Ending
from coterie._runtime.changes import plan_change
from coterie._runtime.driver import Driver
from coterie._runtime.look_ahead import look_ahead
from coterie._runtime.prepare import ModelResolver, PreparedTeam
from coterie._runtime.result import as_coterie_error, make_run
from coterie._team.member import Member
from coterie._types.events import Failure, TeamChanged
from coterie._types.model import ModelChoice
from coterie._types.record import RunRecord
from coterie._types.run import Run


async def replay_recording(
    team: Member[Any],
    task: Any,
    model: ModelChoice | None,
    recording: Recording,
    models: ModelResolver,
    *,
    check_steps: bool = False,
    allow_changes: bool = False,
) -> Run[Any]:
    """Return a run as it was recorded, with an output that has its Python type again.

    With `allow_changes`, a finished run whose team has changed keeps the output that it recorded.

    Raises:
        Diverged: If the team no longer does what was recorded, or with `check_steps` if a step has changed.
        CoterieError: The run's own error, if it failed.
    """
    record = recording.record
    run = make_run(record)
    try:
        prepared = models.prepare(team, task, model, record)
        try:
            await _replay(prepared, recording, check_steps=check_steps)
        except Diverged as error:
            await _replay_on_changed_team(prepared, record, error, allow_changes=allow_changes)
    except CoterieError as error:
        error.run = run
        raise
    return run


async def _replay(team: PreparedTeam, recording: Recording, *, check_steps: bool) -> None:
    record = recording.record
    driver = Driver(team, recording, check_steps=check_steps)
    try:
        ending = await driver.drive()
    except Pause:
        if record.status == "done":
            raise divergence.effect_unrecorded(next(iter(driver.pending))) from None
        if record.status == "failed":  # The cause lay outside team code, as a missing key does.
            raise CoterieError(str(record.error)) from None
        return
    _check_same_ending(record, ending)
    record.output = ending.output


async def _replay_on_changed_team(
    team: PreparedTeam, record: RunRecord, difference: Diverged, *, allow_changes: bool
) -> None:
    """Give a run's output its type, or raise `difference` if it is neither allowed nor due to an upgrade."""
    is_upgraded = record.pydantic != pydantic.VERSION
    if not (allow_changes or is_upgraded) or isinstance(difference, divergence.StepChanged):
        raise difference
    foresight = await look_ahead(team, [*record.events, TeamChanged(wall_time(), pydantic.VERSION)])
    ending = foresight.ending
    if allow_changes and record.status == "done":
        if ending and not ending.error and same_but_for_new_keys(as_shown_json(ending.output), record.output):
            record.output = ending.output
    elif not foresight.is_same_work or (ending is None and record.status in ("done", "failed")):
        raise difference
    elif ending:
        _check_same_ending(record, ending)
        record.output = ending.output


async def check_can_resume(
    team: Member[Any],
    task: Any,
    model: ModelChoice | None,
    recording: Recording,
    models: ModelResolver,
    *,
    check_steps: bool = False,
    allow_changes: bool = False,
) -> TeamChanged | None:
    """Raise `Diverged` if the team could not continue a run. Any other error is left for the resume.

    If the run has failed, the outcomes that are to blame are voided in `recording`, as a resume voids them.

    Returns:
        The event that the resume must record, if the team has changed in a way that is allowed.
    """
    record = recording.record
    recording.retry_failure(record.events[-1].at)
    try:
        prepared = models.prepare(team, task, model, record)
        change = await plan_change(prepared, record, allow_changes=allow_changes)
        if change:
            return change
        await Driver(prepared, recording, check_steps=check_steps).drive()
    except Diverged as error:
        error.run = make_run(record)
        raise
    except (Pause, CoterieError):
        pass
    return None


def _check_same_ending(record: RunRecord, ending: Ending) -> None:
    if ending.error and record.status == "done":
        problem = Failure.of(ending.error)
        raise Diverged(f"The run was recorded as done, but now fails: {problem}") from ending.error
    if ending.error:
        raise as_coterie_error(ending.error)
    if record.status == "failed":
        raise Diverged(f"The run now finishes, but was recorded as failed: {record.error}")
    if record.status == "done":
        before = as_text(record.output)
        after = as_text(ending.output)
        if not same_but_for_secrets(before, after):
            raise divergence.output_changed(before, after)
