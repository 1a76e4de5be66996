"""`UnsureSteps`: the calls of which nobody knows whether they took effect."""

from __future__ import annotations

import inspect
import json
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from coterie._foundation.jsonvalue import digest, encode_json, to_jsonable
from coterie._foundation.redaction import redact_value
from coterie._types.effects import Step
from coterie._types.events import StepEnded, StepStarted

EffectKey = tuple[str, str]  # An effect's path and its hash.


def call_identity(step: Step, former_name: str = "") -> str:
    """Return a hash by which the same call is known at any path.

    A model that tries a call again may reorder its arguments, spell out a default, or write "5" or 5.0 for 5.
    So the hash is of what the function gets, where JSON can hold that.
    """
    arguments = step.arguments
    if isinstance(step.call, partial) and step.function.parameters:
        with suppress(TypeError, ValueError):
            args, kwargs = step.function.arguments_in(step.call)
            bound = inspect.Signature(step.function.parameters).bind(*args, **kwargs)
            bound.apply_defaults()
            arguments = to_jsonable(bound.arguments, lossless=True)
    return _identity(former_name or step.function.name, arguments, step.closure.storable_hash)


def is_same_call(start: StepStarted, step: Step) -> bool:
    """Return whether a recorded start is of the same call as a step, under its name then."""
    if start.identity:
        return call_identity(step, start.name) in (start.identity, start.asked_identity)
    # A run of format 1 recorded only the arguments as they were written.
    return _identity(start.name, start.arguments, "") == _identity(start.name, step.arguments, "")


def _identity(name: str, arguments: Any, closure: str) -> str:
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

    def follow(self, earlier: EffectKey, key: EffectKey) -> None:
        """If a step is unsure, have it be so at the path and under the hash that a changed team gives it."""
        if earlier in self._unsure:
            start = self._unsure[earlier]
            self._unsure[key] = replace(start, path=key[0], hash=key[1]) if start else None

    def start_of(self, key: EffectKey) -> StepStarted | None:
        """Return the start of an unsure step, if it is known."""
        return self._unsure.get(key)

    def starts_of(self, names: Collection[str]) -> list[StepStarted]:
        """Return the starts of the unsure calls of a function that has had these names."""
        return [start for start in self._unsure.values() if start and start.name in names]

    def _settle(self, keys: Iterable[EffectKey]) -> None:
        for key in keys:
            self._unsure.pop(key, None)
            self._settled.add(key)
