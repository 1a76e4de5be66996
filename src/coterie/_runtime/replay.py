"""Running team code against a recording alone, which writes nothing and buys nothing."""

from __future__ import annotations

from typing import Any

from coterie._executors.pause import Pause
from coterie._foundation.errors import CoterieError, Diverged
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.redaction import same_but_for_secrets
from coterie._journal import divergence
from coterie._journal.recording import Recording
from coterie._kernel import Ending
from coterie._runtime.driver import Driver
from coterie._runtime.prepare import ModelResolver
from coterie._runtime.result import as_coterie_error, make_run
from coterie._team.member import Member
from coterie._types.events import Failure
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
) -> Run[Any]:
    """Return a run as it was recorded, with an output that has its Python type again.

    Raises:
        Diverged: If the team no longer does what was recorded, or with `check_steps` if a step has changed.
        CoterieError: The run's own error, if it failed.
    """
    record = recording.record
    run = make_run(record)
    try:
        driver = Driver(models.prepare(team, task, model, record), recording, check_steps=check_steps)
        try:
            ending = await driver.drive()
        except Pause:
            if record.status == "done":
                raise divergence.effect_unrecorded(next(iter(driver.pending))) from None
            if record.status == "failed":  # The cause lay outside team code, as a missing key does.
                raise CoterieError(str(record.error)) from None
            return run
        _check_same_ending(record, ending)
    except CoterieError as error:
        error.run = run
        raise
    record.output = ending.output
    return run


async def check_can_resume(
    team: Member[Any],
    task: Any,
    model: ModelChoice | None,
    recording: Recording,
    models: ModelResolver,
    *,
    check_steps: bool = False,
) -> None:
    """Raise `Diverged` if the team could not continue a run. Any other error is left for the resume.

    If the run has failed, the outcomes that are to blame are voided in `recording`, as a resume voids them.
    """
    recording.retry_failure(recording.record.events[-1].at)
    try:
        await Driver(
            models.prepare(team, task, model, recording.record), recording, check_steps=check_steps
        ).drive()
    except Diverged as error:
        error.run = make_run(recording.record)
        raise
    except (Pause, CoterieError):
        return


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
