"""`SharedAccounts`: what the runs of one `Engine` share in order to keep their budgets."""

from __future__ import annotations

from weakref import WeakValueDictionary

from coterie._budget.accounts import SharedAccount
from coterie._budget.named_account import NamedAccount
from coterie._budget.servers import Servers
from coterie._foundation.errors import ConfigError
from coterie._foundation.usage import Usage
from coterie._store import Store
from coterie._store.accounts import Balance, batch_of
from coterie._types.accounts import Per, check_account_name, check_per
from coterie._types.budget import Budget, require_budget
from coterie._types.events import RunStarted


class SharedAccounts:
    """A store's accounts, each opened once, and what it knows of models' servers.

    Every method that takes the name of an account raises `ConfigError` if it cannot be one. All but
    the two that set caps also do if the store has no such account.
    """

    def __init__(self, store: Store) -> None:
        self.servers = Servers(store)
        self._store = store
        self._batches: dict[str, SharedAccount] = {}
        # An application may have an account for each customer, so only those in use are kept.
        self._named = WeakValueDictionary[str, NamedAccount]()

    async def open(self, name: str, new_caps: Budget | None) -> SharedAccount:
        """Return a batch's account, with these caps in place of its stored ones of the same kinds."""
        self._batches[name] = await SharedAccount.open(self._store, name, new_caps)
        return self._batches[name]

    async def of(self, started: RunStarted) -> list[SharedAccount]:
        """Return the accounts that a run spends from, whoever continues it. Its batch's comes first."""
        accounts = []
        batch = batch_of(started)
        if batch:
            if batch not in self._batches:
                self._batches.setdefault(batch, await SharedAccount.open(self._store, batch))
            accounts.append(self._batches[batch])
        if started.account:
            named = self._account(started.account)
            await named.read_caps()
            accounts.append(named)
        return accounts

    async def set_budget(self, name: str, budget: Budget | str, per: Per) -> None:
        """Make an account, or replace its caps of the kinds that `budget` names. Its other caps stay.

        `per` applies to all its caps. Changing it erases no spending: the caps are then set against all that
        was spent in the present day, in the present month or ever, before the change too.

        Raises:
            ConfigError: If an argument makes no sense, a cap is on time, or a cap is in dollars while what
                the period has cost is not known. Nothing is then changed.
        """
        account = self._account(name)
        check_per(per)
        if budget is None:
            raise ConfigError("An account needs a budget, such as '$20'.")
        await account.set_budget(require_budget(budget), per)

    async def set_caps(self, name: str, budget: Budget) -> None:
        """Do as `set_budget` does, and keep the account's period. A new account's caps are for all time."""
        await self._account(name).set_budget(budget, None, keep_period=True)

    async def require(self, name: str) -> Budget:
        """Return an account's caps. The error for an unknown account says how to make one."""
        return await self._account(name).read_caps()

    async def spent(self, name: str) -> Usage:
        """Return what an account has used in the present period. A lost call counts at its worst."""
        return (await self.balance(name)).usage

    async def balance(self, name: str) -> Balance:
        """Return an account's caps, its present period, and what is spent and held in that."""
        return await self._account(name).read_balance()

    def _account(self, name: str) -> NamedAccount:
        check_account_name(name)
        account = self._named.get(name)
        if account is None:
            account = NamedAccount(self._store, name)
            self._named[name] = account
        return account
