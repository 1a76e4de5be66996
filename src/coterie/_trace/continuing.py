"""What takes a stopped run further: a command of its store and shell, or a call for its program."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from coterie._foundation.shell import join_command
from coterie._store.accounts import batch_of
from coterie._store.chats import chat_of
from coterie._store.open import StoreName, public_name
from coterie._types.record import RunRecord
from coterie._types.stop_reason import StopReason, stop_reason

if TYPE_CHECKING:
    from coterie._store.batch_notes import BatchCall
    from coterie._trace.surroundings import RowPlace, Surroundings


class NextStep(NamedTuple):
    """One thing to do. If there is `code` to paste, `text` leads up to it, and `aside` follows it."""

    text: str
    code: str = ""
    aside: str = ""

    def __str__(self) -> str:
        line = f"{self.text}: {self.code}" if self.code else self.text
        return f"{line} ({self.aside})" if self.aside else line


def format_command(*words: str, store: StoreName) -> str:
    """Return a `coterie` command that can be pasted into a shell, without any password in its store's URL."""
    command = ["coterie", *words]
    if store:
        command += ["--store", public_name(store)]
    return join_command(command)


class Commands:
    """Writes the commands that act on one run."""

    resume_aside = ""
    rerun_aside = "--from PATH also redoes a step"

    def __init__(self, id: str, store: StoreName, temporal: str | None) -> None:
        self._id = id
        self._store = store
        self._cluster_option = ["--temporal", temporal] if temporal else []

    def resume(self, budget: str | None = None) -> str:
        options = ["--budget", budget] if budget else []
        return self._command("resume", self._id, *options, *self._cluster_option)

    def resume_changed(self) -> str:
        return self._command("resume", self._id, "--allow-changes", *self._cluster_option)

    def rerun(self) -> str:
        return self._command("rerun", self._id, *self._cluster_option)

    def raise_caps(self, account: str, caps: str, per: str | None) -> str:
        """The command keeps the account's period without being told of it."""
        return self._command("account", account, "--budget", caps)

    def _command(self, name: str, subject: str, *options: str) -> str:
        if subject.startswith("-"):  # It would be taken for an option.
            return f"{format_command(name, *options, store=self._store)} {join_command(['--', subject])}"
        return format_command(name, subject, *options, store=self._store)


class Calls:
    """Writes the Python that acts on one run."""

    resume_aside = "with the run's own team, and any deps"
    rerun_aside = "with the run's own task"

    def __init__(self, id: str, store: str | None, temporal: str | None) -> None:
        self._id = id
        given = {"store": store, "temporal": temporal}
        options = ", ".join(f"{name}={value!r}" for name, value in given.items() if value)
        self._opening = f"async with Runner({options}) as runner:\n    "

    def resume(self, budget: str | None = None) -> str:
        option = f", budget={budget!r}" if budget else ""
        return f"{self._opening}run = await runner.resume(team, {self._id!r}{option})"

    def resume_changed(self) -> str:
        return f"{self._opening}run = await runner.resume(team, {self._id!r}, allow_changes=True)"

    def rerun(self) -> str:
        return f"{self._opening}run = await runner.run(team, task, reuse={self._id!r})"

    def raise_caps(self, account: str, caps: str, per: str | None) -> str:
        return f"{self._opening}await runner.set_budget({account!r}, {caps!r}, per={per!r})"


def own_steps(
    record: RunRecord, way: Commands | Calls, account_per: str | None = None, lead_in: str = "To go on"
) -> list[NextStep]:
    """Return what continues a run by itself. `lead_in` is for one that lacks nothing but answers."""
    reason = stop_reason(record.ended)
    if reason is StopReason.ACCOUNT_BUDGET:
        return [
            _raise_caps(record, way, account_per),
            NextStep("Once it has room", way.resume(), way.resume_aside),
        ]
    if reason is StopReason.SHARED_BUDGET:
        batch = batch_of(record.started)
        raise_cap = f"repeat the command of batch {batch} with --budget '{record.suggested_budget}'"
        if isinstance(way, Calls):
            raise_cap = f"repeat the call of batch {batch} with budget={record.suggested_budget!r}"
        if record.id.startswith(f"{batch}."):
            return [NextStep(f"The cap is on its whole batch. To go on with a larger total, {raise_cap}")]
        return [
            NextStep(f"It shares a batch's cap. For a larger total, {raise_cap}"),
            NextStep("Then", way.resume()),
        ]
    if record.suggested_budget:
        return [
            NextStep("To go on with a larger total", way.resume(record.suggested_budget), way.resume_aside)
        ]
    if record.status == "failed":
        steps = [NextStep("To try again", way.resume(), way.resume_aside)] if record.can_retry else []
        return [*steps, NextStep("After changing the team", way.rerun(), way.rerun_aside)]
    return [NextStep(lead_in, way.resume(), way.resume_aside)]


def next_steps(record: RunRecord, around: Surroundings) -> list[NextStep]:
    """Return what continues a run, in the way in which it was begun. One that needs nothing has no steps."""
    if around.status in ("done", "running", "queued"):
        return []
    row = around.row
    if row and row.replaced_by:
        return [NextStep(f"Its row has had a newer run, {row.replaced_by}, which is the one that goes on.")]
    if row and row.call and row.number is None and not row.arm:
        return [NextStep(f"Its row was not in the data when batch {row.batch} was last run.")]

    balance = around.account_balance
    account_per = balance.period.per if balance and balance.period else None
    way = _way_of(record, around)
    if row and row.call and row.call.command:
        steps = _steps_of_row(record, row, row.call, around)
    elif row and row.arm:
        steps = [NextStep(f"It goes on when the command or the call of {row.batch} is given again.")]
        if stop_reason(record.ended) is StopReason.SHARED_BUDGET:
            steps = own_steps(record, way)
    else:
        steps = own_steps(record, way, account_per, _lead_in(record, around))
        if row and stop_reason(record.ended) is not StopReason.SHARED_BUDGET:
            steps.append(NextStep(f"Running batch {row.batch} again then brings its results up to date."))
        if record.status == "failed" and not row and chat_of(record.id, record.started.owner or None):
            # A rerun would be no turn of the chat.
            steps[-1] = NextStep("After changing the team", way.resume_changed())
    return steps


def batch_command(batch: str, call: BatchCall, store: StoreName, caps: str | None) -> str:
    """Return the two lines that repeat a batch's command in its folder, under these caps."""
    options = [f"--id={batch}", *(["--budget", caps] if caps else [])]
    return f"{join_command(['cd', call.folder])}\n{format_command(*call.command, *options, store=store)}"


def _way_of(record: RunRecord, around: Surroundings) -> Commands | Calls:
    origin = record.origin
    is_row_of_program = around.row and around.row.call and not around.row.call.folder
    has_file = "file" in origin or "python" in origin
    uses_commands = (
        has_file and any(origin.get(key) for key in ("cli", "served", "batch")) and not is_row_of_program
    )
    way = Commands if uses_commands else Calls
    return way(record.id, around.store, record.placement.get("address"))


def _lead_in(record: RunRecord, around: Surroundings) -> str:
    is_unanswered = any(question.id not in around.answers for question in record.questions)
    once = " once it is answered" if is_unanswered else ""
    if record.placement and around.status != "cancelled":
        return f"A worker goes on with it{once}. To wait for its result"
    if "served" in record.origin and around.status != "cancelled":
        return f"Its server goes on with it{once}. If that server has stopped for good"
    return "Once it is answered" if is_unanswered else "To go on"


def _steps_of_row(record: RunRecord, row: RowPlace, call: BatchCall, around: Surroundings) -> list[NextStep]:
    """A row goes on through its batch's command, which also writes the file of results."""
    way = Commands(record.id, around.store, record.placement.get("address"))
    caps = around.batch_balance.caps if around.batch_balance else None
    again = batch_command(row.batch, call, around.store, caps)
    reason = stop_reason(record.ended)
    if reason is StopReason.ACCOUNT_BUDGET:
        return [_raise_caps(record, way, None), NextStep("Once it has room", again)]
    if reason is StopReason.SHARED_BUDGET:
        larger = batch_command(row.batch, call, around.store, record.suggested_budget)
        return [NextStep("The cap is on its whole batch. To go on with a larger total", larger)]
    if reason is StopReason.OWN_BUDGET and not row.arm:
        return [*own_steps(record, way), NextStep("Then, to bring its batch's results up to date", again)]
    if reason is StopReason.OWN_BUDGET:
        return [NextStep("After raising its team's budget", again)]
    if record.status == "failed":
        is_tried_again = record.failed_by_accident if row.arm else record.can_retry
        return [NextStep("To try again" if is_tried_again else "After changing the team", again)]
    return [NextStep(_lead_in(record, around), again)]


def _raise_caps(record: RunRecord, way: Commands | Calls, per: str | None) -> NextStep:
    assert record.ended
    caps = record.ended.enough_for_account or "CAPS"
    return NextStep("To raise the account's caps", way.raise_caps(record.started.account, caps, per))
