"""`Run`: what a run's events add up to."""

from __future__ import annotations

from typing import Any, Generic, cast

from typing_extensions import TypeVar

from .errors import Unfinished
from .events import Event, RunStarted, Status
from .jsonvalue import as_text
from .messages import Message, extend
from .usage import Usage

T = TypeVar("T", covariant=True, default=Any)
_NOTHING = Usage()


class Run(Generic[T]):
    """One run of a team on a task, finished or not."""

    def __init__(self, started: RunStarted) -> None:
        self.id: str = started.id
        self.status: Status = "running"
        self.error: str | None = None
        """Why the run failed, if it did."""
        self.usage: Usage = _NOTHING
        """What the run has paid for."""
        self.usage_by_agent: dict[str, Usage] = {}
        self.outputs: dict[str, Any] = {}
        """The output of every member that finished, by path, as JSON values."""
        self._started = started
        self._output: Any = None

    @property
    def output(self) -> T:
        """The team's answer. Raises `Unfinished` unless `status` is "done"."""
        if self.status != "done":
            why = f" ({self.error})" if self.error else ""
            error = Unfinished(
                f"Run {self.id} has no output, since it is {self.status.replace('_', ' ')}{why}. "
                f"The work so far is in `outputs`. To go on, run it again with id={self.id!r}."
            )
            error.run = self
            raise error
        return cast(T, self._output)

    @property
    def history(self) -> tuple[Message, ...]:
        """The conversation up to and including this turn, to pass as `history=` to the next."""
        turns = list(self._started.history)
        if self.status == "done":
            extend(turns, Message("user", (as_text(self._started.task),)))
            extend(turns, Message("assistant", (as_text(self._output),)))
        return tuple(turns)

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.status}, {self.usage.calls} calls>"

    def _add(self, event: Event) -> None:
        if event.type == "member_ended":
            if event.error is None:
                self.outputs[event.path] = event.output
        elif event.type == "reply":
            self._charge(event.request.agent, event.usage)
        elif event.type == "run_resumed":
            self.status, self.error = "running", None
        elif event.type == "run_ended":
            self.status, self._output = event.status, event.output
            self.error = str(event.error) if event.error else None

    def _charge(self, agent: str, usage: Usage) -> None:
        self.usage += usage
        self.usage_by_agent[agent] = self.usage_by_agent.get(agent, _NOTHING) + usage


def summarise(events: list[Event]) -> Run[Any]:
    started = events[0]
    assert started.type == "run_started"
    run: Run[Any] = Run(started)
    for event in events:
        run._add(event)
    return run
