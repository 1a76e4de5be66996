"""`History`: the runs that the rows of a batch have had."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from coterie._store import RunSummary, Store
from coterie._store.batches import STEP_SINCE_BACKUP, first_side_effect, parse_row_run_id


def versioned_id(first_id: str, version: int) -> str:
    """Return the id of a row's run, given that of its first. Versions count from 1."""
    if version == 1:
        return first_id
    return f"{first_id}.v{version}"


class History:
    """The runs of each row of a batch. A row is named by the id of its first run.

    Args:
        store: Where the runs are.
        runs: The runs whose ids begin with the batch's.
        owner: The batch's owner. Any other's run is none of its rows, whatever its id.
        removed: The name of a step with a side effect, by the id of each removed run that had one.

    Attributes:
        stored: The batch's runs as they stood when it was opened, by id.
        arms: The arms of a comparison that had runs then.
        keys: The keys of the rows that had runs then.
    """

    def __init__(
        self, store: Store, runs: Sequence[RunSummary], owner: str | None, removed: Mapping[str, str]
    ) -> None:
        self.stored: dict[str, RunSummary] = {}
        self.arms: set[str] = set()
        self.keys: set[str] = set()
        self._store = store
        self._removed = removed
        self._newest_versions: dict[str, int] = {}
        self._started: set[str] = set()
        self._foreign = {run.id for run in runs if run.owner != owner}

        for run in runs:
            parts = parse_row_run_id(run.id)
            if parts and run.id not in self._foreign:
                self.stored[run.id] = run
                self.keys.add(parts.key)
                if parts.arm:
                    self.arms.add(parts.arm)
        for id in [*self.stored, *removed]:
            parts = parse_row_run_id(id)
            assert parts
            self._newest_versions[parts.first_id] = max(self._newest_version(parts.first_id), parts.version)

    def newest_run(self, first_id: str) -> str | None:
        """Return the id of a row's newest run that has not been removed, or None if it has none."""
        return next((id for id in self._ids(first_id) if id in self.stored or id in self._started), None)

    def newest_done_run(self, first_id: str) -> str | None:
        """Return the id of a row's newest run that was done when the batch was opened."""
        return next((id for id in self._ids(first_id) if self.was_done(id)), None)

    def was_done(self, id: str) -> bool:
        """Return whether a run was done when the batch was opened."""
        return id in self.stored and self.stored[id].status == "done"

    def was_removed(self, first_id: str) -> bool:
        """Return whether a row's newest run had a side effect, and has been removed."""
        id = next(self._ids(first_id), None)
        return id in self._removed and id not in self.stored

    def next_run_id(self, first_id: str) -> str:
        """Return the id for a new run of a row, which from now on is the row's newest."""
        version = self._newest_version(first_id) + 1
        while versioned_id(first_id, version) in self._foreign:
            version += 1
        self._newest_versions[first_id] = version
        id = versioned_id(first_id, version)
        self._started.add(id)
        return id

    def note_foreign(self, id: str) -> None:
        """Take note that another owner's run has taken an id since the batch was opened."""
        self._foreign.add(id)

    async def side_effect(self, first_ids: Sequence[str]) -> str | None:
        """Return the name of a step that is not idempotent and that any run of these rows has begun."""
        for first_id in first_ids:
            for id in self._ids(first_id):
                step = self._removed.get(id) or first_side_effect(await self._store.read(id))
                if not step and await self._store.is_restored(id):
                    step = STEP_SINCE_BACKUP
                if step:
                    return step
        return None

    def _newest_version(self, first_id: str) -> int:
        return self._newest_versions.get(first_id, 0)

    def _ids(self, first_id: str) -> Iterator[str]:
        """Yield each id that a row's runs have had, newest first."""
        for version in range(self._newest_version(first_id), 0, -1):
            id = versioned_id(first_id, version)
            if id not in self._foreign or id in self._removed:
                yield id
