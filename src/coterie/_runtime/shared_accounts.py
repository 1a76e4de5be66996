"""`SharedAccounts`: what the runs of one `Engine` share in order to keep their budgets."""

from __future__ import annotations

from coterie._budget.accounts import SharedAccount
from coterie._budget.servers import Servers
from coterie._store import Store
from coterie._store.accounts import account_of
from coterie._types.budget import Budget
from coterie._types.events import RunStarted


class SharedAccounts:
    """A store's accounts, each opened once, and what it knows of models' servers."""

    def __init__(self, store: Store) -> None:
        self.servers = Servers(store)
        self._store = store
        self._opened: dict[str, SharedAccount] = {}

    async def open(self, name: str, new_caps: Budget | None) -> SharedAccount:
        """Return an account, with these caps in place of its stored ones of the same kinds."""
        self._opened[name] = await SharedAccount.open(self._store, name, new_caps)
        return self._opened[name]

    async def of(self, started: RunStarted) -> SharedAccount | None:
        """Return the account that a run spends from, whoever continues it."""
        name = account_of(started)
        if not name:
            return None
        if name in self._opened:
            return self._opened[name]
        return self._opened.setdefault(name, await SharedAccount.open(self._store, name))
