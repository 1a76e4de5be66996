"""An effect made ready to be matched against a journal, or performed."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass
from typing import Any

from ..effects import Ask, Effect, ModelCall, Step
from ..jsonvalue import digest, encode
from ..messages import fingerprint
from ..model import Provider, Request
from ..models import Catalog


@dataclass(slots=True)
class Work:
    effect: Effect
    hash: str
    provider: Provider | None = None
    task: asyncio.Task[None] | None = None


def prepare(effect: Effect, catalog: Catalog) -> Work:
    """Hash what decides an effect's outcome: not keys, addresses, time-outs or call ids."""
    if isinstance(effect, ModelCall):
        provider = catalog.provider(effect.model)
        request = provider.adapt(effect.request)
        messages = "".join([fingerprint(message) for message in request.messages])
        return Work(effect, digest(encode((provider.label, _setup(request), messages))), provider)
    if isinstance(effect, Step):
        return Work(effect, digest(encode((effect.function.name, effect.arguments))))
    if isinstance(effect, Ask):
        return Work(effect, digest(encode((effect.kind, effect.text, effect.show, effect.schema))))
    return Work(effect, str(effect.delay))


def _setup(request: Request) -> tuple[Any, ...]:
    tools = [(each.name, each.description, each.parameters) for each in request.tools]
    return request.system, tools, request.tools_off, request.output, request.max_tokens, request.settings
