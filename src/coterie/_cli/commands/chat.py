"""`coterie chat`: read messages from standard input, and run a turn for each."""

from __future__ import annotations

import asyncio
import secrets
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from coterie._cli.errors import ExitCode, RunFailure
from coterie._cli.foreground import ForegroundRun
from coterie._cli.options import (
    AccountOption,
    BudgetOption,
    MakeDepsOption,
    ModelOption,
    OwnerOption,
    QuietOption,
    SetOption,
    StoreOption,
    TagOption,
    TeamArgument,
    parse_tags,
    parse_values,
)
from coterie._cli.output import format_count, print_message, reserve_stdout
from coterie._cli.teams import LoadedTeam, load_make_deps, load_team
from coterie._foundation.errors import ConfigError, Diverged, StoreError
from coterie._runtime import Engine, RunRequest, is_interactive
from coterie._team.task import recorded_task, typed_task
from coterie._trace.continuing import format_command
from coterie._trace.formatting import format_dollars, one_line
from coterie._types.run import Run, record_of

# A chat that is picked up first shows this many of its latest messages.
_RECAP_MESSAGES = 4
_MESSAGE_WIDTH = 300
_TASK_WIDTH = 200
_BYTE_ORDER_MARK = "\ufeff"


def chat(
    team: TeamArgument,
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Name the chat, or pick it up.")
    ] = None,
    model: ModelOption = None,
    budget: BudgetOption = None,
    values: SetOption = None,
    owner: OwnerOption = None,
    account: AccountOption = None,
    tags: TagOption = None,
    make_deps: MakeDepsOption = None,
    quiet: QuietOption = False,
    store: StoreOption = None,
) -> None:
    """Talk with a team, a message a line. Each turn is a run, with a budget of its own. Ctrl-D leaves."""
    conversation = _Conversation(
        team=load_team(team),
        name=id or secrets.token_hex(4),
        model=model,
        budget=budget,
        values=parse_values(values),
        owner=owner,
        account=account,
        tags=parse_tags(tags),
        make_deps=make_deps,
        store=store,
        quiet=quiet,
    )
    conversation.check_options()
    reserve_stdout()
    last_turn = asyncio.run(conversation.read_last_turn())
    try:
        if last_turn:
            conversation.pick_up(last_turn)
        for message in _read_messages():
            conversation.send(message)
    finally:
        words = ["chat", team, "--id", conversation.name]
        if owner is not None:
            words += ["--owner", owner]
        if make_deps is not None:
            words += ["--make-deps", make_deps]
        command = format_command(*words, store=store)
        print_message(f"\nTo pick this chat up: {command}")


@dataclass(frozen=True, kw_only=True)
class _Conversation:
    """A named chat with a team, and the options that each of its turns is run with."""

    team: LoadedTeam
    name: str
    model: str | None
    budget: str | None
    values: dict[str, str] | None
    owner: str | None
    account: str | None
    tags: dict[str, str] | None
    make_deps: str | None
    store: str | None
    quiet: bool

    def check_options(self) -> None:
        """Raise `ConfigError` for a bad option, so that it shows before the user types anything."""
        self._request(task="")
        load_make_deps(self.make_deps)

    async def read_last_turn(self) -> Run[Any] | None:
        """Return the chat's newest turn, if any. Raise `ConfigError` if the store has no such account."""
        async with Engine(self.store, create_store=False) as engine:
            await engine.check_options(account=self.account)
            return await engine.last_turn(self.name, self.owner)

    def pick_up(self, last_turn: Run[Any]) -> None:
        """Show how the chat ended, and continue its last turn if that is unfinished."""
        if not self.quiet:
            _print_recap(last_turn)
        if last_turn.status in ("done", "failed", "cancelled"):
            return

        started = record_of(last_turn).started
        print_message(f"Continuing the last turn: {one_line(started.task, _TASK_WIDTH)}")
        try:
            paused = self._run_turn(recorded_task(self.team.member, started))
        except RunFailure as failure:
            if not isinstance(failure.error, Diverged):
                raise
            print_message(
                "That turn is unfinished, and the team has changed since. A new message begins another."
            )
            return
        if paused:
            print_message("That turn is unfinished. A new message begins another.")

    def send(self, message: str) -> None:
        """Run a turn for a message. If the turn pauses, end the command."""
        paused = self._run_turn(typed_task(self.team.member, message))
        if paused:
            raise typer.Exit(ExitCode.PAUSED)

    def _run_turn(self, task: Any) -> bool:
        """Run a turn, print how it went, and return whether it paused."""
        foreground = ForegroundRun(store=self.store, quiet=self.quiet, make_deps=self.make_deps)
        try:
            run = foreground.start(self._request(task), self.team.origin)
        except RunFailure as failure:
            # A person can try again. A script must not go on as if the turn had been answered.
            if not is_interactive() or isinstance(failure.error, ConfigError | StoreError):
                raise
            print_message(f"Error: {failure.error}\nSend the same message to try again.")
            return False

        if run.status != "done":
            foreground.print_summary(run)
            return True
        if not foreground.has_shown_answer(run):
            foreground.print_result(run)
        foreground.print_warnings(run)
        if not self.quiet:
            _print_turn_usage(run)
        return False

    def _request(self, task: Any) -> RunRequest:
        return RunRequest(
            self.team.member,
            task,
            chat=self.name,
            model=self.model,
            budget=self.budget,
            values=self.values,
            owner=self.owner,
            account=self.account,
            tags=self.tags,
        )


def _read_messages() -> Iterator[str]:
    """Yield each line of standard input that is not blank. A person is prompted for it."""
    while sys.stdin:
        if is_interactive():
            print("\nyou> ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        if not line:
            return
        message = line.lstrip(_BYTE_ORDER_MARK).strip()
        if message:
            yield message


def _print_recap(last_turn: Run[Any]) -> None:
    for message in last_turn.history[-_RECAP_MESSAGES:]:
        speaker = "you" if message.role == "user" else "team"
        print_message(f"{speaker}> {one_line(message.text, _MESSAGE_WIDTH)}")


def _print_turn_usage(run: Run[Any]) -> None:
    usage = format_count(run.usage.calls, "call")
    if run.usage.cost is not None:
        usage += f", {format_dollars(run.usage.cost)}"
    print_message(f"({run.id}: {usage})")
