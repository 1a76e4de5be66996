"""What a caller asks to be run, checked before anything is called or stored."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import ConfigError
from ..events import RunStarted
from ..jsonvalue import plain
from ..member import Member, check_member
from ..messages import History, Message, conversation
from ..model import ModelChoice, model_choice
from ..store.opening import StoreName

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
    origin: dict[str, Any] = field(default_factory=dict)
    turns: tuple[Message, ...] = field(init=False)

    def __post_init__(self) -> None:
        for name, check in (
            ("team", check_member),
            ("model", model_choice),
            ("task", _json),
            ("values", _values),
        ):
            try:
                check(getattr(self, name))
            except ValueError as error:
                raise ConfigError(f"{name}: {error}") from None
        if self.id is not None and not (
            isinstance(self.id, str)
            and 0 < len(self.id) <= MAX_ID
            and self.id.isprintable()
            and self.id != "last"
        ):
            raise ConfigError(
                f"A run's id is 1 to {MAX_ID} printable characters, and not 'last': {self.id!r:.60}"
            )
        self.turns = conversation(self.history or ())

    def must_match(self, started: RunStarted) -> None:
        """An id names one piece of work. What the caller leaves out is taken from the record."""
        for what, same in (
            ("another task", plain(self.task) == started.task),
            ("other values", self.values is None or plain(dict(self.values)) == started.values),
            ("another history", self.history is None or _said(self.turns) == _said(started.history)),
        ):
            if not same:
                raise ConfigError(f"Run {started.id} already exists, with {what}. Choose another id.")


def _said(messages: tuple[Message, ...]) -> list[tuple[str, str]]:
    return [(message.role, message.text) for message in messages]


def _json(value: Any) -> None:
    try:
        plain(value)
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
