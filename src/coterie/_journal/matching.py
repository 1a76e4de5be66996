"""`Matcher`: finding, for each call of a changed team, the recorded one that stands for it.

- A member is the recorded one of its name, under the same parent, that had the same input.
- A model call is the same turn of the same agent, whatever it is asked now.
- A step or a question is the recorded one with the same name and arguments.

A member whose input has changed, or a call that has moved to another member, may be a recorded one or may
have been inserted. That is in doubt, and a `Referee` decides it by what the team goes on to ask for.
"""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import Protocol, TypeVar
from urllib.parse import unquote

from coterie._foundation.errors import Diverged
from coterie._foundation.new_fields import same_but_for_new_keys
from coterie._journal import divergence
from coterie._journal.likeness import (
    changed_reads,
    has_same_arguments,
    is_same_variant,
    outline_of,
    recorded_outline,
    why_unfit,
)
from coterie._journal.recording import Recording
from coterie._journal.request_hash import PendingEffect
from coterie._journal.work import Node, RecordedEffect, RecordedMember, label_of
from coterie._kernel.paths import escape_name
from coterie._tools.toolbox import provider_safe_name
from coterie._types.effects import ModelCall, Step, Timer
from coterie._types.events import Matched, MemberStarted, Note, Outcome, Report
from coterie._types.paths import is_under, last_part, parent_path

N = TypeVar("N", bound=Node)

# The code or the data of these decides what each member is given. In any other kind, such as a debate, the
# members take turns, so the same path is the same turn.
_KINDS_WITHOUT_TURNS = ("team", "pipeline", "dispatch", "graph", "agent")


class Likeness(Enum):
    """How a member or a call stands to a recorded one, from the most alike to the least."""

    SAME = auto()
    """It is the same, within the same member. Any other match is in doubt."""
    MOVED = auto()
    """It is the same, within another member or but for new fields."""
    EDITED = auto()
    """It has the same name, but a member has another input, or a step is another function of that name."""


class Referee(Protocol):
    """Decides the matches that are in doubt."""

    def is_open(self, node: Node) -> bool:
        """Return whether a recorded member or call may still be asked for."""

    def grant(self, node: Node, path: str, likeness: Likeness) -> bool:
        """Return whether the member or the call at `path` gets a recorded one."""

    def raise_objection(self, error: Diverged) -> None:
        """Take note that a recorded value cannot serve."""


class Matcher:
    """Matches the effects of one run. It hands out their outcomes in the order in which they were recorded.

    Args:
        recording: The run, whose team has changed.
        referee: Decides the matches that are in doubt.
        record: Is given each event that is to be written.
        now: Returns the time for those events.
    """

    def __init__(
        self,
        recording: Recording,
        referee: Referee,
        record: Callable[[Matched | Note], None],
        now: Callable[[], float],
    ) -> None:
        assert recording.work
        self.work = recording.work
        self.differs_only_in_schemas = True
        """Whether each matched call is the recorded one, but for the way in which its schemas are written."""
        self._recording = recording
        self._referee = referee
        self._record = record
        self._now = now
        self._starts: dict[str, MemberStarted] = {}
        self._new_members: set[str] = set()
        self._on_other_input: list[str] = []
        self._last_rejection: dict[str, str] = {}
        self._failed_members: dict[str, str] = {}
        # A heap of the matches that wait to be delivered, each with the position of its outcome and its path.
        self._matches: list[tuple[int, str, RecordedEffect]] = []

    def note_report(self, report: Report) -> None:
        """Take note of what team code says about itself."""
        if report.type == "member_started":
            self._starts[report.path] = report
        elif report.type == "note" and report.kind == "retry":
            self._last_rejection[parent_path(report.path)] = report.text.removeprefix("Asking again: ")
        elif report.type == "member_ended" and report.error and report.error.kind == "OutputError":
            self._failed_members[report.path] = report.error.message

    def check_failed_members(self) -> None:
        """Object to each agent that had answered, and now fails on its recorded replies."""
        while self._failed_members:
            path, problem = self._failed_members.popitem()
            member = self.work.member_at.get(path)
            if member and member.kind == "agent" and member.is_finished and not _has_free_reply(member):
                self._referee.raise_objection(divergence.value_unfit(path, "answer", problem))

    def look_up(self, pending: PendingEffect, new_paths: Iterable[str]) -> RecordedEffect | None:
        """Return the recorded effect that stands for one that team code asks for, or None if it is new.

        `new_paths` are those of the waiting effects that have turned out to be new.
        """
        effect = pending.effect
        known = self.work.effect_at.get((effect.path, pending.hash))
        if known:
            return known if known.generation < self.work.generation else None
        member = self._member_at(parent_path(effect.path))
        if isinstance(effect, ModelCall):
            found = self._same_turn(effect.path, member)
        elif isinstance(effect, Timer):
            found = self._same_timer(pending, member, new_paths)
        else:
            found = self._same_call(pending, member)
        if found is None:
            return None

        problem = why_unfit(pending, found)
        if problem:
            self._referee.raise_objection(divergence.value_unfit(effect.path, "result", problem))
        for label in changed_reads(pending, found)[:1]:
            text = f"The recorded result of {found.label} stands, though {label} is not as it was then."
            self._record(Note(self._now(), f"{effect.path}/warning#changed", text, "warning"))
        if found.outcome:
            found.is_free = False
            heapq.heappush(self._matches, (found.last, effect.path, found))
        else:
            self._match_call(found, pending)
        return found

    @property
    def has_match(self) -> bool:
        return bool(self._matches)

    def take(self, pending: Mapping[str, PendingEffect]) -> Outcome | None:
        """Return the earliest matched outcome, or None if team code no longer waits for it."""
        _, path, found = heapq.heappop(self._matches)
        if path not in pending:
            found.is_free = True
            return None
        self._match_call(found, pending[path])
        return self._recording.outcomes[-1]

    def _match_call(self, recorded: RecordedEffect, pending: PendingEffect) -> None:
        matched = Matched(self._now(), pending.effect.path, recorded.number, pending.hash)
        if pending.hash != recorded.hash:
            matched.outline = outline_of(pending)
            has_content = recorded.outcome or recorded.asked
            if has_content and matched.outline != recorded_outline(recorded):
                self.differs_only_in_schemas = False
        self._match(matched)

    def _match(self, matched: Matched) -> None:
        self._recording.apply(matched)
        self._record(matched)

    # Members.

    def _member_at(self, path: str) -> RecordedMember | None:
        """Return the recorded member that the one at `path` is, or None if it is new."""
        if path in self.work.member_at or path in self._new_members:
            return self.work.member_at.get(path)
        parent = self._member_at(parent_path(path))
        started = self._starts[path]
        found = self._find_member(started, parent)
        if found is None:
            self._new_members.add(path)
            return None
        if not same_but_for_new_keys(started.input, found.input):
            self._warn_of_other_input(started, found)
        self._match(Matched(self._now(), path, found.number))
        return found

    def _find_member(self, started: MemberStarted, parent: RecordedMember | None) -> RecordedMember | None:
        path = started.path
        label = label_of(path)
        siblings = parent.members.get(label, []) if parent else []
        nearby = [member for member in self._open(siblings) if member.kind == started.kind]
        if siblings and _takes_turns(parent):
            same_turn = [member for member in nearby if last_part(member.path) == last_part(path)]
            return self._ask_for(same_turn, path, Likeness.SAME)
        same_input = [member for member in nearby if member.input == started.input]
        if same_input:
            return self._ask_for(same_input, path, Likeness.SAME)

        namesakes = self.work.members_by_label[label]
        anywhere = [member for member in self._open(namesakes) if member.kind == started.kind]
        for candidates in (nearby, anywhere):
            alike = [member for member in candidates if same_but_for_new_keys(started.input, member.input)]
            if alike:
                return self._ask_for(alike, path, Likeness.MOVED)
        # With another input, it can only be the one use of its name here, or what had been the whole team.
        if len(siblings) == 1:
            return self._ask_for(nearby, path, Likeness.EDITED)
        if len(namesakes) == 1 and namesakes[0].parent is self.work.root:
            return self._ask_for(anywhere, path, Likeness.EDITED)
        return None

    def _warn_of_other_input(self, started: MemberStarted, member: RecordedMember) -> None:
        has_turns = _takes_turns(member.parent)
        is_told = any(is_under(started.path, path) for path in self._on_other_input)
        has_replies = any(node.label == "model" for node in member.descendants())
        if has_replies and not has_turns and not is_told:
            self._on_other_input.append(started.path)
            text = f"The recorded replies of {started.name} stand, though it is now given another input."
            self._record(Note(self._now(), f"{started.path}/warning#changed", text, "warning"))

    # Effects.

    def _same_turn(self, path: str, agent: RecordedMember | None) -> RecordedEffect | None:
        turns = agent.effects.get("model", []) if agent else []
        number = int(path.rpartition("#")[2])
        previous = _latest([turn for turn in turns if turn.path == f"{parent_path(path)}/model#{number - 1}"])
        if agent is None or (number > 1 and (previous is None or previous.is_free)):
            return None
        # A turn that came before the previous one is left from a try that failed.
        after = previous.last if previous else 0
        found = _latest(
            [
                turn
                for turn in self._open(turns)
                if last_part(turn.path) == last_part(path) and turn.last > after
            ]
        )
        if found is None or found.outcome is None:
            self._check_new_turn(parent_path(path), agent, previous)
        return self._ask_for([found] if found else [], path, Likeness.SAME)

    def _check_new_turn(self, path: str, agent: RecordedMember, previous: RecordedEffect | None) -> None:
        """Object if an agent's model is to be asked again only because its recorded replies no longer fit."""
        if previous is None or previous.outcome is None or previous.outcome.type != "reply":
            return
        if agent.is_finished:
            problem = self._last_rejection.get(path, "the agent no longer ends with it.")
            self._referee.raise_objection(divergence.value_unfit(path, "answer", problem))
        self._check_tools(agent)

    def check_waiting_agents(self) -> None:
        """Object to each agent that has come to the end of its replies without making all their calls."""
        for member in list(self.work.member_at.values()):
            if "model" in member.effects and not member.is_finished and not _has_free_reply(member):
                self._check_tools(member)

    def _check_tools(self, agent: RecordedMember) -> None:
        """The model would be told that such a call has failed, and might make it again under another name."""
        for name in _tools_called(agent):
            for node in (*agent.effects.get(name, ()), *agent.members.get(name, ())):
                if node.is_free and any(each.is_free and self._matters(each) for each in _effects_in(node)):
                    self._referee.raise_objection(divergence.tool_missing(agent.path, name))

    def _matters(self, effect: RecordedEffect) -> bool:
        return bool(effect.questions) or self._recording.has_acted(effect)

    def _same_timer(
        self, pending: PendingEffect, member: RecordedMember | None, new_paths: Iterable[str]
    ) -> RecordedEffect | None:
        timer = pending.effect
        assert isinstance(timer, Timer)
        # New work is owed the whole of its time limit.
        if member is None or (timer.is_limit and any(is_under(path, member.path) for path in new_paths)):
            return None
        timers = self._open(member.effects.get(label_of(timer.path), []))
        return self._ask_for(
            [each for each in timers if each.hash == pending.hash], timer.path, Likeness.SAME
        )

    def _same_call(self, pending: PendingEffect, member: RecordedMember | None) -> RecordedEffect | None:
        path = pending.effect.path
        labels = labels_of(pending)
        nearby = [effect for label in labels for effect in member.effects.get(label, ())] if member else []
        anywhere = [effect for label in labels for effect in self.work.effects_by_label[label]]
        other_variants: list[RecordedEffect] = []
        for effects, likeness in ((nearby, Likeness.SAME), (anywhere, Likeness.MOVED)):
            alike = [effect for effect in self._open(effects) if effect.hash == pending.hash]
            alike = alike or [effect for effect in self._open(effects) if has_same_arguments(pending, effect)]
            if isinstance(pending.effect, Step) and pending.effect.function.idempotent:
                alike = [effect for effect in alike if not changed_reads(pending, effect)]
            same = [effect for effect in alike if is_same_variant(pending, effect)]
            if same:
                return self._ask_for(same, path, likeness)
            other_variants = other_variants or alike
        return self._ask_for(other_variants, path, Likeness.EDITED)

    def _open(self, nodes: Sequence[N]) -> list[N]:
        return [node for node in nodes if self._referee.is_open(node)]

    def _ask_for(self, candidates: Sequence[N], path: str, likeness: Likeness) -> N | None:
        """Return the best of some equal candidates, if the referee grants it."""
        if not candidates:
            return None
        best = min(candidates, key=lambda node: (not node.is_free, node.first))
        return best if self._referee.grant(best, path, likeness) else None


def labels_of(pending: PendingEffect) -> list[str]:
    """Return the labels under which an effect may have been recorded."""
    effect = pending.effect
    former_names = effect.function.was if isinstance(effect, Step) else ()
    return [label_of(effect.path), *map(escape_name, former_names)]


def _takes_turns(member: RecordedMember | None) -> bool:
    return member is not None and member.kind not in _KINDS_WITHOUT_TURNS


def _latest(effects: Sequence[RecordedEffect]) -> RecordedEffect | None:
    return max(effects, key=lambda effect: (not effect.is_free, effect.last), default=None)


def _has_free_reply(agent: RecordedMember) -> bool:
    return any(turn.is_free and turn.outcome for turn in agent.effects.get("model", ()))


def _effects_in(node: Node) -> list[RecordedEffect]:
    nodes = node.descendants() if isinstance(node, RecordedMember) else [node]
    return [each for each in nodes if isinstance(each, RecordedEffect)]


def _tools_called(agent: RecordedMember) -> set[str]:
    """Return the labels of the tools that an agent's matched replies call."""
    names = set()
    for turn in agent.effects["model"]:
        if not turn.is_free and turn.outcome and turn.outcome.type == "reply" and turn.outcome.reply:
            names |= {call.name for call in turn.outcome.reply.message.calls}
    labels = [*agent.effects, *agent.members]
    return {label for label in labels if provider_safe_name(unquote(label)) in names}


def timers_last(effects: Mapping[str, PendingEffect]) -> list[PendingEffect]:
    """Return effects in the order for `look_up`. A time-out's match depends on the work that it covers."""
    return sorted(effects.values(), key=lambda pending: isinstance(pending.effect, Timer))
