"""`coterie run`: start a run, or continue the one that `--id` names."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from coterie._cli.foreground import ForegroundRun
from coterie._cli.options import (
    AccountOption,
    BudgetOption,
    JsonOption,
    MakeDepsOption,
    ModelOption,
    OverrideOption,
    OwnerOption,
    QuietOption,
    SetOption,
    StoreOption,
    TagOption,
    TeamArgument,
    TemporalOption,
    TraceOption,
    parse_overrides,
    parse_tags,
    parse_values,
)
from coterie._cli.output import print_message
from coterie._cli.teams import load_team, read_task
from coterie._documents.file_names import names_a_document
from coterie._documents.task_files import load_for_task, with_files
from coterie._foundation.references import AttachmentTable, using_attachments
from coterie._runtime import RunRequest
from coterie._team.task import NO_TASK, typed_task

_TASK_HELP = "What to do, or - to read it from standard input. A team that needs only --set can go without."


def run(
    team: TeamArgument,
    task: Annotated[str | None, typer.Argument(help=_TASK_HELP, metavar="TASK")] = None,
    attach: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="A picture, a document or a text file to add to the task. Repeatable."
        ),
    ] = None,
    model: ModelOption = None,
    budget: BudgetOption = None,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Name the run, or continue it.")
    ] = None,
    values: SetOption = None,
    overrides: OverrideOption = None,
    owner: OwnerOption = None,
    account: AccountOption = None,
    tags: TagOption = None,
    make_deps: MakeDepsOption = None,
    trace: TraceOption = None,
    json: JsonOption = False,
    quiet: QuietOption = False,
    store: StoreOption = None,
    temporal: TemporalOption = None,
) -> None:
    """Run a team on a task."""
    member, origin = load_team(team)
    given = _task_with_files(task, attach or [])
    with using_attachments(AttachmentTable()):
        request = RunRequest(
            member,
            NO_TASK if given is None else typed_task(member, given),
            model=model,
            budget=budget,
            id=id,
            values=parse_values(values),
            overrides=parse_overrides(overrides),
            owner=owner,
            account=account,
            tags=parse_tags(tags),
        )
    foreground = ForegroundRun(
        store=store, temporal=temporal, trace=trace, json=json, quiet=quiet, make_deps=make_deps
    )
    result = foreground.start(request, origin)
    foreground.finish(result)


def _task_with_files(argument: str | None, paths: list[Path]) -> Any:
    task = None if argument is None else read_task(argument)
    if paths:
        names = [path.name for path in paths]
        if len(set(names)) < len(names):
            names = [path.as_posix() for path in paths]
        return with_files(task, list(map(load_for_task, map(Path.expanduser, paths), names)))
    if names_a_document(task, Path()):
        print_message(
            "Warning: The task is a file's name, and a model is shown only that. To show it the file, use "
            "--attach."
        )
    return task
