"""A workspace's side in team code: its steps take turns, and each begins from the files that the last left.

Team code holds only the id of the latest tree. It is rebuilt on replay like any other variable, so a run
that is continued, on any host, has the files that it had at that step.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path

from coterie._team.copies import Copies, WorkingCopy
from coterie._team.frame import Frame, result_of, unless_misconfigured
from coterie._types.copies import CopyRecord, copies_in
from coterie._types.effects import Step, StepFiles
from coterie._types.events import StepEnded
from coterie._types.function import inspect_function
from coterie._workspace.opening import Opened, change_since, free_name, open_workspace


async def perform_in_turn(frame: Frame, step: Step, folder: Path | None, prefix: str) -> StepEnded:
    """Perform a step on the run's copy of a folder, once those asked for before it have ended."""
    run = frame.run_state
    copy = frame.copies.by_folder.setdefault(folder or prefix, WorkingCopy())
    async with copy.lock:
        record = await _record_of(frame, frame.copies, folder, prefix)
        step.files = StepFiles(copy, record["tree"], dict(run.skills))
        outcome = unless_misconfigured(await frame.perform_effect(step))
        if outcome.files:
            copy.record = CopyRecord(folder=record["folder"], base=record["base"], tree=outcome.files)
            if frame.copies.parent is None:
                run.report_copy(copy)
        return outcome


async def _record_of(frame: Frame, copies: Copies, folder: Path | None, prefix: str) -> CopyRecord:
    """Return the record of a copy whose lock is held. Its first use opens it, or copies its parent."""
    copy = copies.by_folder[folder or prefix]
    if copy.record:
        return copy.record
    if copies.parent is None:
        return await _open(frame, copy, folder, prefix)
    parents_copy = copies.parent.by_folder.setdefault(folder or prefix, WorkingCopy())
    async with parents_copy.lock:
        copy.record = await _record_of(frame, copies.parent, folder, prefix)
    copy.name = parents_copy.name
    copy.branched_from = copy.record["tree"]
    return copy.record


async def _open(frame: Frame, copy: WorkingCopy, folder: Path | None, prefix: str) -> CopyRecord:
    run = frame.run_state
    earlier = copies_in(run.carried)
    # The step's hash has nothing of where the folder is, since another worker may have it elsewhere.
    arguments = [[each["base"], each["tree"]] for each in earlier.values()]
    step = frame.new_step(
        inspect_function(open_workspace), arguments, partial(open_workspace, folder, prefix, earlier)
    )
    step.files = StepFiles(copy)
    step.find_change = partial(change_since, folder)
    step.recheck = partial(_is_of_folder, folder)
    opened: Opened = result_of(
        unless_misconfigured(await frame.perform_effect(step)), step.path, step.returns
    )

    for warning in opened["warnings"]:
        frame.note(warning, "warning", {})
    copy.name = free_name(opened["name"], {other.name for other in run.copies.by_folder.values()})
    copy.record = opened["record"]
    run.report_copy(copy)
    return copy.record


async def _is_of_folder(folder: Path | None, opened: Opened) -> bool:
    """A rerun's changes are to be applied to the folder where it is now."""
    return opened["record"]["folder"] == str(folder or "")
