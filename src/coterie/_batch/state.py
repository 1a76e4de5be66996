"""One named batch in a store: its runs so far, what they have spent, and the runs still to make."""

from __future__ import annotations

import asyncio
import logging
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from hashlib import sha256
from typing import Any

from coterie._cluster import cluster_at
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import encode_json, to_jsonable
from coterie._foundation.usage import Usage
from coterie._runtime import Runner, SharedAccount
from coterie._store import RunSummary
from coterie._store.open import StoreName
from coterie._types.budget import Budget, format_amount, require_budget

MAX_AT_ONCE = 1000
# After the batch's name: an arm of a comparison, the task's hash, its sample, and the team's version.
_ROW = re.compile(r"(?P<row>(?:(?P<arm>[^.]+)\.)?[0-9a-f]{12}\.\d+)(?:\.v(?P<version>\d+))?")


class BatchState:
    account: SharedAccount

    def __init__(self, name: str, runner: Runner, budget: Budget | None) -> None:
        self.name, self.runner, self.store = name, runner, runner.store
        self.budget = budget
        self.stopped: str | None = None
        """Why a worker paused a run, where that was for this batch's budget."""
        self.versions: dict[str, int] = {}
        """The newest of each row that has a run, by the id of its first."""
        self.arms: set[str] = set()
        self.spent = Usage()
        """By every run that the batch has ever made."""
        self.bought = Usage()
        """The part of that which was spent just now."""
        self.worked = 0
        """How many runs have stopped just now. One that was only read says nothing of the time to come."""
        self._warned: set[str] = set()
        self._seconds = budget.seconds if budget else None
        self._deadline = self._seconds and asyncio.get_running_loop().time() + self._seconds

    async def read(self) -> None:
        runs: list[RunSummary] = []
        for listing in await self.store.list_runs(prefix=f"{self.name}.", limit=10**9):
            if row := _ROW.fullmatch(listing.id, len(self.name) + 1):
                first = f"{self.name}.{row['row']}"
                self.versions[first] = max(self.versions.get(first, 0), int(row["version"] or 1))
                self.spent += listing.usage
                self.arms.add(row["arm"] or "")
                runs.append(listing)
        if self.budget and self.budget.dollars and self.spent.cost is None:
            raise ConfigError(
                f"What batch {self.name} has cost so far is not known, so it cannot be capped in dollars."
            )
        self.account = await self.runner.open_account(self.name, self.budget, runs)

    def warn(self, text: str) -> None:
        """Once, and not for every row."""
        if text not in self._warned:
            self._warned.add(text)
            logging.getLogger("coterie").warning("%s", text)

    def pay(self, usage: Usage) -> None:
        self.spent += usage
        self.bought += usage

    @property
    def time_left(self) -> float | None:
        return self._deadline and self._deadline - asyncio.get_running_loop().time()

    @property
    def needs(self) -> str | None:
        """Why no further run is begun, if none is."""
        if short := self.account.first_shortfall:
            return f"{short}. To go on, give a larger total, such as '{short.suggested_budget}'."
        if self._seconds and (self.time_left or 0) <= 0:
            return f"Its {format_amount('seconds', self._seconds)} are up."
        return self.stopped


@asynccontextmanager
async def open_batch(
    name: str, store: StoreName, budget: Budget | str | None, temporal: str | None
) -> AsyncIterator[BatchState]:
    """Only one process at a time, since each would count the budget for itself."""
    if not isinstance(name, str) or not re.fullmatch(r"[\w+-]{1,100}", name):
        raise ConfigError(
            f"A batch's id is 1 to 100 letters, digits, hyphens and underscores, not {name!r:.60}."
        )
    cap = None if budget is None else require_budget(budget)
    runner = Runner(store, backend=cluster_at(temporal), ignore_recorded_models=True)
    async with runner, runner.store.exclusive(f"Batch {name}"):
        book = BatchState(name, runner, cap)
        await book.read()
        yield book


def slug(text: str) -> str:
    return re.sub(r"[^\w+-]+", "_", text)[:45] or "_"


def row_keys(tasks: Iterable[Any], values: Mapping[str, Any] | None) -> Iterator[str]:
    """What names a row wherever it stands in its file: its task, and how many of the same came before."""
    seen = Counter[str]()
    given = to_jsonable(dict(sorted(values.items()))) if values else None
    for task in tasks:
        key = sha256(encode_json([task, given] if given else task)).hexdigest()[:12]
        seen[key] += 1
        yield f"{key}.{seen[key]}"


def check_count(name: str, given: Any, most: int) -> None:
    if not isinstance(given, int) or not 1 <= given <= most:
        raise ConfigError(f"{name} is a whole number from 1 to {most:,}, not {given!r:.40}.")
