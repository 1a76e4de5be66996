"""Overrides: changes to agents by their names, wherever in a team they are."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from pydantic import Field

from coterie._foundation.errors import ConfigError
from coterie._foundation.spec import FieldError, Spec
from coterie._providers.recorded import model_from_json, model_to_json
from coterie._types.model import ModelField, Settings
from coterie._types.tool import Tool, tool

Overrides: TypeAlias = Mapping[str, Mapping[str, Any]]


class Override(Spec):
    """The fields of an agent that can be overridden. They are those that a run can record."""

    model: ModelField = None
    instructions: str = ""
    role: str = ""
    goal: str = ""
    backstory: str = ""
    prompt: str | None = None
    max_tokens: int | None = Field(default=None, gt=0)
    max_turns: int = Field(default=1, ge=1)
    max_attempts: int = Field(default=1, ge=1)
    settings: Settings = Field(default={})

    @property
    def changes(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.model_fields_set}


def check_overrides(overrides: Any) -> dict[str, dict[str, Any]]:
    """Return overrides with each value as its field takes it, or raise `ConfigError`."""
    if not isinstance(overrides, Mapping) or not all(
        isinstance(each, Mapping) for each in overrides.values()
    ):
        raise ConfigError(
            'overrides maps an agent\'s name to its new fields, as in {"writer": {"model": "local"}}.'
        )
    checked = {}
    for name, fields in overrides.items():
        try:
            checked[str(name)] = Override(**{str(field): value for field, value in fields.items()}).changes
        except FieldError as error:
            raise ConfigError(f"overrides: {name}: {error.cause}") from None
    return checked


def merged(weaker: Overrides, stronger: Overrides) -> dict[str, dict[str, Any]]:
    return {name: {**weaker.get(name, {}), **stronger.get(name, {})} for name in {**weaker, **stronger}}


def overrides_to_json(overrides: Overrides) -> dict[str, dict[str, Any]]:
    return _with_each_model(overrides, model_to_json)


def overrides_from_json(recorded: Overrides, given: Overrides) -> dict[str, dict[str, Any]]:
    """Return a run's overrides. A model that is given again serves in place of its record."""
    models = {name: {"model": fields["model"]} for name, fields in given.items() if "model" in fields}
    return merged(_with_each_model(recorded, model_from_json), models)


def _with_each_model(overrides: Overrides, convert: Callable[[Any], Any]) -> dict[str, dict[str, Any]]:
    return {
        name: {field: convert(value) if field == "model" else value for field, value in fields.items()}
        for name, fields in overrides.items()
    }


def with_overrides(member: Any, overrides: Overrides, found: set[str] | None = None) -> Any:
    """Return a member with its declared agents changed, and add all their names to `found`."""

    def change(agent: Any) -> Any:
        if found is not None:
            found.add(agent.name)
        fields = overrides.get(agent.name)
        if fields and "settings" in fields:
            fields = {**fields, "settings": {**agent.settings, **fields["settings"]}}
        return agent.model_copy(update=fields) if fields else agent

    return with_each_agent(member, change)


def with_each_agent(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a member with `change` applied to each agent within it. The rest stays the same objects."""
    results: dict[int, Any] = {}  # One member may stand in very many places.

    def visit(value: Any) -> Any:
        if id(value) not in results:
            results[id(value)] = rebuild(value)
        return results[id(value)]

    def rebuild(value: Any) -> Any:
        if isinstance(value, Tool):
            inner = visit(value.function)
            return value if inner is value.function else tool(inner, **value.flags)
        if type(value) in (tuple, list):
            items = [visit(item) for item in value]
            return (
                type(value)(items)
                if any(new is not old for new, old in zip(items, value, strict=True))
                else value
            )
        if type(value) is dict:
            changed = {key: visit(item) for key, item in value.items() if visit(item) is not item}
            return value | changed if changed else value
        if not isinstance(value, Spec):
            return value
        changed = {
            name: visit(item)
            for name, item in value
            if name in type(value).model_fields and visit(item) is not item
        }
        spec = value.model_copy(update=changed) if changed else value
        return change(spec) if getattr(type(spec), "_kind", "") == "agent" else spec

    return visit(value)
