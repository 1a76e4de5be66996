"""`NamedAccount`: a shared account that a user has made and named, whose caps may be for a day or a month."""

from __future__ import annotations

import shlex

from coterie._budget.accounts import SharedAccount
from coterie._budget.ledger import Shortfall
from coterie._foundation.errors import ConfigError
from coterie._store import Store
from coterie._store.accounts import Balance, named_key
from coterie._store.records import FORMAT_VERSION
from coterie._types.accounts import Per
from coterie._types.budget import Budget, overlay_budget, require_budget


class NamedAccount(SharedAccount):
    """The account that runs record as `RunStarted.account`. It exists once it has been given caps."""

    def __init__(self, store: Store, name: str) -> None:
        super().__init__(store, name, None)
        self._key = named_key(name)
        self._title = f"Account {name!r}"

    async def read_balance(self) -> Balance:
        """Return how the account stands. Raises `ConfigError` if the store has no such account."""
        return await self._store.submit(self._read_existing_balance)

    async def read_caps(self) -> Budget:
        """Bring `budget` up to date and return it. Raises `ConfigError` if the store has no such account."""
        self.budget = require_budget(await self._store.submit(self._existing_caps))
        return self.budget

    async def set_budget(self, budget: Budget, per: Per, *, keep_period: bool = False) -> None:
        """Store these caps in place of those of the same kinds, and the period that all the caps are for.

        Raises:
            ConfigError: If a cap is on time, or is in dollars while the period's cost is not known.
        """
        if budget.seconds is not None:
            raise ConfigError(
                "An account caps dollars, tokens and calls, and not time. Give each run a budget in seconds."
            )
        await self._store.submit(self._write_budget, budget, per, keep_period)

    def _remember(self, shortfall: Shortfall) -> Shortfall:
        shortfall.is_shared = True
        shortfall.account = self.name
        shortfall.period = self._period
        return shortfall

    # The methods below run on the store's thread.

    def _existing_caps(self) -> str:
        caps = None
        if self._store.database.stored_format() == FORMAT_VERSION:
            caps = self._tables.caps(self._key)
        if caps is None:
            raise ConfigError(
                f"There is no account {self.name!r} in {self._store.name}. To make it, call "
                f"`await runner.set_budget({self.name!r}, '$20', per='day')`, or run "
                f"`coterie account {shlex.quote(self.name)} --budget '$20' --per day`."
            )
        return caps

    def _read_existing_balance(self) -> Balance:
        self._existing_caps()
        return self._read_balance()

    def _write_budget(self, budget: Budget, per: Per, keep_period: bool) -> None:
        with self._store.database.transaction():
            self._tables.add(self._key)
            if not keep_period:
                self._tables.set_per(self._key, per)
            balance = self._tables.lock_balance(self._key)
            stored = require_budget(balance.caps) if balance.caps else None
            caps = overlay_budget(stored, budget) or budget
            if caps.dollars and balance.has_unpriced:
                when = f"this {balance.period.per}" if balance.period else "so far"
                raise ConfigError(
                    f"What account {self.name!r} has cost {when} is not known, since a model had no price. "
                    "Cap its tokens or calls instead of dollars, or cap it for a period without such calls."
                )
            self._tables.set_caps(self._key, str(caps))
