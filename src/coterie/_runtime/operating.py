"""The methods with which a `Runner` looks after its store."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._operations.backup import back_up, backup_path
from coterie._operations.erasure import Erasure, summary_of
from coterie._operations.person import name_person, survey
from coterie._operations.removal import plan_pruning, prune
from coterie._operations.restore import check_backup, restore
from coterie._operations.usage import UsageQuery, as_data, read_usage
from coterie._runtime.open_runner import OpenRunner
from coterie._team.step_resources import current_resources


class StoreOperations(ABC):
    """The part of `Runner` that reports spend, removes and erases, backs up and restores."""

    @property
    @abstractmethod
    def _open(self) -> OpenRunner:
        """What the runner has while it is open."""

    async def usage(
        self,
        *,
        by: str | Sequence[str] = "model",
        since: str | timedelta | date | None = None,
        until: str | timedelta | date | None = None,
        owner: str | None = None,
        account: str | None = None,
    ) -> list[dict[str, Any]]:
        """Report what has been spent, by runs that have been removed or erased too.

        Args:
            by: What to group by: any of "day", "model", "team", "agent", "owner", "account" and "tag:NAME".
                With an empty list, the report is one total.
            since: The first day, as an age such as "30d" or as a date. Days are whole, and in UTC.
            until: The last day, which is included.
            owner: Count only this owner's runs.
            account: Count only what this account paid for.

        Returns:
            A dict for each group, as `coterie usage --json` prints them. It has the keys of `by`, which are
                None where a call had no such label, and `calls`, `input_tokens`, `output_tokens` and `cost`.
                The other keys say what was estimated, unpriced, cached and reused.

        Raises:
            ConfigError: For a mistake in an argument.

        Example:
            ```python
            import asyncio

            from coterie import Agent, Runner


            async def main():
                async with Runner() as runner:
                    await runner.run(Agent("poet"), "Describe the sea.", owner="u17")
                    for row in await runner.usage(by=["owner", "model"], since="30d"):
                        print(row["owner"], row["model"], row["calls"], row["cost"])


            asyncio.run(main())
            ```
        """
        query = UsageQuery.of(by, since, until, owner, account)
        store = self._open.engine.store
        return as_data(query.keys, await self._open.call(lambda: read_usage(store, query)))

    async def rm(
        self,
        *,
        older_than: str | timedelta | date,
        status: str | Sequence[str] = "done",
        dry_run: bool = False,
    ) -> list[str]:
        """Remove old runs, while others go on. Their spend and their memories stay.

        Args:
            older_than: An age such as "30d", or a date. A run is as old as its last event.
            status: The statuses of the runs to remove, or "all" for any run that is not running.
            dry_run: Whether only to say what would be removed.

        Returns:
            The ids of the runs that were removed. One that an unfinished rerun or a running batch needs is
                spared.

        Raises:
            ConfigError: For a mistake in an argument.

        Example:
            ```python
            import asyncio

            from coterie import Runner


            async def main():
                async with Runner() as runner:
                    removed = await runner.rm(older_than="90d", status=["done", "cancelled"])
                    print(len(removed))


            asyncio.run(main())
            ```
        """
        store = self._open.engine.store

        async def remove() -> list[str]:
            plan = await plan_pruning(store, older_than, status)
            return list(plan.statuses) if dry_run else await prune(store, plan)

        return await self._open.call(remove)

    async def erase(
        self,
        *,
        owner: str | Sequence[str] | None = None,
        chat: str | Sequence[str] | None = None,
        scope: str | Sequence[str] | None = None,
        dry_run: bool = False,
    ) -> dict[str, Any]:
        """Erase a person's runs, chats and memories from the store's files. Their runs are stopped first.

        Their spend is kept, without their name. Other runs wait while the files are rewritten.

        Args:
            owner: The whole name of an owner, or several. With `chat`, it only says whose chat is meant.
            chat: The whole name of a chat, or several.
            scope: The whole name of a memory's scope, or several. The runs that used it go too, unless they
                are another owner's or another user's.
            dry_run: Whether only to say what would be erased.

        Returns:
            A dict with the ids of the `runs` and `batches`, the names of the `scopes` and `accounts`,
                and the number of `memories` that were erased. `still_in` has the ids of the runs that stay,
                and had read some of those memories.

        Raises:
            ConfigError: If nobody is named, several owners have a chat of that name, or a tool calls this.
            StoreError: If the erasure could not be finished. The same call again finishes it.

        Example:
            ```python
            import asyncio

            from coterie import Agent, Runner


            async def main():
                async with Runner() as runner:
                    run = await runner.run(Agent("poet"), "Describe the sea.", owner="u17")
                    erased = await runner.erase(owner="u17")
                    assert run.id in erased["runs"]


            asyncio.run(main())
            ```
        """
        if current_resources.get() and not dry_run:
            raise ConfigError("erase is for your application to call outside any run, since it stops runs.")
        opened = self._open
        store = opened.engine.store

        async def cancel(id: str) -> None:
            await opened.engine.cancel(id, opened.observers.feed())

        async def erase() -> dict[str, Any]:
            person = await name_person(store, owner, chat, scope)
            found = await survey(store, person)
            return dict(
                summary_of(found) if dry_run else await Erasure(store, person, cancel).carry_out(found)
            )

        return await opened.call(erase)

    async def backup(self, file: str | os.PathLike[str]) -> int:
        """Write the whole store to one file, as it was at one moment, while runs go on.

        Args:
            file: Where to write it. An earlier backup there is replaced once the new one is whole.

        Returns:
            The number of runs in the backup.

        Raises:
            ConfigError: If the store is empty, or `file` exists and is not a backup.
            StoreError: If the store cannot be read, or the file cannot be written.

        Example:
            ```python
            import asyncio

            from coterie import Agent, Runner


            async def main():
                async with Runner() as runner:
                    await runner.run(Agent("poet"), "Describe the sea.")
                    await runner.backup("monday.backup")


            asyncio.run(main())
            ```
        """
        store = self._open.engine.store
        header = await self._open.call(lambda: back_up(store, backup_path(file)))
        return header.count("runs")

    async def restore(self, file: str | os.PathLike[str]) -> int:
        """Fill this runner's store, which must be empty, from a backup of any kind of store.

        A run that was unfinished may have gone on since, so it asks before each side effect.

        Args:
            file: The backup.

        Returns:
            The number of runs that were restored.

        Raises:
            ConfigError: If the store is not empty, or the backup is cut short, damaged or from a newer
                Coterie. Nothing is then written.

        Example:
            ```python
            import asyncio

            from coterie import Agent, Runner


            async def main():
                async with Runner("old.db") as runner:
                    await runner.run(Agent("poet"), "Describe the sea.")
                    await runner.backup("monday.backup")
                async with Runner("new.db") as runner:
                    assert await runner.restore("monday.backup") == 1


            asyncio.run(main())
            ```
        """
        path = backup_path(file)
        store = self._open.engine.store

        async def check_and_restore() -> int:
            await check_backup(path)
            restored = await restore(store, path)
            return restored.header.count("runs")

        return await self._open.call(check_and_restore)
