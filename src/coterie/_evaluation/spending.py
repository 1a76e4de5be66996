"""What a run's answers cost, and when they were bought.

A budget must count every attempt, and takes usage that never arrived at its worst. A comparison asks what a
team costs when all goes well, so one cut stream must not be charged to whichever arm happened to meet it.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from coterie._foundation.usage import Usage, estimate_tokens
from coterie._providers import ProviderRegistry
from coterie._store import Store
from coterie._types.events import Event, Outcome, Replied, RunResumed
from coterie._types.provider import request_size
from coterie._types.record import RunRecord, start_of

_NO_USAGE = Usage()

_CallKey = tuple[str, str]  # A call's path and its hash.


@dataclass(frozen=True, slots=True)
class Spending:
    """The spending of one or more runs, as a comparison counts it. These add up with `+`.

    Attributes:
        answers: What the calls that gave the team its replies and results used, whichever run paid for them.
        left_out: What else the run was charged: lost or abandoned attempts, and embedding a backlog.
        guessed_calls: How many calls in `answers` were judged by their size, for want of a reported usage.
    """

    answers: Usage = _NO_USAGE
    left_out: Usage = _NO_USAGE
    guessed_calls: int = 0

    def __add__(self, other: Spending) -> Spending:
        return Spending(
            self.answers + other.answers,
            self.left_out + other.left_out,
            self.guessed_calls + other.guessed_calls,
        )


class Purchase(NamedTuple):
    """A reply as it was recorded by the run that paid for it."""

    run_id: str
    reply: Replied


async def purchases_of(record: RunRecord, store: Store) -> list[Purchase]:
    """Return the replies that a run's outcome rests on.

    A reused reply is traced back, since its own event has the time of its reuse, and may have no usage.
    """
    replies = _standing_replies(record.events)
    wanted = {_key(reply) for reply in replies if reply.reused}
    originals: dict[_CallKey, Purchase] = {}
    events: Sequence[Event] = record.events
    while wanted and events:
        started = start_of(events)
        for event in reversed(events):
            if event.type == "reply" and not event.reused and _key(event) in wanted:
                originals[_key(event)] = Purchase(started.id, event)
                wanted.remove(_key(event))
        events = await store.read(started.reuse) if started.reuse and wanted else []
    return [originals.get(_key(reply), Purchase(record.id, reply)) for reply in replies]


def spending_of(record: RunRecord, purchases: Sequence[Purchase], providers: ProviderRegistry) -> Spending:
    """Return the spending of a run whose outcome rests on these purchases."""
    total = Spending()
    for _, reply in purchases:
        if reply.usage.estimated:
            total += Spending(answers=_guess_by_size(reply, providers), guessed_calls=1)
        else:
            total += Spending(answers=reply.usage)

    # A result that was shared or reused counts too, since the team would have paid for it on its own.
    for outcome in standing_outcomes(record.events):
        if outcome.type == "step_ended" and outcome.price:
            total += Spending(answers=Usage(cost=outcome.price))

    counted = {id(reply) for _, reply in purchases}
    for event in record.events:
        if event.type == "reply" and (event.reused or id(event) in counted):
            continue
        if event.type == "embedded" and not event.is_backlog:
            total += Spending(answers=event.usage)
        elif event.type == "reply" or event.type == "abandoned" or event.type == "embedded":
            total += Spending(left_out=event.usage)
    return total


def _standing_replies(events: Iterable[Event]) -> list[Replied]:
    """Return the replies of a run's latest try, without those for which no model could be reached."""
    outcomes = standing_outcomes(events)
    return [outcome for outcome in outcomes if outcome.type == "reply" and not _was_lost(outcome)]


def standing_outcomes(events: Iterable[Event]) -> list[Outcome]:
    """Return the outcomes of a run's latest try."""
    outcomes: list[Outcome] = []
    for event in events:
        if isinstance(event, Outcome):
            outcomes.append(event)
        elif isinstance(event, RunResumed):
            # A run that is tried again goes back to the first outcome that is to blame. Whatever it uses of
            # the later ones is recorded again.
            retried = [index for index, outcome in enumerate(outcomes) if outcome.path in event.retry]
            del outcomes[min(retried, default=len(outcomes)) :]
    return outcomes


def _was_lost(reply: Replied) -> bool:
    """A refusal is not lost, since it is the model's own answer, and its usage is known."""
    return reply.error is not None and (reply.error.kind == "ModelError" or reply.usage.estimated)


def _key(reply: Replied) -> _CallKey:
    return reply.path, reply.hash


def _guess_by_size(event: Replied, providers: ProviderRegistry) -> Usage:
    """Return the likely usage of a call that its server did not report. A cap recorded the worst instead."""
    assert event.reply
    message = event.reply.message
    reply_text = message.text + "".join(call.name + call.arguments for call in message.calls)
    guess = replace(
        event.usage,
        input_tokens=int(estimate_tokens(request_size(event.request))) + 1,
        output_tokens=int(estimate_tokens(len(reply_text.encode()))) + 1,
    )
    if not event.usage.cost:
        return guess

    choice = providers.choice_for(event.model)
    if choice is not None:
        return replace(guess, cost=providers.provider(choice).cost(guess))
    # The model is not at hand, as a fallback is not, so the recorded cost has to give the price of a token.
    return replace(guess, cost=event.usage.cost * guess.tokens / event.usage.tokens)
