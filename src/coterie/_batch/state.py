"""One named batch in a store: the runs that it has, what they have spent, and whether it may make more.

A batch has no record of its own. It is found again by the ids of its runs, so their form is fixed:

    <batch>.[<arm>.]<hash of the task>.<occurrence>[.v<version>]

Only the runs of a comparison have an arm. The hash and the occurrence together are the row's key. The version
counts a row's runs, since a row is run afresh when its team changes. The first run has no suffix.
"""

from __future__ import annotations

import asyncio
import logging
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from hashlib import sha256
from typing import Any

from coterie._cluster import backend_for
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import encode_json, to_jsonable
from coterie._foundation.usage import Usage
from coterie._runtime import Runner, SharedAccount
from coterie._store import RunSummary
from coterie._store.open import StoreName
from coterie._tables.table import Table
from coterie._types.budget import Budget, format_amount, require_budget

MAX_CONCURRENCY = 1000

_HASH_LENGTH = 12
_MAX_SLUG_LENGTH = 45
_BATCH_NAME = re.compile(r"[\w+-]{1,100}")
_ID_AFTER_BATCH_NAME = re.compile(r"(?P<row>(?:(?P<arm>[^.]+)\.)?[0-9a-f]{12}\.\d+)(?:\.v(?P<version>\d+))?")

logger = logging.getLogger("coterie")


class BatchState:
    """What the runs of one batch share. `open_batch` makes one.

    Attributes:
        name: The batch's id, with which the id of each of its runs begins.
        runner: Starts and continues the batch's runs.
        budget: The cap on all that the batch ever spends, if there is one.
        account: Enforces that cap across the runs.
        newest_versions: The newest version of each row that has a run, by the id of the row's first run.
        stored_arms: The arms that had runs in the store when the batch was opened.
        spent: What every run of the batch has used, now or earlier.
        bought: The part of `spent` that was used since the batch was opened.
        worked: How many runs have stopped since the batch was opened. A run that was only read is not
            counted, since it says nothing of how long the rest will take.
        reported_shortfall: What a run said when it was paused for this batch's budget. On a cluster, this is
            how the submitter learns that a worker found the budget spent.
    """

    account: SharedAccount

    def __init__(self, name: str, runner: Runner, budget: Budget | None) -> None:
        self.name = name
        self.runner = runner
        self.budget = budget
        self.newest_versions: dict[str, int] = {}
        self.stored_arms: set[str] = set()
        self.spent = Usage()
        self.bought = Usage()
        self.worked = 0
        self.reported_shortfall: str | None = None
        self._warnings: set[str] = set()
        self._opened_at = asyncio.get_running_loop().time()
        self._max_seconds = budget.seconds if budget else None

    async def load(self) -> None:
        """Find the batch's earlier runs in the store, and open its account with what they used."""
        prefix = f"{self.name}."
        earlier_runs: list[RunSummary] = []
        for summary in await self.runner.store.list_runs(prefix=prefix):
            match = _ID_AFTER_BATCH_NAME.fullmatch(summary.id, len(prefix))
            if match is None:
                continue
            first_id = prefix + match["row"]
            version = int(match["version"] or 1)
            self.newest_versions[first_id] = max(self.newest_versions.get(first_id, 0), version)
            if match["arm"]:
                self.stored_arms.add(match["arm"])
            self.spent += summary.usage
            earlier_runs.append(summary)

        if self.budget and self.budget.dollars and self.spent.cost is None:
            raise ConfigError(
                f"What batch {self.name} has cost so far is not known, so it cannot be capped in dollars."
            )
        self.account = await self.runner.open_account(self.name, self.budget, earlier_runs)

    def first_run_id(self, arm_id: str | None, key: str) -> str:
        """Return the id of a row's first run."""
        if arm_id:
            return f"{self.name}.{arm_id}.{key}"
        return f"{self.name}.{key}"

    def warn_once(self, text: str) -> None:
        """Log a warning, unless another row has already led to the same one."""
        if text not in self._warnings:
            self._warnings.add(text)
            logger.warning("%s", text)

    def add_usage(self, usage: Usage) -> None:
        """Count a call that one of the runs has just paid for."""
        self.spent += usage
        self.bought += usage

    @property
    def seconds_left(self) -> float | None:
        """The time until the batch must stop, or None if its budget does not cap time."""
        if self._max_seconds is None:
            return None
        elapsed = asyncio.get_running_loop().time() - self._opened_at
        return self._max_seconds - elapsed

    @property
    def is_out_of_time(self) -> bool:
        seconds_left = self.seconds_left
        return seconds_left is not None and seconds_left <= 0

    @property
    def needs(self) -> str | None:
        """Why the budget lets no further run begin, or None while it does."""
        shortfall = self.account.first_shortfall
        if shortfall:
            return f"{shortfall}. To go on, give a larger total, such as '{shortfall.suggested_budget}'."
        if self._max_seconds and self.is_out_of_time:
            return f"Its {format_amount('seconds', self._max_seconds)} are up."
        return self.reported_shortfall


@asynccontextmanager
async def open_batch(
    name: str, store: StoreName, budget: Budget | str | None, temporal: str | None
) -> AsyncIterator[BatchState]:
    """Open a batch, new or not. It is locked meanwhile, since two processes would each count the budget."""
    if not isinstance(name, str) or not _BATCH_NAME.fullmatch(name):
        raise ConfigError(
            f"A batch's id is 1 to 100 letters, digits, hyphens and underscores, not {name!r:.60}."
        )
    parsed_budget = None if budget is None else require_budget(budget)
    runner = Runner(store, backend=backend_for(temporal), ignore_recorded_models=True)
    async with runner, runner.store.exclusive(f"Batch {name}"):
        state = BatchState(name, runner, parsed_budget)
        await state.load()
        yield state


def slug(text: str) -> str:
    """Return a form of a name that can be part of a run's id."""
    return re.sub(r"[^\w+-]+", "_", text)[:_MAX_SLUG_LENGTH] or "_"


def table_slug(table: Table) -> str:
    """Return the part of a batch's default id that names its data."""
    if table.path is None:
        return "rows"
    return slug(table.path.stem)


def row_keys(tasks: Iterable[Any], values: Mapping[str, Any] | None) -> Iterator[str]:
    """Yield each row's key: a hash of its task and the values, and which occurrence of that task it is.

    A key does not depend on the row's position, so a file can be reordered or extended between two calls.
    """
    occurrences = Counter[str]()
    sorted_values = to_jsonable(dict(sorted(values.items()))) if values else None
    for task in tasks:
        identity = [task, sorted_values] if sorted_values else task
        task_hash = sha256(encode_json(identity)).hexdigest()[:_HASH_LENGTH]
        occurrences[task_hash] += 1
        yield f"{task_hash}.{occurrences[task_hash]}"


def versioned_id(first_id: str, version: int) -> str:
    """Return the id of a row's run, given that of its first. Versions count from 1."""
    if version == 1:
        return first_id
    return f"{first_id}.v{version}"
