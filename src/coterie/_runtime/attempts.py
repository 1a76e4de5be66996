"""One attempt at a model call, within budget."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from coterie._foundation.errors import ModelError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.redaction import redact
from coterie._foundation.usage import Usage
from coterie._runtime.ledger import DEFAULT, Hold, Ledger
from coterie._runtime.needs import Excess, Lessons, cost_of, input_bound, need_of, output_cap
from coterie._runtime.purse import Purse
from coterie._runtime.stage import Stage
from coterie._types.budget import Budget, Limit
from coterie._types.effects import ModelCall
from coterie._types.events import CANCELLED, Abandoned, Reserved, Text
from coterie._types.messages import Message, ToolCall
from coterie._types.provider import Provider, Reply, Request, request_size

LEAST_OUTPUT = 16
_NONE = Excess()


@dataclass(slots=True)
class Attempt:
    call: ModelCall
    hash: str
    provider: Provider
    request: Request
    # Where a cap counts tokens, the most that its request has, and the excess that its run allowed for:
    bound: int = 0
    allowed: Excess = _NONE
    # How it went:
    reply: Reply | None = None
    error: ModelError | None = None
    usage: Usage = field(default_factory=Usage)
    began: float | None = None
    streamed: int = 0


class Attempts:
    def __init__(self, stage: Stage, budget: Budget | None, purse: Purse | None) -> None:
        self._stage = stage
        self._purse = purse if purse and purse.budget else None
        self._shared = purse.limits if purse else ()
        self._given = budget is not None
        self._limits: tuple[Limit, ...] = (("", budget or DEFAULT),)
        self.ledger = Ledger(counts_rejections=self._given)
        for charge in stage.past.charges:
            self.ledger.charge(*charge)
        for lost in stage.past.reserved.values():
            self.ledger.charge(lost.path, lost.usage, False)
        self._typical: dict[str, int] = {}  # the length of each agent's last reply
        self._lessons = Lessons(stage.past.replies)

    def is_priced(self, call: ModelCall) -> bool:
        return any(budget.dollars is not None for _, budget in self._limits + call.limits + self._shared)

    async def make(self, attempt: Attempt) -> None:
        """Fill in how it went. Raises `Shortfall` if a budget has no room for it, or for all of its reply."""
        stage, provider, limits = self._stage, attempt.provider, self._limits + attempt.call.limits
        priced = self.is_priced(attempt.call)
        counted = priced or any(budget.tokens is not None for _, budget in limits + self._shared)
        # The default cap is only a brake, and not worth a commit before every call.
        durable = counted or any(
            budget.calls is not None for _, budget in limits[not self._given :] + self._shared
        )
        hold = await self._reserve(attempt, limits, counted, priced)
        reported: Usage | None
        try:
            async with provider.turn():
                if durable:
                    worst = self._priced(attempt, hold, None, counted)
                    stage.record(
                        Reserved(
                            stage.now(),
                            attempt.call.path,
                            attempt.hash,
                            attempt.request.agent,
                            worst,
                            provider.label,
                        )
                    )
                    await stage.journal.durable()
                reported = await self._send(attempt, hold)
        except BaseException:
            self._settle(attempt, hold, None if attempt.began else Usage(), counted)
            self.abandon(attempt, CANCELLED)
            raise
        if reported and counted:
            self._learn(attempt, hold, reported)
        self._settle(attempt, hold, reported, counted)
        own = hold.within or hold
        if attempt.reply and attempt.reply.cut and (hold.lowered_by or own.lowered_by):
            self.abandon(attempt, "The reply was cut short to fit the budget.")
            if self._purse and hold.lowered_by:
                raise self._purse.cut_short(hold)
            assert own.lowered_by
            raise self.ledger.shortfall(*own.lowered_by, own.need)

    async def _reserve(
        self, attempt: Attempt, limits: tuple[Limit, ...], counted: bool, priced: bool
    ) -> Hold:
        """In the run, and then in its batch. If an excess is learned while it waits, it begins again."""
        request, provider, lease = attempt.request, attempt.provider, self._stage.journal.lease
        most = output_cap(request, provider)
        least = max(LEAST_OUTPUT, self._typical.get(request.agent, 0))
        attempt.bound = input_bound(request, provider) if counted else 0
        while True:
            attempt.allowed, shared = known = self._known(provider, counted)
            need = need_of(provider, attempt.bound, most, least, attempt.allowed, priced)
            hold = own = await self.ledger.reserve(limits, need)
            if self._purse and lease:
                try:
                    if own.lowered_by or shared != attempt.allowed:
                        need = need_of(provider, attempt.bound, own.output, least, shared, priced)
                    hold = await self._purse.reserve(own, need, lease)
                except BaseException:
                    self.ledger.settle(own, Usage())
                    raise
            if self._known(provider, counted) == known:
                return hold
            self._release(hold, Usage())

    def _known(self, provider: Provider, counted: bool) -> tuple[Excess, Excess]:
        """For the run's caps and for its batch's. One odd row must not use up the other rows' own caps."""
        own = self._lessons.worst(provider) if counted else _NONE
        return own, (own | self._purse.lessons.worst(provider) if counted and self._purse else own)

    def abandon(self, attempt: Attempt, reason: str) -> None:
        stage, agent = self._stage, attempt.request.agent
        stage.record(
            Abandoned(
                stage.now(),
                attempt.call.path,
                attempt.hash,
                agent,
                attempt.usage,
                redact(reason),
                attempt.provider.label,
            )
        )

    async def _send(self, attempt: Attempt, hold: Hold) -> Usage | None:
        stage, request = self._stage, attempt.request

        def on_text(text: str) -> None:
            attempt.streamed += len(text)
            if stage.listener:
                stage.announce(Text(stage.now(), attempt.call.path, request.agent, redact(to_jsonable(text))))

        attempt.began = stage.now()
        try:
            reply, usage = await attempt.provider.reply(replace(request, max_tokens=hold.output), on_text)
        except ModelError as error:
            attempt.error = error
            return error.usage
        attempt.reply = _without_keys(reply)
        if not usage:  # it may not have streamed
            attempt.streamed = len(str(reply.message.parts))
        return usage

    def _settle(self, attempt: Attempt, hold: Hold, reported: Usage | None, counted: bool) -> None:
        attempt.usage = self._priced(attempt, hold, reported, counted)
        self._release(hold, attempt.usage)

    def _release(self, hold: Hold, used: Usage) -> None:
        self.ledger.settle(hold.within or hold, used)
        if self._purse:
            self._purse.settle(hold, used)

    def _priced(self, attempt: Attempt, hold: Hold, usage: Usage | None, counted: bool) -> Usage:
        """Usage that is not known is taken at its worst where a cap counts it, and is a guess elsewhere."""
        cost = hold.usage.cost if usage is None else None
        if usage is None:
            guess = Usage(
                1, request_size(attempt.request) // 4 + 1, attempt.streamed // 4 + 1, estimated=True
            )
            usage = hold.usage if counted else guess
        seconds = round(self._stage.now() - attempt.began, 3) if attempt.began else 0.0
        return replace(usage, cost=cost or cost_of(attempt.provider, usage), seconds=seconds)

    def _learn(self, attempt: Attempt, hold: Hold, used: Usage) -> None:
        """A server can bill more than it was allowed to. That cannot be undone, but must not go unsaid."""
        agent, label = attempt.request.agent, attempt.provider.label
        self._typical[agent] = used.output_tokens or self._typical.get(agent, 0)
        excess = Excess.of(used, attempt.bound, hold.output)
        if (excess | attempt.allowed) != attempt.allowed:
            self._lessons.learn(attempt.provider, excess)
            if self._purse:
                self._purse.lessons.learn(attempt.provider, excess)
            text = f"{label} billed more tokens than were reserved. Later calls reserve more."
            self._stage.warn(attempt.call.path, text)


def _without_keys(reply: Reply) -> Reply:
    message = reply.message
    parts = tuple(
        replace(part, arguments=redact(part.arguments)) if isinstance(part, ToolCall) else redact(str(part))
        for part in message.parts
    )
    opaque = message.opaque and (message.opaque[0], redact(message.opaque[1]))
    if (parts, opaque) == (message.parts, message.opaque):
        return reply
    return replace(reply, message=Message(message.role, parts, opaque))
