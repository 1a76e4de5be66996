"""Making a model call: reserving its cost, sending it, retrying it and falling back to another model.

A provider makes a single attempt. Retries are made here, so that each attempt is reserved, settled and
recorded like the first. `coterie._providers.retry` decides whether to retry, and after how long.
"""

from __future__ import annotations

import asyncio
import time
from dataclasses import dataclass, replace

from coterie._budget.estimate import (
    NO_OVERRUN,
    CallEstimate,
    Counted,
    cost_of,
    max_input_tokens,
    max_output_tokens,
)
from coterie._budget.ledger import ROOT_PATH, Shortfall
from coterie._budget.reservation import Budgets, Reservation, RoomTaken
from coterie._documents.attachment import Attachment
from coterie._executors.live_run import LiveRun
from coterie._executors.lost_calls import CUT_BY_MEMBERS_BUDGET, PAUSED_TURN, UnrecordedLosses
from coterie._executors.pause import Blockers
from coterie._foundation.errors import (
    BudgetExceeded,
    ConfigError,
    ContentFiltered,
    ContextOverflow,
    ModelError,
    ModelRefused,
    stored_kind,
)
from coterie._foundation.hiding import StreamRedactor
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.redaction import redact
from coterie._foundation.references import AttachmentTable
from coterie._foundation.usage import Usage, estimate_tokens, with_cost
from coterie._providers import ProviderRegistry
from coterie._providers.retry import RetryPolicy
from coterie._providers.showing import Shown, TooManyFiles, has_references, show_attachments
from coterie._types.bound_provider import BoundProvider, StreamClosed
from coterie._types.effects import ModelCall
from coterie._types.events import CANCELLED, Abandoned, Failure, Replied, Reserved, Text
from coterie._types.messages import Message, Part, ToolCall
from coterie._types.paths import parent_path
from coterie._types.provider import PICTURE_SIZE, Reply, Request, request_size, with_max_tokens
from coterie._types.secrecy import redact_request

# A call with room for fewer output tokens than this is not worth making.
MIN_OUTPUT_TOKENS = 16
# A conversation is compacted once it and its reply would fill this share of the model's window.
_FULL_WINDOW = 0.9
_MIN_TOKENS_TO_COMPACT = 500
# A server goes on for about this many tokens before it sees that its stream was closed.
_TOKENS_IN_TRANSIT = 16

_NO_USAGE = Usage()
_CUT_BY_WHAT_WAS_LEFT = "The reply was cut short to fit what was left of the budget."


@dataclass(slots=True)
class Attempt:
    """One request to one model, and how it went."""

    call: ModelCall
    hash: str
    provider: BoundProvider
    request: Request
    """The request as it is recorded, with a reference for each attachment."""
    shown: Shown
    """The request as it is sent."""
    reply: Reply | None = None
    error: ModelError | None = None
    usage: Usage = _NO_USAGE
    sent_at: float | None = None
    was_passed_over: bool = False
    excess_tokens: int = 0
    """How far past its reservation a stream is taken to have gone, if it was closed."""


class ModelCallExecutor:
    """Makes the model calls of one run."""

    def __init__(
        self,
        live: LiveRun,
        providers: ProviderRegistry,
        budgets: Budgets,
        blockers: Blockers,
        unrecorded_losses: UnrecordedLosses,
        attachments: AttachmentTable[Attachment],
    ) -> None:
        self._attachments = attachments
        self._unrecorded_losses = unrecorded_losses
        self._live = live
        self._providers = providers
        self._budgets = budgets
        self._blockers = blockers
        self._last_reply_tokens: dict[str, int] = {}  # By agent.

    async def call(self, call: ModelCall, hash: str, provider: BoundProvider) -> Replied:
        """Return the call's outcome. If the run's budget has no room, block, so that the run pauses."""
        live = self._live
        request = redact_request(call.request)
        if request is not call.request:
            live.warn(call.path, f"A secret was removed from what {request.agent} sends to its model.")
            call = replace(call, request=request)
        if provider.is_real and self._unrecorded_losses.may_include_next_call():
            await self._charge_unrecorded_loss(call, hash, provider)

        try:
            attempt = await self._call_unless_down(call, hash, provider)
            while provider.fallback and _may_fall_back(attempt.error):
                provider = provider.fallback
                if not attempt.was_passed_over:
                    self._abandon(attempt, f"{attempt.error} Falling back to {provider.label}.")
                warning = f"{attempt.provider.label} failed, so {provider.label} is used in its place."
                live.warn(call.path, warning)
                attempt = await self._call_unless_down(call, hash, provider)
        except Shortfall as shortfall:
            if shortfall.path == ROOT_PATH:
                await self._blockers.wait_for_pause(call.path, shortfall)
            failure = Failure.of(error_for_member(shortfall))
            return Replied(live.now(), call.path, hash, provider.label, call.request, Usage(), error=failure)
        finally:
            self._blockers.forget_unsent(call.path)
        replied = Replied(
            live.now(), call.path, hash, provider.label, attempt.request, attempt.usage, attempt.reply
        )
        replied.saved_by_cache = _saved_by_cache(attempt)
        if attempt.error:
            replied.error = Failure.of(attempt.error)
            replied.status = attempt.error.status
        return replied

    async def _charge_unrecorded_loss(self, call: ModelCall, hash: str, provider: BoundProvider) -> None:
        request = provider.adapt(call.request)
        attempt = Attempt(call, hash, provider, request, await self._show(call, request, provider))
        estimate = self._estimate(attempt, self._budgets.counted(call.limits))
        usage = estimate.worst_case(NO_OVERRUN, estimate.max_output).usage(estimate.max_output)
        attempt.usage = with_cost(usage, usage.cost or cost_of(provider, usage), 0.0)
        self._budgets.own.charge(ROOT_PATH, attempt.usage)
        self._abandon(attempt, "Its process died, perhaps with this request in flight.")
        # The other calls that were lost with it are charged meanwhile, before any of them reserves again.
        await self._live.durable()

    async def _call_unless_down(self, call: ModelCall, hash: str, provider: BoundProvider) -> Attempt:
        """Return the last attempt with one model. One that is down is not tried, if it has a fallback."""
        self._providers.check(provider, priced=self._budgets.counted(call.limits).dollars)
        if provider.fallback is None:
            return await self._call_with_retries(call, hash, provider)
        if provider.outage.should_pass_over():
            error = ModelError(f"{provider.label} is down.")
            return Attempt(
                call, hash, provider, call.request, Shown(call.request), error=error, was_passed_over=True
            )
        began = time.monotonic()
        attempt = await self._call_with_retries(call, hash, provider)
        provider.outage.note_end(attempt.error, began)
        return attempt

    async def _call_with_retries(self, call: ModelCall, hash: str, provider: BoundProvider) -> Attempt:
        """Return the last attempt with one model. The earlier ones are recorded as abandoned."""
        counted = self._budgets.counted(call.limits)
        if counted.dollars and call.request.settings:
            self._providers.require_price(provider, call.request.settings)
        first_request = provider.adapt(call.request)
        shown = await self._show(call, first_request, provider)
        if call.can_shrink and _is_near_window(shown, provider):
            overflow = ContextOverflow("It is nearing the model's window.")
            return Attempt(call, hash, provider, first_request, shown, error=overflow)
        if call.history_size and self._history_is_too_dear(call, provider):
            overflow = ContextOverflow("Its history takes half of the budget.")
            return Attempt(call, hash, provider, first_request, shown, error=overflow)
        warned: list[str] = []

        policy = RetryPolicy(provider.retries)
        self._blockers.note_unsent(call.path)
        request = first_request
        while True:
            # A rejected attempt may have shown that a setting must be left out.
            for warning in provider.warnings(first_request):
                if warning not in warned:
                    warned.append(warning)
                    self._live.warn(call.path, warning)
            attempt = Attempt(call, hash, provider, request, shown)
            try:
                await provider.ensure_ready()
            except ModelError as error:
                attempt.error = error
                return attempt
            try:
                async with provider.cache_turn(request):
                    await self._make_attempt(attempt, counted)
            except RoomTaken:  # Nothing was sent, and the call now waits its turn in its account.
                self._blockers.note_unsent(call.path)
                continue
            if attempt.reply and attempt.reply.paused:
                # The server wants its unfinished reply sent back, so that it can go on with it.
                request = replace(first_request, messages=(*first_request.messages, attempt.reply.message))
                shown = await self._show(call, request, provider)
                attempt.reply = None
                attempt.error = ModelError(f"{provider.label} {PAUSED_TURN}")
                delay = policy.delay_after_pause(attempt.error)
            elif attempt.error:
                delay = policy.delay_after(attempt.error)
            else:
                return attempt
            if delay is None:
                return attempt
            self._abandon(attempt, f"{attempt.error} Trying again in {delay:.1f} s.")
            self._blockers.note_unsent(call.path)
            await asyncio.sleep(delay)

    async def _show(self, call: ModelCall, request: Request, provider: BoundProvider) -> Shown:
        """Return a request with its attachments in the form that this model takes."""
        if not has_references(request):
            return Shown(request)
        try:
            shown = await asyncio.to_thread(show_attachments, request, provider, self._attachments)
        except ConfigError as error:
            if isinstance(error, TooManyFiles) and call.can_shrink:
                return Shown(request, is_overfull=True)
            error.path = parent_path(call.path)
            raise
        for warning in shown.warnings:
            self._live.warn(call.path, warning)
        return shown._replace(request=redact_request(shown.request))  # A document's text is new to it.

    def _history_is_too_dear(self, call: ModelCall, provider: BoundProvider) -> bool:
        """A chat would otherwise outgrow each turn's budget, if that is smaller than the model's window."""
        for budget in (self._budgets.own.budget, *(budget for _, budget in call.limits)):
            # A reservation counts a token for each byte.
            if budget and budget.tokens and call.history_size > budget.tokens / 2:
                return True
            if budget and budget.dollars:
                cost = cost_of(provider, Usage(1, call.history_size)) or 0.0
                if cost > budget.dollars / 2:
                    return True
        return False

    async def _make_attempt(self, attempt: Attempt, counted: Counted) -> None:
        """Reserve, send and settle one attempt, and fill in how it went.

        Raises:
            Shortfall: If a budget has no room for the request, or had none for the whole of the reply.
        """
        async with self._budgets.reserve(self._estimate(attempt, counted), will_confirm=True) as reservation:
            try:
                async with attempt.provider.request_slot():
                    if self._blockers.is_draining:
                        await asyncio.Future()  # The run's stop cancels this.
                    self._blockers.forget_unsent(attempt.call.path)
                    if reservation.estimate.max_input:
                        await self._record_reservation(attempt, reservation)
                    # The call counts at its worst until it has been priced, whatever goes wrong before then.
                    reservation.used = reservation.worst_usage
                    billed = await self._send(attempt, reservation)
            except BaseException:
                if attempt.sent_at or reservation.is_recorded:
                    self._charge(attempt, reservation, None if attempt.sent_at else Usage())
                    self._abandon(attempt, CANCELLED)
                raise
            # A closed stream does not make its server known, so the next call to a new one goes alone too.
            was_answered = attempt.reply or (billed and billed.input_tokens)
            if reservation.estimate.max_input and was_answered and not attempt.excess_tokens:
                self._learn_from_bill(attempt, reservation, billed)
            self._charge(attempt, reservation, billed)
            reservation.is_lost = attempt.error is not None and stored_kind(attempt.error) == "ModelError"

        if attempt.reply and attempt.reply.cut:
            shortfall = reservation.shortfall_for_cut_reply()
            if shortfall:
                is_members_own = shortfall.path != ROOT_PATH and not shortfall.is_outage
                self._abandon(attempt, CUT_BY_MEMBERS_BUDGET if is_members_own else _CUT_BY_WHAT_WAS_LEFT)
                raise shortfall

    def _estimate(self, attempt: Attempt, counted: Counted) -> CallEstimate:
        request = attempt.shown.request
        provider = attempt.provider
        # A scripted call under no cap is not worth a commit before it is made. Any other call is, since a cap
        # that is set after a crash must count it.
        is_metered = provider.is_real or any(counted) or self._budgets.is_shared
        return CallEstimate(
            provider=provider,
            path=attempt.call.path,
            member_limits=attempt.call.limits,
            counted=counted,
            max_input=max_input_tokens(request, provider) + attempt.shown.media_tokens if is_metered else 0,
            max_output=max_output_tokens(request, attempt.provider),
            min_output=max(MIN_OUTPUT_TOKENS, self._last_reply_tokens.get(request.agent, 0)),
            server=provider.server_name(request.settings),
            settings=request.settings,
        )

    async def _record_reservation(self, attempt: Attempt, reservation: Reservation) -> None:
        """Commit the call's worst case before the request leaves, so that it is charged after a crash."""
        reserved = Reserved(
            at=self._live.now(),
            path=attempt.call.path,
            hash=attempt.hash,
            agent=attempt.request.agent,
            usage=self._priced_usage(attempt, reservation, billed=None),
            model=attempt.provider.label,
        )
        reservation.is_recorded = True
        await self._live.record_durably(reserved)
        reservation.confirm()

    async def _send(self, attempt: Attempt, reservation: Reservation) -> Usage | None:
        """Send the request, and return the usage that the server reported, if it reported any."""
        live = self._live
        provider = attempt.provider
        request = with_max_tokens(attempt.shown.request, reservation.max_output)
        pieces: list[str] = []
        redactor = StreamRedactor()
        tool_names = tuple([tool.name for tool in request.tools])

        def show(text: str) -> None:
            if text:
                live.announce(
                    Text(
                        live.now(), attempt.call.path, request.agent, text, attempt.call.is_draft, tool_names
                    )
                )

        def on_text(text: str) -> None:
            pieces.append(text)
            if live.listener and not attempt.call.holds_text:
                show(redactor.feed(to_jsonable(text)))

        attempt.sent_at = live.now()
        try:
            if reservation.estimate.counted.tokens:
                reply, billed = await provider.reply_within(request, on_text, reservation.reserved_output)
            else:
                reply, billed = await provider.reply(request, on_text)
        except ModelError as error:
            attempt.error = error
            return error.usage
        except StreamClosed as closed:
            # The reply ends where a server that kept to the cap would have ended it.
            text = to_jsonable("".join(pieces))
            reply = Reply(Message("assistant", (text,) if text else ()), cut=True)
            billed = None
            attempt.excess_tokens = closed.output_tokens - reservation.reserved_output + _TOKENS_IN_TRANSIT
            live.warn(attempt.call.path, f"{provider.label} ignored max_tokens, so its reply was cut off.")
        show(redactor.finish())
        attempt.reply = _without_keys(reply)
        if attempt.reply is not reply:
            live.warn(
                attempt.call.path, f"A secret was removed from what the model wrote for {request.agent}."
            )
        return billed

    def _learn_from_bill(self, attempt: Attempt, reservation: Reservation, billed: Usage | None) -> None:
        was_billed_more = reservation.learn(billed)
        if not reservation.estimate.counted.tokens:
            return
        if billed and billed.output_tokens:
            self._last_reply_tokens[attempt.request.agent] = billed.output_tokens
        # A server can bill more than it was allowed to. That cannot be undone, but must not go unsaid.
        if was_billed_more:
            warning = f"{attempt.provider.label} billed more than was reserved. Later calls reserve more."
            self._live.warn(attempt.call.path, warning)

    def _charge(self, attempt: Attempt, reservation: Reservation, billed: Usage | None) -> None:
        attempt.usage = self._priced_usage(attempt, reservation, billed)
        reservation.used = attempt.usage

    def _priced_usage(self, attempt: Attempt, reservation: Reservation, billed: Usage | None) -> Usage:
        """Return an attempt's usage with its cost and duration.

        Usage that is not known is taken at its worst, whatever the caps are now, since they may change. Only
        the size of a whole reply that no price or cap depends on is guessed.
        """
        estimate = reservation.estimate
        may_guess = attempt.reply and not (estimate.counted.tokens or reservation.worst_usage.cost)
        settings = attempt.request.settings
        if billed is not None:
            usage = billed
            cost = billed.cost
        elif estimate.max_input and not may_guess:
            usage = reservation.worst_case.usage(reservation.max_output + attempt.excess_tokens)
            cost = usage.cost or cost_of(attempt.provider, usage, settings)
        else:
            input_tokens = int(_likely_tokens(attempt.shown)) + 1
            characters = len(str(attempt.reply.message.parts)) if attempt.reply else 0
            output_tokens = int(estimate_tokens(characters)) + 1
            usage = Usage(1, input_tokens, output_tokens, estimated=True)
            cost = cost_of(attempt.provider, usage, settings)
        seconds = round(self._live.now() - attempt.sent_at, 3) if attempt.sent_at else 0.0
        return with_cost(usage, cost, seconds)

    def _abandon(self, attempt: Attempt, reason: str) -> None:
        """Record an attempt that gives team code no outcome, and is paid for all the same."""
        abandoned = Abandoned(
            at=self._live.now(),
            path=attempt.call.path,
            hash=attempt.hash,
            agent=attempt.request.agent,
            usage=attempt.usage,
            reason=redact(reason),
            model=attempt.provider.label,
        )
        self._live.record(abandoned)


def error_for_member(shortfall: Shortfall) -> BudgetExceeded | ModelError:
    """Return how a member fails when its own budget has no room for a request."""
    if shortfall.is_outage:
        return ModelError(
            f"Requests that failed or were lost have used up the budget of {shortfall.path}: {shortfall}. "
            "Resuming the run gives that share back to it."
        )
    return BudgetExceeded(f"The budget of {shortfall.path} ran out: {shortfall}.")


def _saved_by_cache(attempt: Attempt) -> float:
    provider = attempt.provider
    usage = attempt.usage
    settings = attempt.request.settings
    if not (usage.cost and (usage.cached_tokens or usage.cache_write_tokens)):
        return 0.0
    # The ratio holds at whichever tier the call was billed.
    with_cache = cost_of(provider, usage, settings)
    without_cache = cost_of(provider, replace(usage, cached_tokens=0, cache_write_tokens=0), settings)
    if not (with_cache and without_cache):
        return 0.0
    return round(usage.cost * (without_cache / with_cache - 1), 12)


def _may_fall_back(error: ModelError | None) -> bool:
    """What one model declined to answer is not put to another."""
    return error is not None and not isinstance(error, ModelRefused | ContentFiltered)


def _likely_tokens(shown: Shown) -> float:
    return estimate_tokens(request_size(shown.request) + PICTURE_SIZE * shown.pictures)


def _is_near_window(shown: Shown, provider: BoundProvider) -> bool:
    if shown.is_overfull:
        return True
    request = shown.request
    input_tokens = _likely_tokens(shown)
    if input_tokens < _MIN_TOKENS_TO_COMPACT:
        return False
    window = provider.window()
    if not window:
        return False
    output_tokens = min(request.max_tokens or provider.default_max_tokens, window / 4)
    return input_tokens + output_tokens > _FULL_WINDOW * window


def _without_keys(reply: Reply) -> Reply:
    """Return a reply with any API key that it repeats removed."""
    message = reply.message
    parts = tuple([_part_without_keys(part) for part in message.parts])
    opaque = message.opaque
    if opaque:
        opaque = (opaque[0], redact(opaque[1]))
    if parts == message.parts and opaque == message.opaque:
        return reply
    return replace(reply, message=Message(message.role, parts, opaque))


def _part_without_keys(part: Part) -> Part:
    if isinstance(part, ToolCall):
        return replace(part, arguments=redact(part.arguments))
    return redact(str(part))
