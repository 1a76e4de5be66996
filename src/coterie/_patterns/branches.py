"""`Branch`: letting a member work on files of its own, which count only if its answer is taken."""

from __future__ import annotations

from dataclasses import replace

from coterie._foundation.errors import TeamError
from coterie._team.context import Context, frame_of
from coterie._team.copies import Copies


class Branch:
    """Whatever is run with `ctx` sees each workspace as it was, and changes it for nobody else."""

    def __init__(self, ctx: Context) -> None:
        self._frame = frame_of(ctx)
        self._copies = Copies(parent=self._frame.copies)
        self.ctx = Context(replace(self._frame, copies=self._copies))

    def keep(self) -> None:
        """Make this branch's changes those of the pattern."""
        shared = self._frame.copies
        for folder, own in self._copies.by_folder.items():
            if own.record is None or own.record["tree"] == own.branched_from:
                continue
            copy = shared.by_folder[folder]
            if copy.lock.locked() or (copy.record and copy.record["tree"] != own.branched_from):
                raise TeamError(
                    f"Another member has used the workspace {copy.name} meanwhile, so the winner's files "
                    "cannot be kept. Run that member before or after this one.",
                    path=self._frame.path,
                )
            copy.record = own.record
            if shared.parent is None:
                self._frame.run_state.report_copy(copy)
