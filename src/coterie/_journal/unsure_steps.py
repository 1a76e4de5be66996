"""`UnsureSteps`: the calls of which nobody knows whether they took effect."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from coterie._foundation.jsonvalue import digest, encode_json
from coterie._foundation.redaction import redact_value
from coterie._types.events import StepEnded, StepStarted

EffectKey = tuple[str, str]  # An effect's path and its hash.


def call_identity(name: str, arguments: Any, closure: str) -> str:
    """Return a hash by which the same call is known at any path.

    A model that tries a call again may write its arguments in another order, or write 5.0 for 5. Secrets
    are left out, since the journal has the earlier try without them.
    """
    numbers_alike = json.loads(encode_json(redact_value(arguments)), parse_float=_as_int_if_whole)
    return digest(json.dumps([name, numbers_alike, closure], sort_keys=True).encode())


def _as_int_if_whole(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


class UnsureSteps:
    """The steps that began, and have no result that tells how they went. It is fed a run's step events."""

    def __init__(self) -> None:
        self._unsure: dict[EffectKey, StepStarted | None] = {}  # The start is None if it is another run's.
        self._starts: dict[EffectKey, StepStarted] = {}
        self._settled: set[EffectKey] = set()

    def __contains__(self, key: EffectKey) -> bool:
        return key in self._unsure

    def add(self, event: StepStarted | StepEnded) -> None:
        key = (event.path, event.hash)
        if event.type == "step_started":
            self._unsure[key] = event
            self._starts[key] = event
        elif not event.unsure:
            self._settle([key, *((path, hash) for path, hash in event.settles)])

    def doubt(self, key: EffectKey) -> None:
        """Take a step for unsure although it ended, since its result was of no use."""
        self._unsure[key] = self._starts.get(key)

    def inherit(self, ancestor: UnsureSteps) -> None:
        """Add an earlier run's unsure steps, unless a later run knows how they ended."""
        for key, start in ancestor._unsure.items():
            if key not in self._settled:
                self._unsure.setdefault(key, start)
        self._settled |= ancestor._settled

    def start_of(self, key: EffectKey) -> StepStarted | None:
        """Return the start of an unsure step, if it is known."""
        return self._unsure.get(key)

    def starts_of(self, name: str) -> list[StepStarted]:
        """Return the starts of the unsure calls of a function."""
        return [start for start in self._unsure.values() if start and start.name == name]

    def _settle(self, keys: Iterable[EffectKey]) -> None:
        for key in keys:
            self._unsure.pop(key, None)
            self._settled.add(key)
