"""Recording what a step depends on, and comparing that with the present.

The walk through the user's code is imported only when a step of theirs is met, since many teams have none.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from coterie._fingerprint.format_1 import source_version
from coterie._foundation.jsonvalue import digest, encode_json, to_jsonable
from coterie._foundation.redaction import redact_value
from coterie._types.builtin_steps import as_builtin, basis_of_search, folder_read_by
from coterie._types.effects import REFUSED, Step
from coterie._types.events import Failure, StepEnded
from coterie._types.function import wrapper_chain

if TYPE_CHECKING:
    from coterie._fingerprint.file_changes import FileChanges

# A change names this many things, and counts the rest.
_MAX_NAMED = 3
# This is the only key in the `depends_on` of a step of `Files`.
_READS_FOLDER = "reads_folder"


class StepChange(NamedTuple):
    """Why a step's recorded result may be out of date."""

    is_code: bool
    """Whether code has changed, and not only values or files."""
    text: str
    """What has changed, as a clause such as "the file prices.csv has changed"."""
    is_in_own_output: bool = False
    """Whether it is in a file that the step itself wrote to, as to a database or a ledger."""


@contextmanager
def watch_step(step: Step, outcome: StepEnded, *, rerun: str = "") -> Iterator[None]:
    """Fill in what a step's outcome depends on. The block calls the step's function, if anything does.

    `rerun` is the id of the step's run, if that run is a rerun.
    """
    if step.call is None or _is_builtin(step):
        outcome.source = source_version(step)
        yield
        if _folder_of(step):
            outcome.depends_on = {_READS_FOLDER: basis_of_search(step.function.body, update=False) or True}
        return
    from coterie._fingerprint.file_events import reporting_to, unreported
    from coterie._fingerprint.watch import StepWatch

    watch = None
    with unreported(), _falling_back(step, outcome):
        watch = StepWatch(step)
    if watch is None:
        yield
        return
    try:
        with reporting_to(watch.files):
            yield
    finally:
        with unreported(), _falling_back(step, outcome):
            depends_on = watch.finish()
            if rerun and "began" in depends_on:
                depends_on["rerun"] = rerun
            outcome.depends_on = redact_value(depends_on)
            if "code" in depends_on:
                outcome.source = digest(encode_json(depends_on["code"]))[:12]
            else:  # It reaches none of the user's code, as `str.upper` does not.
                outcome.source = source_version(step)


@contextmanager
def _falling_back(step: Step, outcome: StepEnded) -> Iterator[None]:
    """Keep a failure to inspect a step from losing its result. It is then known by its own source alone."""
    try:
        yield
    except Exception as error:
        outcome.depends_on = {}
        outcome.source = source_version(step)
        logging.getLogger("coterie").warning(
            "A rerun will notice edits only to the body of %s, since inspecting it raised %s.",
            step.function.name,
            type(error).__name__,
        )


class ChangeFinder:
    """Compares recorded steps with the code, values and files as they are now.

    `recorded` holds every step of the runs that outcomes are taken from. What those wrote is no change.
    """

    def __init__(self, recorded: Iterable[StepEnded]) -> None:
        self._writers = [_writes_of(each.depends_on) for each in recorded if "wrote" in each.depends_on]
        self._files_by_project: dict[str, FileChanges] = {}

    def find(self, step: Step, outcome: StepEnded) -> StepChange | None:
        """Return what has changed since a step had this outcome, or None if the outcome still holds."""
        if step.find_change:
            change = step.find_change(outcome)
            return StepChange(False, change) if change else None
        if _READS_FOLDER in outcome.depends_on and _folder_of(step):  # Where the folder is does not count.
            return _read_folder_again(step, outcome)
        if "code" not in outcome.depends_on and outcome.source != source_version(step):
            return StepChange(True, "its code has changed")
        if outcome.depends_on and _READS_FOLDER not in outcome.depends_on:
            from coterie._fingerprint.file_events import unreported

            with unreported():
                return self._compare(step, outcome.depends_on)
        return _read_folder_again(step, outcome)

    def _compare(self, step: Step, depends_on: dict[str, Any]) -> StepChange | None:
        from coterie._fingerprint.file_changes import FileChanges
        from coterie._fingerprint.reach import Reach
        from coterie._fingerprint.value_changes import changed_code, changed_values
        from coterie._fingerprint.watch import hashes_of

        reach = Reach(step, may_import=depends_on.get("imports", ()))
        hashes = hashes_of(reach)
        changes = changed_code(depends_on, hashes)
        if changes:
            return StepChange(True, _in_one_clause(changes))
        changes = changed_values(depends_on, hashes)
        is_in_own_output = False
        if "began" in depends_on:
            project = reach.project
            if project.folder not in self._files_by_project:
                self._files_by_project[project.folder] = FileChanges(self._writers, project)
            file_changes = self._files_by_project[project.folder].find(depends_on)
            changes += file_changes.values()
            is_in_own_output = not file_changes.keys().isdisjoint(depends_on.get("wrote", ()))
        return StepChange(False, _in_one_clause(changes), is_in_own_output) if changes else None


def _writes_of(depends_on: dict[str, Any]) -> dict[str, Any]:
    return {"wrote": depends_on["wrote"], "rerun": depends_on.get("rerun", "")}


def _is_builtin(step: Step) -> bool:
    """Return whether a step is Coterie's own, with no function of the user's around it."""
    functions = [layer for layer in wrapper_chain(step.function.call) if isinstance(layer, FunctionType)]
    return bool(functions) and all(map(as_builtin, functions))


def _folder_of(step: Step) -> Path | None:
    return folder_read_by(step.function.body) if _is_builtin(step) else None


def _read_folder_again(step: Step, outcome: StepEnded) -> StepChange | None:
    """Check a step of `Files`. Reading again costs no more than checking each document, and is exact."""
    folder = _folder_of(step)
    if folder is None or step.call is None or not folder.is_dir():
        return None
    if outcome.error and outcome.error.kind in (REFUSED, "TimeoutError"):
        return None
    try:
        basis = basis_of_search(step.function.body, update=True)
        recorded_basis = outcome.depends_on.get(_READS_FOLDER)
        if basis or isinstance(recorded_basis, str):
            is_same = basis == recorded_basis
        else:
            is_same = redact_value(to_jsonable(step.call())) == outcome.result
    except Exception as error:
        is_same = outcome.error is not None and Failure.of(error).message == outcome.error.message
    return None if is_same else StepChange(False, f"the documents in the folder {folder.name} have changed")


def _in_one_clause(changes: list[str]) -> str:
    named = list(dict.fromkeys(changes))
    others = len(named) - _MAX_NAMED
    if others > 0:
        named[_MAX_NAMED:] = [f"{others} more {'thing has' if others == 1 else 'things have'} changed"]
    if len(named) == 1:
        return named[0]
    return f"{', '.join(named[:-1])} and {named[-1]}"
