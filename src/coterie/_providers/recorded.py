"""A choice of model as a run records it, so that the run can be continued without naming the model again."""

from __future__ import annotations

from typing import Any

from coterie._types.model import Model, ModelChoice
from coterie._types.own_provider import Provider, Wrapper, own_name
from coterie._types.provider import OnText, Reply, Request

_NOT_RECORDED = {"api_key", "api_key_command", "headers", "fallback"}


class Absent(Provider):
    """Stands for a model of which a run could record only a part: one with a secret, or an object.

    It makes the same requests as that model did, so the recorded replies still match. It cannot be called.

    Attributes:
        record: What `model_to_json` wrote.
        model: The part of the model that was recorded, if any was.
    """

    def __init__(self, record: dict[str, Any]) -> None:
        self.record = record
        self.name = record["label"]
        self.model = model_from_json(record.get("model"))

    async def complete(self, request: Request, on_text: OnText) -> tuple[Reply, None]:
        raise AssertionError("It is refused before any call.")


def model_to_json(choice: ModelChoice | None) -> Any:
    """Return a choice of model as JSON, with none of its secrets."""
    if isinstance(choice, Absent):
        return choice.record
    if isinstance(choice, Wrapper):
        return {"label": own_name(choice), "model": model_to_json(choice.wrapped)}
    if isinstance(choice, Provider):
        return {"label": choice.name}
    if not isinstance(choice, Model):
        return choice
    record = choice.model_dump(mode="json", exclude_defaults=True, exclude=_NOT_RECORDED)
    if choice.fallback:
        record["fallback"] = model_to_json(choice.fallback)
    if choice.api_key or choice.api_key_command or choice.headers:
        return {"label": "", "model": record}
    return record


def model_from_json(record: Any) -> ModelChoice | None:
    """Return the choice of model that `model_to_json` wrote."""
    if isinstance(record, str):
        return record
    if not isinstance(record, dict):
        return None
    if "label" in record:
        return Absent(record)
    fields: dict[str, Any] = record | {"fallback": model_from_json(record.get("fallback"))}
    return Model(**fields)
