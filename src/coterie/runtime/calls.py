"""Making model calls within budget."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from dataclasses import replace

from ..budget import Budget, Limit
from ..effects import ModelCall
from ..errors import ModelError
from ..events import Abandoned, Failure, Note, Replied, Reserved, Text
from ..jsonvalue import encode, plain
from ..keys import redact
from ..messages import ToolCall
from ..model import Provider, Reply, Request
from ..models import Catalog
from ..usage import Usage
from .ledger import DEFAULT, Hold, Ledger, Need, Shortfall
from .stage import Stage

LEAST_OUTPUT = 16
# Tokens that a server adds around what we send: its chat template, and its own words on tools and schemas.
_PER_REQUEST, _PER_MESSAGE, _FOR_TOOLS, _FOR_OUTPUT = 96, 8, 700, 200


class Calls:
    def __init__(self, stage: Stage, catalog: Catalog, budget: Budget | None) -> None:
        self._stage = stage
        self._catalog = catalog
        self._given = budget is not None
        self._limits: tuple[Limit, ...] = (("", budget or DEFAULT),)
        self.ledger = Ledger()
        for charge in stage.past.charges:
            self.ledger.charge(*charge)
        for lost in stage.past.reserved.values():
            self.ledger.charge(lost.path, lost.usage, False)
        self._typical: dict[str, int] = {}  # the length of each agent's last reply
        self._padding: defaultdict[str, int] = defaultdict(int)

    async def make(self, call: ModelCall, hash: str, provider: Provider) -> Replied:
        """If the run's budget has no room, this waits for ever, and the run pauses."""
        limits = self._limits + call.limits
        priced = any(budget.dollars is not None for _, budget in limits)
        counted = priced or any(budget.tokens is not None for _, budget in limits)
        self._catalog.check(provider, priced=priced)
        try:
            await provider.prepare()
            hold = await self.ledger.reserve(limits, self._need(call.request, provider, counted, priced))
            # The default cap is only a brake, and not worth a commit before every call.
            durable = counted or any(budget.calls is not None for _, budget in limits[not self._given :])
            return await self._attempt(call, hash, provider, hold, counted, durable)
        except ModelError as error:
            failure = Failure.of(error)
        except Shortfall as shortfall:
            if not shortfall.path:
                with self._stage.held_up(call.path, shortfall):
                    await asyncio.Future()
            failure = Failure("BudgetExceeded", f"The budget of {shortfall.path} ran out: {shortfall}.")
        return Replied(
            self._stage.now(), call.path, hash, provider.label, call.request, Usage(), error=failure
        )

    async def _attempt(
        self, call: ModelCall, hash: str, provider: Provider, hold: Hold, counted: bool, durable: bool
    ) -> Replied:
        stage, request = self._stage, call.request
        streamed, began = 0, None

        def on_text(text: str) -> None:
            nonlocal streamed
            streamed += len(text)
            if stage.listener:
                stage.announce(Text(stage.now(), call.path, request.agent, redact(plain(text))))

        def unknown() -> Usage:
            if counted:
                return hold.usage
            return Usage(1, _size(request) // 4 + 1, streamed // 4 + 1, estimated=True)

        def settle(usage: Usage) -> Usage:
            if usage.calls:
                seconds = round(stage.now() - (began or 0), 3)
                cost = usage.cost if usage is hold.usage and usage.cost else _cost(provider, usage)
                usage = replace(usage, cost=cost, seconds=seconds)
            self.ledger.settle(hold, usage)
            return usage

        def abandon(usage: Usage, reason: str) -> None:
            stage.record(Abandoned(stage.now(), call.path, hash, request.agent, usage, reason))

        reply: Reply | None = None
        failure = None
        try:
            if durable:
                worst = replace(unknown(), cost=hold.usage.cost or _cost(provider, unknown()))
                stage.record(Reserved(stage.now(), call.path, hash, request.agent, worst))
                await stage.journal.durable()
            began = stage.now()
            reply, reported = await provider.reply(replace(request, max_tokens=hold.output), on_text)
        except ModelError as error:
            failure, reported = Failure.of(error), error._usage
        except BaseException:
            abandon(settle(unknown() if began else Usage()), "it was cancelled")
            raise
        reply = reply and _without_keys(reply)
        if reported and counted:
            self._learn(call, provider, hold, reported)
        usage = settle(reported or unknown())
        if reply and reply.cut and hold.lowered_by:
            abandon(usage, "it was cut short to fit the budget")
            raise self.ledger.shortfall(*hold.lowered_by, hold.need)
        return Replied(stage.now(), call.path, hash, provider.label, request, usage, reply, failure)

    def _need(self, request: Request, provider: Provider, counted: bool, priced: bool) -> Need:
        most = request.max_tokens or provider.default_max_tokens
        need = Need(most, min(most, max(LEAST_OUTPUT, self._typical.get(request.agent, 0))))
        if counted:
            need.input_tokens = read = input_bound(request) + self._padding[provider.label]
        if priced:
            # Writing to a cache can cost more than plain input, and a long input can raise every rate.
            fresh, written = (
                _cost(provider, Usage(1, read)),
                _cost(provider, Usage(1, read, cache_write_tokens=read)),
            )
            need.input_cost = max(fresh or 0.0, written or 0.0)
            need.token_cost = ((_cost(provider, Usage(1, read, most)) or 0.0) - (fresh or 0.0)) / most
        return need

    def _learn(self, call: ModelCall, provider: Provider, hold: Hold, used: Usage) -> None:
        """A server can bill more than it was allowed to. That cannot be undone, but must not go unsaid."""
        self._typical[call.request.agent] = used.output_tokens or self._typical.get(call.request.agent, 0)
        over = max(used.input_tokens - hold.usage.input_tokens, 0) + max(used.output_tokens - hold.output, 0)
        if over:
            self._padding[provider.label] += over
            text = f"{provider.label} billed {over} tokens more than were reserved. Later calls reserve more."
            self._stage.record(Note(self._stage.now(), f"{call.path}/note#1", text, "budget"))


def _without_keys(reply: Reply) -> Reply:
    parts = tuple(
        replace(part, arguments=redact(part.arguments)) if isinstance(part, ToolCall) else redact(str(part))
        for part in reply.message.parts
    )
    return (
        reply if parts == reply.message.parts else replace(reply, message=replace(reply.message, parts=parts))
    )


def _cost(provider: Provider, usage: Usage) -> float | None:
    return provider.cost(usage) if usage.input_tokens or usage.output_tokens else 0.0


def input_bound(request: Request) -> int:
    """No tokeniser makes more than one token of a byte, so this holds without knowing the model's."""
    added = _PER_REQUEST + _PER_MESSAGE * sum(1 + 4 * len(each.calls) for each in request.messages)
    return _size(request) + added + _FOR_TOOLS * bool(request.tools) + _FOR_OUTPUT * bool(request.output)


def _size(request: Request) -> int:
    texts = [request.system]
    for message in request.messages:
        texts += message.text, *(message.opaque or ())
        texts += (f"{each.id}{each.name}{each.arguments}" for each in message.calls)
        texts += (f"{each.id}{each.text}" for each in message.results)
    schemas = [each for each in (*request.tools, request.output) if each]
    return sum(len(text.encode()) for text in texts) + sum(len(encode(each)) for each in schemas)
