"""An effect made ready to be matched against a journal, or performed."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import Any

from coterie._foundation.jsonvalue import digest, encode_json
from coterie._providers import ProviderRegistry
from coterie._types.effects import Ask, Effect, ModelCall, Step
from coterie._types.messages import message_hash
from coterie._types.provider import Provider, Request


@dataclass(slots=True)
class Work:
    effect: Effect
    hash: str
    provider: Provider | None = None
    task: asyncio.Task[None] | None = None


def prepare(effect: Effect, catalog: ProviderRegistry) -> Work:
    """Hash what decides an effect's outcome: not keys, addresses, time-outs or call ids."""
    if isinstance(effect, ModelCall):
        provider = catalog.provider(effect.model)
        request = provider.adapt(effect.request)
        messages = "".join([message_hash(message) for message in request.messages])
        return Work(effect, digest(encode_json((provider.label, _setup(request), messages))), provider)
    if isinstance(effect, Step):
        return Work(effect, digest(encode_json((effect.function.name, effect.arguments))))
    if isinstance(effect, Ask):
        return Work(effect, digest(encode_json((effect.kind, effect.text, effect.show, effect.schema))))
    return Work(effect, str(effect.delay))


def _setup(request: Request) -> tuple[Any, ...]:
    tools = [(each.name, each.description, each.parameters) for each in request.tools]
    return request.system, tools, request.tools_off, request.output, request.max_tokens, request.settings
