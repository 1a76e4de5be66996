"""Running team code against a record alone: read-only, offline and free."""

from __future__ import annotations

import json
from typing import Any

from ..errors import ConfigError, CoterieError, Diverged
from ..events import Event, Failure, RunResumed
from ..function import Unresolved, describe
from ..jsonvalue import as_text, decode
from ..member import Declared, Member, name_of
from ..model import ModelChoice
from ..models.catalog import Catalog, from_record
from ..record import Run, start_of, summarise
from ..teamfile import TeamFile
from . import divergence
from .casting import Cast
from .failure import as_coterie_error
from .opening import latest
from .past import Past, blamed
from .stage import Pause


async def replay_events(
    team: Member[Any],
    task: Any,
    events: list[Event],
    model: ModelChoice | None,
    catalog: Catalog | None = None,
    *,
    resuming: bool = False,
) -> Run[Any]:
    """The run as it was recorded, with its output's types back. Raises its error if it failed."""
    if resuming:  # so what made it fail is void
        events = [*events, RunResumed(events[-1].at, latest(events).model, retry=blamed(events))]
    run = summarise(events)
    try:
        cast = Cast(team, task, model or from_record(latest(events).model), run._started, catalog)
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
    if run.status == "done" and (before := as_text(run._output)) != (after := as_text(output)):
        lines = divergence.diff(before.splitlines(), after.splitlines())
        raise Diverged(f"The output differs from what was recorded.\n{lines}\n{divergence.ADVICE}")
    run._output = output


def task_type(team: Member[Any]) -> Any:
    """What a team that is a function says that it takes."""
    team = team.team if isinstance(team, TeamFile) else team
    wanted = Any if isinstance(team, Declared) else describe(team).parameters[0].annotation
    return Any if isinstance(wanted, Unresolved) else wanted


def recorded_task(team: Member[Any], events: list[Event]) -> Any:
    try:
        return decode(start_of(events).task, task_type(team))
    except ValueError as error:
        raise ConfigError(f"The recorded task is not what the team now takes: {error}.") from None


def typed_task(team: Member[Any], task: Any) -> Any:
    """A function that asks for something other than text gets its task from JSON."""
    wanted = task_type(team)
    try:
        return decode(task, wanted)
    except ValueError as error:
        problem = str(error)
    try:
        return decode(json.loads(task), wanted)
    except (json.JSONDecodeError, TypeError, RecursionError):
        pass
    except ValueError as error:
        problem = str(error)
    shown = wanted.__name__ if type(wanted) is type else wanted
    raise ConfigError(f"{name_of(team)} takes {shown}, so give the task as JSON: {problem}.")
