"""`NamedAccount`: a shared account that a user has made and named, whose caps may be for a day or a month.

Asking the store for room costs a call a transaction of its own. While an account is far from its caps, a
model call skips that and takes its room on trust. The transaction that commits its reservation then reads the
balance, with that reservation in it, and the request is sent only if the balance is within the caps.
"""

from __future__ import annotations

from typing import NamedTuple

from coterie._budget.accounts import Settlement, SharedAccount
from coterie._budget.estimate import CallEstimate
from coterie._budget.ledger import Hold, Shortfall, WorstCase, is_within
from coterie._foundation.errors import ConfigError
from coterie._foundation.shell import join_command
from coterie._foundation.usage import Usage
from coterie._store import Lease, Store
from coterie._store.accounts import Balance, BalanceCheck, named_key
from coterie._store.records import FORMAT_VERSION
from coterie._types.accounts import Per, Period
from coterie._types.budget import Budget, overlay_budget, require_budget

# Room is taken on trust only by a balance that had room for this many such calls. So it is rare that a call
# is not confirmed, and has to reserve again.
_CALLS_TO_SPARE = 20


class _Seen(NamedTuple):
    """The balance that was last read, and its caps."""

    balance: Balance
    budget: Budget


class _Trust(NamedTuple):
    """What a call relied on in taking room, and its entry among the store's `balance_checks`."""

    seen: _Seen
    key: tuple[str, int, str]
    check: BalanceCheck


class NamedAccount(SharedAccount):
    """The account that runs record as `RunStarted.account`. It exists once it has been given caps."""

    def __init__(self, store: Store, name: str) -> None:
        super().__init__(store, name, None)
        self._key = named_key(name)
        self._title = f"Account {name!r}"
        self._seen: _Seen | None = None
        self._checks = store.database.balance_checks
        self._unconfirmed: dict[Hold, _Trust] = {}
        self._period: Period | None = None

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

    def hold_on_trust(self, worst_case: WorstCase, estimate: CallEstimate, lease: Lease) -> Hold | None:
        seen = self._seen
        if seen is None or self._claims:
            return None
        if seen.budget.dollars and not worst_case.input_cost:
            return None  # The model may have no price, which `hold` refuses.
        usage = worst_case.usage(worst_case.max_output)
        count = _CALLS_TO_SPARE + len(self._unconfirmed)
        to_spare = Usage(count, count * usage.tokens, cost=count * (usage.cost or 0.0))
        if not is_within(seen.budget, seen.balance.spent + seen.balance.held + to_spare):
            return None
        hold = Hold((), worst_case, worst_case.max_output, usage=usage)
        trust = _Trust(seen, (self._key, lease.number, estimate.path), BalanceCheck())
        self._unconfirmed[hold] = trust
        self._checks[trust.key] = trust.check
        return hold

    def confirm(self, hold: Hold) -> bool:
        trust = self._end_trust(hold)
        if trust is None:
            return True
        balance = trust.check.balance
        seen = trust.seen
        # Other caps may count what the call was not measured for, such as the dollars of an unpriced model.
        has_same_caps = balance is not None and balance.caps == seen.balance.caps
        if balance and has_same_caps and is_within(seen.budget, balance.spent + balance.held):
            self._seen = _Seen(balance, seen.budget)
            return True
        self._seen = None
        return False

    def settle(self, hold: Hold, settlement: Settlement) -> None:
        self._end_trust(hold)
        super().settle(hold, settlement)

    def _end_trust(self, hold: Hold) -> _Trust | None:
        trust = self._unconfirmed.pop(hold, None)
        if trust:
            self._checks.pop(trust.key, None)
        return trust

    def _note_balance(self, balance: Balance) -> None:
        assert self.budget
        self._period = balance.period
        self._seen = _Seen(balance, self.budget)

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
                f"`{join_command(['coterie', 'account', self.name, '--budget', '$20', '--per', 'day'])}`.",
                code="no_such_account",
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
