"""Made-up outcomes, with which a changed team can be followed past its new calls. No run ever gets one."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from coterie._foundation.jsonvalue import encode_json, type_adapter
from coterie._foundation.recorded import PlainJson
from coterie._foundation.usage import Usage
from coterie._journal.request_hash import PendingEffect
from coterie._journal.work import RecordedWork, label_of
from coterie._types.effects import Ask, ModelCall, Step
from coterie._types.events import Outcome, Replied, StepEnded, TimerFired
from coterie._types.messages import Message
from coterie._types.provider import Reply

_TEXT = "(not known yet)"
_SAMPLES: dict[str, Any] = {"array": [], "boolean": True, "integer": 1, "number": 1, "null": None}
_MAX_DEPTH = 10


def made_up_outcome(pending: PendingEffect, work: RecordedWork, now: float) -> Outcome:
    """Return an outcome of the type that team code expects."""
    effect = pending.effect
    if isinstance(effect, ModelCall):
        schema = effect.request.output
        text = encode_json(_sample(schema, schema)).decode() if schema else _TEXT
        reply = Reply(Message("assistant", (text,)))
        return Replied(now, effect.path, pending.hash, "", effect.request, Usage(), reply)
    if isinstance(effect, Ask):
        answer = {"approved": True} if effect.kind == "approval" else _sample(effect.schema, effect.schema)
        return StepEnded(now, effect.path, pending.hash, answer)
    if not isinstance(effect, Step):
        return TimerFired(now, effect.path, pending.hash)
    for other in work.effects_by_label[label_of(effect.path)]:
        if other.outcome and other.outcome.type == "step_ended" and not other.outcome.error:
            return StepEnded(now, effect.path, pending.hash, other.outcome.result, exact=other.outcome.exact)
    return StepEnded(now, effect.path, pending.hash, _sample_result(effect))


def _sample_result(step: Step) -> Any:
    if step.returns not in (Any, PlainJson):
        with suppress(Exception):  # The type may have no schema.
            schema = type_adapter(step.returns).json_schema()
            return _sample(schema, schema)
    # A function with no annotation often returns what it was given, tidied.
    return step.arguments[0] if isinstance(step.arguments, list) and step.arguments else _TEXT


def _sample(schema: Any, root: dict[str, Any], depth: int = 0) -> Any:
    """Return a value that has the shape of a JSON Schema."""
    if not isinstance(schema, dict) or depth > _MAX_DEPTH:
        return None
    if "$ref" in schema:
        return _sample(root.get("$defs", {}).get(schema["$ref"].rpartition("/")[2]), root, depth + 1)
    if "const" in schema or schema.get("enum"):
        return schema.get("enum", [schema.get("const")])[0]
    options = schema.get("anyOf") or schema.get("oneOf")
    if options:
        return _sample(options[0], root, depth + 1)
    if schema.get("type") == "object":
        properties = schema.get("properties", {})
        return {name: _sample(properties.get(name), root, depth + 1) for name in schema.get("required", ())}
    return _SAMPLES.get(str(schema.get("type")), _TEXT)
