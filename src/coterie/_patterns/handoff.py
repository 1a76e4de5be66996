"""The `handoff` tool of a swarm, and the rules by which a handoff is accepted or declined."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from coterie._foundation.names import fold_name
from coterie._patterns.members import format_roster
from coterie._patterns.routing import one_of
from coterie._team.context import Context
from coterie._team.member import Member, name_of
from coterie._tools import Finish
from coterie._types.prompts import Prompt
from coterie._types.tool import tool

# One member may hand to the same colleague this many times, each time with a different note.
MAX_HANDOFFS_PER_PAIR = 2

HANDOFF = Prompt(
    "swarm.handoff",
    "Hand the conversation to a colleague who is better placed, with a note for them.\n{roster}",
)
DECLINED = Prompt("swarm.declined", "Declined: the conversation has just been handed to {name}.")
CIRCLING = Prompt(
    "swarm.circling",
    "Declined: it has been to {name} from you already, and came back. Answer as best you can.",
)
LOOP = Prompt("swarm.loop", "a handoff loop")


class _PassOn(Finish):
    """Ends an agent's turn. The swarm itself carries on what the agent wrote."""

    def _output_with(self, ctx: Context, text_beside: str) -> Any:
        return self.output


class Handoff(NamedTuple):
    """A handoff that was accepted."""

    target: str
    note: str
    finish: Finish  # This ends the agent's work, and the agent then lists its tool calls in it.

    @property
    def other_calls(self) -> list[str]:
        """The agent's tool calls with their results, apart from its handoffs."""
        return [call for call in self.finish.work if not call.startswith("handoff(")]


class HandoffHistory:
    """The handoffs that have been accepted for one message."""

    def __init__(self, max_hops: int) -> None:
        self.max_hops = max_hops
        self._hops = 0
        # The notes from one member to another, apart from their case and spacing, by (source, target).
        self._notes: defaultdict[tuple[str, str], set[str]] = defaultdict(set)

    @property
    def is_out_of_hops(self) -> bool:
        """Whether `max_hops` handoffs have been made."""
        return self._hops >= self.max_hops

    def is_circling(self, source: str, target: str, note: str) -> bool:
        """Return whether a handoff would repeat one with the same note, or go the same way too often."""
        notes = self._notes[source, target]
        return fold_name(note, separators="") in notes or len(notes) >= MAX_HANDOFFS_PER_PAIR

    def add(self, source: str, target: str, note: str) -> None:
        """Count a handoff that was accepted."""
        self._hops += 1
        self._notes[source, target].add(fold_name(note, separators=""))


class SwarmTurn:
    """One member's time with the conversation.

    Afterwards, `handoff` is set if it handed on, and `stop_reason` if a loop or `max_hops` stopped it.
    """

    def __init__(
        self, name: str, targets: Sequence[Member[Any]], history: HandoffHistory, *, can_escalate: bool
    ) -> None:
        self.targets = targets
        self.handoff: Handoff | None = None
        self.stop_reason: str | None = None
        self._name = name
        self._history = history
        self._can_escalate = can_escalate
        self._escalation = _PassOn("escalated")
        self._was_warned = False

    @property
    def calls_before_escalation(self) -> list[str]:
        """The tool calls, with their results, of an agent whose work was ended so that it could escalate."""
        return self._escalation.work

    @property
    def said(self) -> list[str]:
        """What an agent wrote beside its tool calls, if it handed on or escalated and so gave no answer."""
        return self.handoff.finish.said if self.handoff else self._escalation.said

    def handoff_tool(self) -> Any:
        """Return the tool with which an agent hands on."""

        # A model is sent the name and parameters of this function, and stored runs hold hashes of them.
        async def handoff(ctx: Context, to: str, note: str = "") -> Any:
            reply = self._request_handoff(to, note)
            if self.stop_reason:
                ctx.note(f"Stopped by {self.stop_reason}.", kind="limit")
            return reply

        # The targets are known only at run time, so the type of `to` is set here.
        names = [name_of(target) for target in self.targets]
        handoff.__annotations__ = {"ctx": Context, "to": one_of(*names), "note": str}
        return tool(handoff, description=HANDOFF(roster=format_roster(self.targets)), team=True)

    def hand_off_by_answer(self, target: str) -> None:
        """Take a router's answer as its handoff. A router cannot try again, so being declined stops it."""
        self._request_handoff(target, note="")
        if self.handoff is None and not self.stop_reason:
            self.stop_reason = LOOP.text

    def _request_handoff(self, target: str, note: str) -> str | Finish:
        """Accept or decline a handoff. Return a text for the agent, or a `Finish` that ends its work."""
        if self.handoff is not None:
            return DECLINED(name=self.handoff.target)

        if self._history.is_circling(self._name, target, note):
            if self._was_warned or self._history.is_out_of_hops:
                return self._stop(LOOP.text)
            self._was_warned = True
            return CIRCLING(name=target)
        if self._history.is_out_of_hops:
            return self._stop(f"max_hops ({self._history.max_hops})")

        self._history.add(self._name, target, note)
        self.handoff = Handoff(target, note, _PassOn({"to": target, "note": note}))
        return self.handoff.finish

    def _stop(self, reason: str) -> Finish:
        """End the agent's work at once if someone can take over. Otherwise give it one turn to answer."""
        self.stop_reason = reason
        if self._can_escalate:
            return self._escalation
        return Finish(reason=reason)
