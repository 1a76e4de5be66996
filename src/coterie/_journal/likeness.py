"""Whether what a changed team asks for is what the run had recorded, and can be served by it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from types import MethodType
from typing import Any

from coterie._foundation.jsonvalue import digest, encode_json
from coterie._foundation.new_fields import same_but_for_new_defaults
from coterie._foundation.recorded import Recorded, read_result
from coterie._foundation.redaction import redact
from coterie._foundation.secret_names import is_secret
from coterie._journal.divergence import request_lines
from coterie._journal.request_hash import PendingEffect, hash_step
from coterie._journal.work import RecordedEffect
from coterie._types.effects import Ask, ModelCall, Step
from coterie._types.events import StepEnded
from coterie._types.provider import Request
from coterie._types.secrecy import redact_request
from coterie._types.tool_state import values_written

# A schema is written on one line, in a prompt or by `request_lines`.
_SCHEMA_IN_A_LINE = re.compile(r'\{"(?=.*"(?:type|properties|\$ref|anyOf)":).*')


def has_same_arguments(pending: PendingEffect, recorded: RecordedEffect) -> bool:
    """Return whether a step, a question or a timer has the name and the arguments of a recorded one."""
    effect = pending.effect
    if pending.hash == recorded.hash or pending.hash in recorded.former_hashes:
        return True
    asked = recorded.asked
    if isinstance(effect, Ask):
        # The type of the answer may differ, since `why_unfit` checks a recorded answer against it.
        if asked is None or (asked.kind, asked.text) != (effect.kind, effect.text):
            return False
        return same_but_for_new_defaults(effect.shown_value, effect.show, asked.show)
    if not isinstance(effect, Step) or effect.files:  # A result from other files would bring those back.
        return False
    former_hashes = {hash_step(name, effect.arguments) for name in effect.function.was}
    if recorded.hash in former_hashes or former_hashes & recorded.former_hashes:
        return True
    arguments = asked.show if recorded.arguments is None and asked else recorded.arguments
    if arguments is None or effect.call is None or effect.reader:
        return False
    args, kwargs = effect.function.arguments_in(effect.call)
    return same_but_for_new_defaults([*args, kwargs] if kwargs else args, effect.arguments, arguments)


def variant_of(step: Step) -> str:
    """Return a hash that tells a step's function from others of its name, as `crm.add` from `billing.add`."""
    function = step.function
    code = getattr(function.body, "__code__", None)
    facts = [PurePath(code.co_filename).name, code.co_qualname] if code else []
    if isinstance(function.call, MethodType):
        owner = function.call.__self__
        fields = getattr(owner, "__dict__", {}).items()
        texts = [value for name, value in fields if type(value) is str and not is_secret(name, value)]
        facts += [type(owner).__name__, *map(redact, texts)]
    return digest(" ".join([*facts, step.closure.storable_hash]).encode(errors="replace"))[:6]


def is_same_variant(pending: PendingEffect, recorded: RecordedEffect) -> bool:
    effect = pending.effect
    return not (isinstance(effect, Step) and recorded.variant) or variant_of(effect) == recorded.variant


def changed_reads(pending: PendingEffect, recorded: RecordedEffect) -> list[str]:
    """Return what a recorded step read from the state, and would not find there under the changed team."""
    step = pending.effect
    outcome = recorded.outcome
    if not (isinstance(step, Step) and step.surroundings and outcome and outcome.type == "step_ended"):
        return []
    changed = step.surroundings.changed_reads(outcome)
    written_beside: set[tuple[str, str]] = set()
    for other in recorded.parent.children() if changed and recorded.parent else ():
        is_beside = other is not recorded and other.first < recorded.last and recorded.first < other.last
        if is_beside and isinstance(other, RecordedEffect) and isinstance(other.outcome, StepEnded):
            written_beside |= values_written(other.outcome.writes)
    return [label for label in changed if (label, outcome.reads[label]) not in written_beside]


def why_unfit(pending: PendingEffect, recorded: RecordedEffect) -> str | None:
    """Return why a recorded result or answer cannot be read as the type that is now wanted, if it cannot."""
    effect = pending.effect
    outcome = recorded.outcome
    if outcome is None or outcome.type != "step_ended" or outcome.error:
        return None
    try:
        if isinstance(effect, Step):
            read_result(Recorded(outcome.result, outcome.exact), effect.returns, effect.function.body)
        elif isinstance(effect, Ask):
            read_result(Recorded(outcome.result, outcome.exact), effect.annotation)
    except ValueError as error:
        return str(error)
    return None


def outline_of(pending: PendingEffect) -> str:
    """Return a hash of a call that covers the fields in its schemas, and not how those are written."""
    effect = pending.effect
    if isinstance(effect, ModelCall) and pending.provider:
        return _outline_of_request(
            pending.provider.label, redact_request(pending.provider.adapt(effect.request))
        )
    if isinstance(effect, Ask):
        return _outline([effect.text, effect.show], [effect.schema])
    return pending.hash


def recorded_outline(recorded: RecordedEffect) -> str:
    """Return what `outline_of` gave for a recorded call, when that was last asked for."""
    if recorded.outline:
        return recorded.outline
    if recorded.outcome and recorded.outcome.type == "reply":
        return _outline_of_request(recorded.outcome.model, recorded.outcome.request)
    if recorded.asked and recorded.label == "ask":
        return _outline([recorded.asked.text, recorded.asked.show], [recorded.asked.schema])
    return recorded.hash


def _outline_of_request(model: str, request: Request) -> str:
    lines = request_lines(model, replace(request, output=None))
    without_schemas = [_SCHEMA_IN_A_LINE.sub("", line) for line in lines]
    return _outline(without_schemas, [request.output, *(tool.parameters for tool in request.tools)])


def _outline(texts: list[Any], schemas: list[Any]) -> str:
    return digest(encode_json([texts, [sorted(set(_each_field(schema))) for schema in schemas]]))[:12]


def _each_field(schema: Any) -> Iterator[tuple[str, bool]]:
    """Yield the name of each property at any depth of a schema, and whether it is required."""
    if isinstance(schema, dict):
        properties = schema.get("properties")
        for name in properties if isinstance(properties, dict) else ():
            yield name, name in schema.get("required", ())
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from _each_field(part)
