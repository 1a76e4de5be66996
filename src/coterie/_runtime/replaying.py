"""Running team code against a record alone: read-only, offline and free."""

from __future__ import annotations

import json
from typing import Any

from coterie._foundation.errors import ConfigError, CoterieError, Diverged
from coterie._foundation.jsonvalue import as_text, from_jsonable
from coterie._providers.registry import ProviderRegistry, model_from_json
from coterie._runtime import divergence
from coterie._runtime.casting import Cast
from coterie._runtime.failure import as_coterie_error
from coterie._runtime.opening import latest
from coterie._runtime.past import Past, blamed
from coterie._runtime.stage import Pause
from coterie._team.member import DeclaredMember, Member, name_of
from coterie._teamfile import TeamFile
from coterie._types.events import Event, Failure, RunResumed
from coterie._types.function import Unresolved, inspect_function
from coterie._types.model import ModelChoice
from coterie._types.record import RunRecord, start_of
from coterie._types.run import Run, record_of


async def replay_events(
    team: Member[Any],
    task: Any,
    events: list[Event],
    model: ModelChoice | None,
    catalog: ProviderRegistry | None = None,
    *,
    resuming: bool = False,
) -> Run[Any]:
    """The run as it was recorded, with its output's types back. Raises its error if it failed."""
    if resuming:  # so what made it fail is void
        events = [*events, RunResumed(events[-1].at, latest(events).model, retry=blamed(events))]
    run = Run(RunRecord(events))
    try:
        cast = Cast(
            team, task, model or model_from_json(latest(events).model), record_of(run).started, catalog
        )
        driver = cast.driver(Past(events), None, [])
        try:
            output, error = await cast.play(driver)
        except Pause:
            if run.status == "done":
                path = next(iter(driver.wanted))
                raise Diverged(f"The recording ends before this. {divergence.ADVICE}", path=path) from None
            if run.status == "failed":  # by something outside of team code, such as a missing key
                raise CoterieError(str(run.error)) from None
            return run
        _compare(run, output, error)
    except CoterieError as failure:
        failure.run = run
        raise
    return run


def _compare(run: Run[Any], output: Any, error: BaseException | None) -> None:
    if error and run.status == "done":
        raise Diverged(f"The run was recorded as done, but now fails: {Failure.of(error)}") from error
    if error:
        raise as_coterie_error(error)
    if run.status == "failed":
        raise Diverged(f"The run now finishes, but was recorded as failed: {run.error}")
    if run.status == "done" and (before := as_text(record_of(run).output)) != (after := as_text(output)):
        lines = divergence.diff(before.splitlines(), after.splitlines())
        raise Diverged(f"The output differs from what was recorded.\n{lines}\n{divergence.ADVICE}")
    record_of(run).output = output


def task_type(team: Member[Any]) -> Any:
    """What a team that is a function says that it takes."""
    team = team.team if isinstance(team, TeamFile) else team
    wanted = Any if isinstance(team, DeclaredMember) else inspect_function(team).parameters[0].annotation
    return Any if isinstance(wanted, Unresolved) else wanted


def recorded_task(team: Member[Any], events: list[Event]) -> Any:
    try:
        return from_jsonable(start_of(events).task, task_type(team))
    except ValueError as error:
        raise ConfigError(f"The recorded task is not what the team now takes: {error}.") from None


def typed_task(team: Member[Any], task: Any) -> Any:
    """A function that asks for something other than text gets its task from JSON."""
    wanted = task_type(team)
    try:
        return from_jsonable(task, wanted)
    except ValueError as error:
        problem = str(error)
    try:
        return from_jsonable(json.loads(task), wanted)
    except (json.JSONDecodeError, TypeError, RecursionError):
        pass
    except ValueError as error:
        problem = str(error)
    shown = wanted.__name__ if type(wanted) is type else wanted
    raise ConfigError(f"{name_of(team)} takes {shown}, so give the task as JSON: {problem}.")
