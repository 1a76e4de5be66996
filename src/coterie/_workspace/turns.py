"""A workspace's side in team code: its steps take turns, and each begins from the files that the last left.

Team code holds only the id of the latest tree. It is rebuilt on replay like any other variable, so a run
that is continued, on any host, has the files that it had at that step.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path

from coterie._foundation.errors import ConfigError
from coterie._team.frame import Frame, result_of, unless_misconfigured
from coterie._team.run_state import WorkingCopy
from coterie._types.copies import CopyRecord, copies_in
from coterie._types.effects import Step, StepFiles
from coterie._types.events import StepEnded
from coterie._types.function import inspect_function
from coterie._workspace.opening import Opened, change_since, open_workspace


async def perform_in_turn(frame: Frame, step: Step, folder: Path | None, prefix: str) -> StepEnded:
    """Perform a step on the run's copy of a folder, once those asked for before it have ended."""
    run = frame.run_state
    copy = run.copies.setdefault(folder or prefix, WorkingCopy())
    async with copy.lock:
        record = copy.record or await _open(frame, copy, folder, prefix)
        step.files = StepFiles(copy.name, record["tree"], dict(run.skills))
        outcome = unless_misconfigured(await frame.perform_effect(step))
        if outcome.files:
            copy.record = CopyRecord(folder=record["folder"], base=record["base"], tree=outcome.files)
            run.report_copy(copy)
        return outcome


async def _open(frame: Frame, copy: WorkingCopy, folder: Path | None, prefix: str) -> CopyRecord:
    run = frame.run_state
    name = prefix + (folder.name if folder else "workspace")
    earlier_copies = copies_in(run.carried)
    if folder:
        name = next(
            (each for each, record in earlier_copies.items() if record["folder"] == str(folder)), name
        )
    earlier = earlier_copies.get(name)

    # The step's hash has nothing of where the folder is, since another worker may have it elsewhere.
    arguments = {"base": earlier["base"], "tree": earlier["tree"]} if earlier else {}
    step = frame.new_step(
        inspect_function(open_workspace), arguments, partial(open_workspace, name, folder, earlier)
    )
    step.files = StepFiles(name)
    step.find_change = partial(change_since, folder)
    step.recheck = partial(_is_of_folder, folder)
    opened: Opened = result_of(
        unless_misconfigured(await frame.perform_effect(step)), step.path, step.returns
    )

    if any(other.name == opened["name"] for other in run.copies.values()):
        raise ConfigError(f"Two workspaces are both called {name!r}. Give one a `prefix`.", path=frame.path)
    for warning in opened["warnings"]:
        frame.note(warning, "warning", {})
    copy.name = opened["name"]
    copy.record = opened["record"]
    run.report_copy(copy)
    return copy.record


async def _is_of_folder(folder: Path | None, opened: Opened) -> bool:
    """A rerun's changes are to be applied to the folder where it is now."""
    return opened["record"]["folder"] == str(folder or "")
