"""The hash by which an effect is matched with its recorded outcome.

Stored runs hold these hashes, so what goes into one is fixed. It covers what decides an outcome, and leaves
out keys, addresses, time-outs and the ids of tool calls.
"""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

from coterie._foundation.jsonvalue import digest, encode_json
from coterie._providers import ProviderRegistry
from coterie._types.bound_provider import BoundProvider
from coterie._types.effects import Ask, Effect, ModelCall, Step
from coterie._types.messages import message_hash
from coterie._types.provider import Request

# The hash of a workspace's step has a second part, for the files that it begins with.
_BEFORE_FILES = "."


@dataclass(slots=True)
class PendingEffect:
    """An effect that team code is waiting for."""

    effect: Effect
    hash: str
    provider: BoundProvider | None = None
    """For a model call, the model that it goes to."""
    task: asyncio.Task[None] | None = None
    """The task that is carrying it out, once one has been started."""


def hash_effect(effect: Effect, providers: ProviderRegistry) -> PendingEffect:
    """Return an effect together with its hash."""
    if isinstance(effect, ModelCall):
        provider = providers.provider(effect.model)
        return PendingEffect(effect, _request_hash(provider.label, provider.adapt(effect.request)), provider)
    if isinstance(effect, Step):
        hash = hash_step(effect.function.name, effect.arguments)
        if effect.files:
            skills = {name: skill.version for name, skill in effect.files.skills.items()}
            hash += _BEFORE_FILES + _hash(effect.files.before, skills)
        return PendingEffect(effect, hash)
    if isinstance(effect, Ask):
        return PendingEffect(effect, _hash(effect.kind, effect.text, effect.show, effect.schema))
    return PendingEffect(effect, str(effect.delay))


def hash_step(name: str, arguments: object) -> str:
    return _hash(name, arguments)


def without_files(hash: str) -> str:
    """Return the part of a step's hash that covers its name and its arguments."""
    return hash.partition(_BEFORE_FILES)[0]


def _request_hash(model: str, request: Request) -> str:
    tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
    setup = (request.system, tools, request.tools_off, request.output, request.max_tokens, request.settings)
    messages = "".join([message_hash(message) for message in request.messages])
    return _hash(model, setup, messages)


def _hash(*parts: object) -> str:
    return digest(encode_json(parts))
