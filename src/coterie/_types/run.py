"""`Run`: the result that users get from running a team."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic, cast
from urllib.parse import unquote

from typing_extensions import TypeVar

from coterie._foundation.errors import ConfigError, Unfinished
from coterie._foundation.names import did_you_mean
from coterie._foundation.usage import Usage
from coterie._types.accounts import is_short_in_account
from coterie._types.events import Question, Status
from coterie._types.history.portable import to_portable
from coterie._types.history.turns import history_after
from coterie._types.messages import Message, ToolCall
from coterie._types.paths import last_part, parent_path
from coterie._types.record import RunRecord
from coterie._types.warnings import RunWarning

T = TypeVar("T", covariant=True, default=Any)

RenderHTML = Callable[[RunRecord], str]


class Run(Generic[T]):
    """One run of a team on a task, finished or not.

    `run`, `run_sync` and `replay` return one, and an error that stops a run has it as `run`. Look at `status`
    before you read `output`, since a run that is waiting or out of budget is returned too.

    Example:
        ```python
        from coterie import Agent, run_sync

        run = run_sync(Agent("poet", "Answer in one line."), "Describe the sea.")
        if run.status == "done":
            print(run.output)
        print(run.id, run.usage.calls)
        ```
    """

    def __init__(self, record: RunRecord, render_html: RenderHTML | None = None) -> None:
        self._record = record
        self._render_html = render_html

    @property
    def id(self) -> str:
        """The run's name in its store. Pass it as `id=` to continue the run."""
        return self._record.id

    @property
    def owner(self) -> str | None:
        """The person whose data the run holds, or None."""
        return self._record.started.owner or None

    @property
    def account(self) -> str | None:
        """The account that the run spends from, or None."""
        return self._record.started.account or None

    @property
    def tags(self) -> dict[str, str]:
        """The labels that the run was begun with."""
        return dict(self._record.started.tags)

    @property
    def status(self) -> Status:
        """One of "done", "failed", "waiting", "out_of_budget", "cancelled" and "running"."""
        return self._record.status

    @property
    def output(self) -> T:
        """The team's answer.

        Raises:
            Unfinished: If `status` is not "done". The message says how to go on.
        """
        if self.status != "done":
            raise self._unfinished()
        return cast(T, self._record.attachments.restore(self._record.output))

    @property
    def outputs(self) -> dict[str, Any]:
        """The output of every member that finished, by path, as JSON values."""
        return self._record.outputs

    def output_of(self, name: str) -> Any:
        """Return the output of a member, or of a graph's task, by its name.

        Args:
            name: The name. If several members had it, the output is that of the last to finish.

        Returns:
            The output, as a JSON value.

        Raises:
            ConfigError: If nothing of that name has finished.

        Example:
            ```python
            from coterie import Agent, Pipeline, run_sync

            run = run_sync(Pipeline(Agent("writer"), Agent("editor")), "Write a line about tea.")
            print(run.output_of("writer"))
            ```
        """
        members: dict[str, Any] = {}
        tasks: dict[str, Any] = {}
        started = {event.path: event for event in self._record.events if event.type == "member_started"}
        for path, output in self.outputs.items():
            members[started[path].name] = output
            parent = started.get(parent_path(path))
            if parent and parent.kind == "graph":
                tasks[unquote(last_part(path).partition("[")[2].rpartition("]")[0])] = output
        outputs = members | tasks
        if name not in outputs:
            raise ConfigError(
                f"Nothing called {name!r:.60} has finished in this run. {did_you_mean(name, outputs)}"
            )
        return self._record.attachments.restore(outputs[name])

    @property
    def error(self) -> str | None:
        """Why the run failed, or None if it did not."""
        return self._record.error

    @property
    def warnings(self) -> list[RunWarning]:
        """The ways in which the result is less than was asked for, each with a `path`, `kind` and `text`."""
        return self._record.warnings

    @property
    def needs(self) -> str | None:
        """What a paused run lacks, other than answers: more budget, or a time that is still to come."""
        return self._record.needs

    @property
    def questions(self) -> list[Question]:
        """The questions that wait for an answer, each with an `id`, a `text` and a value to `show`."""
        return self._record.questions

    @property
    def usage(self) -> Usage:
        """What the run has paid for."""
        return self._record.usage

    @property
    def usage_by_agent(self) -> dict[str, Usage]:
        """What the run has paid for, by the name of the agent."""
        return self._record.usage_by_agent

    @property
    def reused(self) -> list[str]:
        """The paths of the model calls, steps and answers that were taken from an earlier run or try."""
        return self._record.reused

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that its models asked for, in order, each with its `name` and its `arguments` as JSON."""
        replies = {event.path: event.reply for event in self._record.events if event.type == "reply"}
        return [call for reply in replies.values() if reply for call in reply.message.calls]

    @property
    def history(self) -> tuple[Message, ...]:
        """The conversation up to and including this turn. Pass it as `history=` to the next turn.

        `json.dumps` can write it, and what `json.loads` then gives can be passed too. In a long chat, a
        summary stands for the older messages.
        """
        return to_portable(history_after(self._record))

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.status}, {self.usage.calls} calls>"

    def _repr_html_(self) -> str | None:
        """Show the run's trace in a notebook."""
        if self._render_html is None:
            return None
        return self._render_html(self._record)

    def _unfinished(self) -> Unfinished:
        state = self.status.replace("_", " ")
        reason = self.error or self.needs
        if reason:
            state += f": {reason.rstrip('.')}"
        error = Unfinished(
            f"Run {self.id} has no output, since it is {state}. "
            f"The work so far is in `outputs`. {self._how_to_continue()}"
        )
        error.run = self
        return error

    def _how_to_continue(self) -> str:
        again = f"run it again with id={self.id!r}"
        if is_short_in_account(self.needs):
            raising = f"`await runner.set_budget({self._record.started.account!r}, ...)`"
            return f"To go on, {again} once the account has room. {raising} raises its caps."
        if self.status == "out_of_budget":
            return f"To go on, {again} and a larger total, such as budget={self._record.suggested_budget!r}."
        if self.status == "waiting" and self.questions:
            first = self.questions[0]
            return f"It asks {first.text!r:.200}. To go on, {again} and answers={{{first.id!r}: ...}}."
        return f"To go on, {again}."


def record_of(run: Run[Any]) -> RunRecord:
    """Return the private record behind a `Run`."""
    return run._record
