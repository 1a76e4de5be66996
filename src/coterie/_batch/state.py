"""One named batch in a store: the runs that it has, what they have spent, and whether it may make more."""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import replace
from hashlib import sha256
from typing import Any

from coterie._batch.history import History
from coterie._batch.identity import BatchSource, Identity, identify
from coterie._batch.notes import NoteTaker
from coterie._batch.options import RunOptions
from coterie._batch.signals import deferring_signals
from coterie._batch.stopping import GRACE_SECONDS, Stopper
from coterie._batch.warnings import without_numbers
from coterie._cluster import backend_for
from coterie._fingerprint import ChangeFinder
from coterie._foundation.errors import ConfigError, StoreError
from coterie._foundation.jsonvalue import encode_json, to_jsonable
from coterie._foundation.terminal import escape_for_terminal
from coterie._foundation.usage import Usage
from coterie._runtime import Engine, Observers, SharedAccount
from coterie._store.batches import Batches, lock_name
from coterie._store.open import StoreName
from coterie._types.budget import Budget, format_amount, require_budget

MAX_CONCURRENCY = 1000

_HASH_LENGTH = 12
_BATCH_NAME = re.compile(r"[\w+-]{1,100}")
_NO_OPTIONS = RunOptions()

logger = logging.getLogger("coterie")


class BatchState:
    """What the runs of one batch share. `open_batch` makes one.

    Attributes:
        name: The batch's id, with which the id of each of its runs begins.
        engine: Starts and continues the batch's runs.
        batch_cap: Enforces the batch's caps across the runs.
        options: What each run is given, such as its owner.
        account_caps: The caps of the named account that the runs also spend from, if they have one.
        observers: Tells the caller's `on_event` of the runs' events.
        notes: Tells the store of the rows' numbers, scores and failures, for the viewer.
        history: The runs that each row has had.
        changes: Finds the steps that have changed. What any row has written itself is no change.
        stopper: Stops the runs when the batch is interrupted or its time is up.
        former_keys: The keys that a row had under another task or other values, by its present key.
        notices: What a command should tell the user before the work begins.
        spent: What every run of the batch has used, now or earlier, even if it has been removed.
        bought: The part of `spent` that was used since the batch was opened.
        worked: How many runs have stopped since the batch was opened. A run that was only read is not
            counted, since it says nothing of how long the rest will take.
        reported_shortfall: What a run said when it was paused for this batch's budget. On a cluster, this is
            how the submitter learns that a worker found the budget spent.
    """

    def __init__(
        self,
        identity: Identity,
        engine: Engine,
        history: History,
        changes: ChangeFinder,
        batch_cap: SharedAccount,
        options: RunOptions,
        source: BatchSource,
    ) -> None:
        self.name = identity.id
        self.engine = engine
        self.batch_cap = batch_cap
        self.options = options
        self.account_caps: Budget | None = None
        self.observers = Observers(options.on_event)
        self.notes = NoteTaker(engine.store, identity.id, source, options.owner)
        self.history = history
        self.changes = changes
        self.stopper = Stopper(batch_cap.budget.seconds if batch_cap.budget else None)
        self.former_keys = identity.former_keys
        self.notices = [identity.notice] if identity.notice else []
        self.spent = batch_cap.spent
        self.bought = Usage()
        self.worked = 0
        self.reported_shortfall: str | None = None
        self._warnings: set[str] = set()
        self._has_saved_labels = False

    @property
    def budget(self) -> Budget | None:
        """The caps on all that the batch ever spends, from this call or an earlier one."""
        return self.batch_cap.budget

    @property
    def stored_arms(self) -> set[str]:
        """The arms that had runs in the store when the batch was opened."""
        return self.history.arms

    def first_run_id(self, arm_id: str | None, key: str) -> str:
        """Return the id of a row's first run."""
        if arm_id:
            return f"{self.name}.{arm_id}.{key}"
        return f"{self.name}.{key}"

    def warn(self, text: str) -> None:
        """Log a warning, which may quote a model."""
        logger.warning("%s", escape_for_terminal(text))

    def warn_once(self, text: str) -> None:
        """Log a warning, unless another row has already led to the same one."""
        if not self.has_warned(text):
            self._warnings.add(without_numbers(text))
            self.warn(text)

    def has_warned(self, text: str) -> bool:
        """Return whether `warn_once` has logged this text, perhaps with other numbers in it."""
        return without_numbers(text) in self._warnings

    def add_usage(self, usage: Usage) -> None:
        """Count a call that one of the runs has just paid for."""
        self.spent += usage
        self.bought += usage

    def interrupt(self) -> str:
        """Start nothing new, and give the work under way some time to end. Return what to tell the user."""
        if self.engine.is_remote:
            self.stopper.interrupt(grace=0)
            return "Stopping. The workers will finish the rows that they have, and begin no others."
        self.stopper.interrupt(GRACE_SECONDS)
        return (
            f"Stopping. Nothing new is begun, and the calls under way have {GRACE_SECONDS:g} s to finish. "
            "Interrupt again to stop at once, and lose them."
        )

    async def save_labels(self) -> None:
        """Bind the batch to its owner and account. This awaits a first run, so a refused call binds none."""
        if not self._has_saved_labels:
            store = self.engine.store
            await store.submit(Batches(store.database).add_labels, self.name, self.options.labels)
            self._has_saved_labels = True

    async def check_lock(self) -> None:
        """Raise `StoreError` if another process took the batch while this one had lost its connection."""
        store = self.engine.store
        if store.is_shared and await store.submit(store.database.has_lost, lock_name(self.name)):
            raise StoreError(
                f"Another process began to run batch {self.name} while this one had lost its connection to "
                f"{store.name}, so this one has stopped. What it recorded is kept."
            )

    @property
    def is_interrupted(self) -> bool:
        return self.stopper.is_interrupted

    @property
    def can_start_runs(self) -> bool:
        return not self.is_interrupted and not self.needs

    @property
    def needs(self) -> str | None:
        """Why the budget lets no further run begin, or None while it does."""
        shortfall = self.batch_cap.first_shortfall
        if shortfall:
            # The calls that were under way when it arose have ended since.
            spent = {
                "dollars": self.spent.cost or 0.0,
                "tokens": self.spent.tokens,
                "calls": self.spent.calls,
            }
            shortfall = replace(shortfall, used=max(shortfall.used, spent[shortfall.unit]))
            return f"{shortfall}. To go on, give a larger total, such as '{shortfall.suggested_budget}'."
        if self.budget and self.budget.seconds and self.stopper.is_out_of_time:
            return f"Its {format_amount('seconds', self.budget.seconds)} are up."
        return self.reported_shortfall


@asynccontextmanager
async def open_batch(
    id: str | None,
    store: StoreName,
    budget: Budget | str | None,
    temporal: str | None,
    source: BatchSource,
    options: RunOptions = _NO_OPTIONS,
) -> AsyncIterator[BatchState]:
    """Open the batch with this id, or else that of `source`. Other processes are kept from it meanwhile."""
    if id is not None and not (isinstance(id, str) and _BATCH_NAME.fullmatch(id)):
        raise ConfigError(
            f"A batch's id is 1 to 100 letters, digits, hyphens and underscores, not {id!r:.60}."
        )
    given_budget = None if budget is None else require_budget(budget)
    options = options.checked()
    source = source._replace(name=source.name + options.id_suffix)
    async with Engine(store, backend=backend_for(temporal), ignore_recorded_models=True) as engine:
        # Finding the batch writes to the store, so whatever can be refused before that is.
        await engine.check_options(options.account, options.deps)
        database = engine.store.database
        identity = await engine.store.submit(identify, database, id, source, options)
        async with engine.store.exclusive(lock_name(identity.id)):
            labels = await engine.store.submit(Batches(database).labels, identity.id)
            options = options.within_batch(identity.id, labels)
            state = await _load(identity, engine, given_budget, options, source)
            async with aclosing(state.observers):
                with closing(state.stopper), deferring_signals(lambda: state.warn(state.interrupt())):
                    yield state
                    await state.notes.write()


async def _load(
    identity: Identity, engine: Engine, given_budget: Budget | None, options: RunOptions, source: BatchSource
) -> BatchState:
    """Find a batch's earlier runs in the store, and open its cap."""
    store = engine.store
    runs = await store.list_runs(prefix=f"{identity.id}.")
    batches = Batches(store.database)
    history = History(store, runs, options.owner, await store.submit(batches.removed_runs, identity.id))
    changes = ChangeFinder(await store.submit(batches.step_outcomes, identity.id, options.owner))
    batch_cap = await engine.open_account(identity.id, given_budget)
    state = BatchState(identity, engine, history, changes, batch_cap, options, source)
    if options.account:
        state.account_caps = await engine.accounts.require(options.account)
    if identity.warning:
        state.warn(identity.warning)
    if batch_cap.budget and batch_cap.budget != given_budget:
        state.notices.append(
            f"Batch {state.name} keeps its earlier caps, and so is capped at {batch_cap.budget}. "
            "To raise a cap, pass --budget."
        )
    return state


def row_keys(
    tasks: Iterable[Any],
    values: Mapping[str, Any] | None,
    users: Sequence[str] = (),
    own_values: Sequence[Mapping[str, Any]] = (),
) -> Iterator[str]:
    """Yield each row's key: a hash of its task and the values, and which occurrence of that task it is.

    A key does not depend on the row's position, so a file can be reordered or extended between two calls.
    `users` has each row's user, if the rows have their own, and `own_values` its own values.
    """
    occurrences = Counter[str]()
    sorted_values = to_jsonable(dict(sorted(values.items()))) if values else None
    for position, task in enumerate(tasks):
        identity = [task, sorted_values] if sorted_values else task
        if own_values and own_values[position]:
            identity = {"values": to_jsonable(sorted(own_values[position].items())), "work": identity}
        if users:
            identity = {"user": users[position], "work": identity}
        task_hash = sha256(encode_json(identity)).hexdigest()[:_HASH_LENGTH]
        occurrences[task_hash] += 1
        yield f"{task_hash}.{occurrences[task_hash]}"
