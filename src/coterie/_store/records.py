"""The values that pass between a store and its users."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from coterie._foundation.usage import Usage
from coterie._store.ledger_entries import Entry

# The version of the tables, and of the rows in them. A store of a later version is refused.
FORMAT_VERSION = 2
# Every stored status but "done". A run that has one of these may get more events.
UNFINISHED_STATUSES = ("queued", "running", "waiting", "out_of_budget", "failed", "cancelled")


class Lease(NamedTuple):
    """The right to append to one run. The process that has it is the run's holder.

    Attributes:
        id: The run's id.
        number: The run's key in the store's tables.
        epoch: How many times the run has been taken. The store refuses a write under an earlier epoch, so a
            holder that has been replaced can do no harm.
    """

    id: str
    number: int
    epoch: int


@dataclass(slots=True)
class Commit:
    """Packed events that are written together, and the state that they leave their run in.

    Attributes:
        rows: The position, type and JSON of each event.
        blobs: The hash and text of each blob that the rows refer to, unless an earlier commit had it.
        handled_messages: The numbers of the inbox messages that these events deal with, which are deleted.
        spending: What these events add to the ledger.
        at: When the run was last updated, in seconds since the Unix epoch.
        status: The run's status after these events.
        usage: The run's total usage after these events.
    """

    rows: list[tuple[int, str, str]] = field(default_factory=list)
    blobs: list[tuple[str, str]] = field(default_factory=list)
    handled_messages: list[int] = field(default_factory=list)
    spending: list[Entry] = field(default_factory=list)
    at: float = 0.0
    status: str = "running"
    usage: Usage = field(default_factory=Usage)


@dataclass(frozen=True, slots=True)
class RunSummary:
    """A run as a list shows it. `Runner.list_runs` returns these, and `make_deps` is given one.

    To get the run's output or its questions, pass `id` to `Runner.get`.

    Attributes:
        id: The run's id.
        team: The name of its team.
        task: The beginning of its task, as text.
        status: "running", "waiting", "out_of_budget", "done", "failed" or "cancelled", as on a `Run`. It may
            also be "queued", if the run waits for a worker, or "crashed", if its process is gone.
        started: When it began, in seconds since the Unix epoch.
        updated: When it was last written to.
        usage: What it has used so far.
        owner: The person whose data it holds, or None.
        account: The account that it spends from, or None.
        tags: The value of each of its tags, by name.

    Example:
        ```python
        from coterie import RunSummary


        def describe(found: RunSummary) -> str:
            plan = found.tags.get("plan", "free")
            return f"Run {found.id} of {found.owner}, on the {plan} plan, is {found.status}."
        ```
    """

    id: str
    team: str
    task: str
    status: str
    started: float
    updated: float
    usage: Usage
    owner: str | None = None
    account: str | None = None
    tags: dict[str, str] = field(default_factory=dict, hash=False)


class InboxMessage(NamedTuple):
    """An answer or a request to cancel, left for a run because only its holder may write to its journal.

    Attributes:
        at: When it was sent, in seconds since the Unix epoch.
        question: The id of the question that it answers. None asks the holder to cancel the run.
        value: The answer, as JSON data.
        number: Its key in the store, which the store assigns.
    """

    at: float
    question: str | None
    value: Any = None
    number: int = 0
