"""What a caller asks to be run, checked before anything is called or stored."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._runtime.desk import Attendant
from coterie._runtime.series import Placer, Series
from coterie._store.open import StoreName
from coterie._team.member import Member, check_member
from coterie._types.budget import Budget, require_budget
from coterie._types.events import RunStarted
from coterie._types.messages import History, Message, to_messages
from coterie._types.model import ModelChoice, check_model_choice

MAX_ID = 200


@dataclass(slots=True)
class Order:
    team: Member[Any]
    task: Any
    model: ModelChoice | None = None
    store: StoreName = None
    id: str | None = None
    values: Mapping[str, Any] | None = None
    history: History | None = None
    budget: Budget | str | None = None
    answers: Mapping[str, Any] | None = None
    reuse: str | None = None
    fork: str | None = None
    chat: str | None = None
    origin: dict[str, Any] = field(default_factory=dict)
    attendant: Attendant | None = None
    series: Series | None = None  # of a batch
    cluster: Placer | None = None
    source: tuple[Member[Any], list[Any]] | None = (
        None  # for a worker: another team, and how to make this of it
    )
    ticket: float | None = None  # on a worker
    cap: Budget | None = field(init=False)
    turns: tuple[Message, ...] = field(init=False)

    def __post_init__(self) -> None:
        for name, check in (
            ("team", check_member),
            ("model", check_model_choice),
            ("task", _json),
            ("values", _values),
        ):
            try:
                check(getattr(self, name))
            except ValueError as error:
                raise ConfigError(f"{name}: {error}") from None
        for name in ("id", "chat", "reuse"):
            given = getattr(self, name)
            usable = isinstance(given, str) and 0 < len(given) <= MAX_ID and given.isprintable()
            if given is not None and (not usable or (given == "last" and name != "reuse")):
                raise ConfigError(
                    f"{name} is 1 to {MAX_ID} printable characters, and not 'last': {given!r:.60}"
                )
        if self.answers is not None and not isinstance(self.answers, Mapping):
            raise ConfigError("answers maps each question's id to its answer.")
        if self.answers and not (self.id or self.chat):
            raise ConfigError("answers needs the id of the run that asked.")
        if self.fork and not self.reuse:
            raise ConfigError("fork needs reuse, the id of the run to fork from.")
        if self.chat and (self.id or self.history):
            raise ConfigError(
                "A chat names its turns and keeps its history, so it takes neither id nor history."
            )
        self.cap = None if self.budget is None else require_budget(self.budget)
        self.turns = to_messages(self.history or ())

    def must_match(self, started: RunStarted) -> None:
        """An id names one piece of work. What the caller leaves out is taken from the record."""
        for what, same in (
            ("another task", to_jsonable(self.task) == started.task),
            ("other values", self.values is None or to_jsonable(dict(self.values)) == started.values),
            (
                "another run to reuse",
                self.reuse is None
                or (started.reuse and self.reuse in ("last", started.reuse[: len(self.reuse)])),
            ),
            ("another fork", self.fork is None or f"/{started.fork}".endswith(f"/{self.fork.strip('/')}")),
            ("another history", self.history is None or _said(self.turns) == _said(started.history)),
        ):
            if not same:
                raise ConfigError(f"Run {started.id} already exists, with {what}. Choose another id.")


def _said(messages: tuple[Message, ...]) -> list[tuple[str, str]]:
    return [(message.role, message.text) for message in messages]


def _json(value: Any) -> None:
    try:
        to_jsonable(value)
    except ValueError as error:
        raise ValueError(f"cannot be recorded as JSON: {error}.") from None


def _values(values: Any) -> None:
    if values is None:
        return
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise ValueError("should map names to values.")
    for name in sorted(values.keys() & {"task", "input"}):
        raise ValueError(f"{{{name}}} is filled in by Coterie, so choose another name.")
    _json(dict(values))
