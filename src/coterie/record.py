"""`Run`: what a run's events add up to."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from .errors import Unfinished
from .events import Event, Question, RunStarted, Status
from .jsonvalue import as_text
from .messages import Message, Transcript, extend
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
        self.needs: str | None = None
        """What a paused run lacks, other than answers: more budget, or a time to come."""
        self.reused: list[str] = []
        """The paths of the model calls, steps and answers that were taken from an earlier run or try."""
        self._started = started
        self._events: list[Event] = []
        self._open: dict[str, Question] = {}
        self._enough: str | None = None
        self._can_retry = False
        self._carried: dict[str, Any] = {}
        self._reused_calls: set[str] = set()
        self._borrowed = _NOTHING  # what those cost the runs that made them
        self._seconds, self._since = 0.0, started.at  # spent running, up to when it last stopped
        self._untrusted = started.untrusted
        self._output: Any = None

    @property
    def output(self) -> T:
        """The team's answer. Raises `Unfinished` unless `status` is "done"."""
        if self.status != "done":
            why = f": {reason}" if (reason := self.error or self.needs) else ""
            error = Unfinished(
                f"Run {self.id} has no output, since it is {self.status.replace('_', ' ')}{why.rstrip('.')}. "
                f"The work so far is in `outputs`. {self._way_on()}"
            )
            error.run = self
            raise error
        return cast(T, self._output)

    @property
    def questions(self) -> list[Question]:
        """Those that wait for an answer, each with an `id`, a `text` and what to `show`."""
        return list(self._open.values())

    def _way_on(self) -> str:
        again = f"run it again with id={self.id!r}"
        if self.status == "out_of_budget":
            return f"To go on, {again} and a larger total, such as budget={self._enough!r}."
        if self.status == "waiting" and self._open:
            first = self.questions[0]
            return f"It asks {first.text!r:.200}. To go on, {again} and answers={{{first.id!r}: ...}}."
        return f"To go on, {again}."

    @property
    def history(self) -> tuple[Message, ...]:
        """The conversation up to and including this turn, to pass as `history=` to the next."""
        turns = list(self._started.history)
        if self.status == "done":
            extend(turns, Message("user", (as_text(self._started.task),)))
            extend(turns, Message("assistant", (as_text(self._output),)))
        transcript = Transcript(replace(each, _untrusted=self._untrusted) for each in turns)
        transcript.after, transcript.untrusted = self.id, self._untrusted
        transcript.carried = self._started.carried | (self._carried if self.status == "done" else {})
        return transcript

    def __repr__(self) -> str:
        return f"<Run {self.id} {self.status}, {self.usage.calls} calls>"

    def _repr_html_(self) -> str:
        """Its trace, in a notebook."""
        from .trace.page import notebook

        return notebook(self._events, self.status)

    def _add(self, event: Event) -> None:
        self._events.append(event)
        if event.type == "member_ended":
            if event.error is None:
                self.outputs[event.path] = event.output
        elif event.type == "reply":
            if event.reused:
                self.reused.append(event.path)
                self._reused_calls.add(event.path)
                self._borrowed += event.usage
            else:
                self._charge(event.request.agent, event.usage)
        elif event.type == "step_ended" and event.reused:
            self.reused.append(event.path)
        elif event.type == "carried":
            self._carried[event.path] = event.value
        elif event.type == "untrusted":
            self._untrusted = event.source
        elif event.type == "abandoned":
            self._charge(event.agent, event.usage)
        elif event.type == "question":
            self._open[event.id] = event
        elif event.type == "answer":
            self._open.pop(event.id, None)
        elif event.type == "run_resumed":
            self.status, self.error, self.needs = "running", None, None
            self._since = event.at
        elif event.type == "run_ended":
            self.status, self._output = event.status, event.output
            self._seconds += max(event.at - event.waited - self._since, 0)
            self.error = str(event.error) if event.error else None
            self.needs, self._enough = event.needs, event.enough
            kind = event.error.kind if event.error else None
            self._can_retry = kind == "ConfigError" or (bool(event.blame) and kind != "BudgetExceeded")
            if event.status in ("done", "failed"):
                self._open.clear()

    def _charge(self, agent: str, usage: Usage) -> None:
        self.usage += usage
        self.usage_by_agent[agent] = self.usage_by_agent.get(agent, _NOTHING) + usage


def start_of(events: list[Event]) -> RunStarted:
    started = events[0]
    assert started.type == "run_started"
    return started


def summarise(events: list[Event]) -> Run[Any]:
    run: Run[Any] = Run(start_of(events))
    for event in events:
        run._add(event)
    return run


def placement(events: list[Event]) -> dict[str, Any]:
    """On a cluster: the team, its version and any recipe that the run was last submitted with."""
    return next((placed for each in reversed(events) if (placed := getattr(each, "placed", None))), {})
