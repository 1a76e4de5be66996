"""`RecordedWork`: a run's members and calls as a tree, in which a changed team looks for its own.

Paths are counters, so they mean nothing once the team has changed. A change therefore takes every node's path
away. A `Matched` event gives a node its path in the new team. A node that has none is free.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from coterie._foundation.usage import Usage
from coterie._journal.unsure_steps import EffectKey
from coterie._types.events import PROCESS_DIED, Event, Matched, MemberStarted, Outcome, Question
from coterie._types.paths import parent_path


@dataclass(slots=True, eq=False)
class Node:
    number: int
    parent: RecordedMember | None
    path: str
    """The path that it had last."""
    generation: int
    """How many times the team had changed when it was recorded."""
    first: int
    last: int
    """The positions of its first and last events, which tell what it came before or after."""
    is_free: bool = False
    """Whether it is from before the last change, and the changed team has not asked for it yet."""

    @property
    def label(self) -> str:
        return label_of(self.path)


@dataclass(slots=True, eq=False)
class RecordedEffect(Node):
    """A model call, a step, a question or a timer."""

    hash: str = ""
    outline: str = ""
    """As in the `Matched` event that last changed its hash."""
    former_hashes: set[str] = field(default_factory=set)
    variant: str = ""
    """For a step, which function of its name it called. It is "" if that was not recorded."""
    usage: Usage = field(default_factory=Usage)
    """What it counts for in the budgets of its members."""
    asked_about_for: set[str] = field(default_factory=set)
    """The names of the members whose calls a person has been asked about, in case they repeated this one."""
    outcome: Outcome | None = None
    arguments: Any = None
    """For a step, what it was asked to run with, before any approver's changes."""
    asked: Question | None = None
    """The last question at its path."""
    questions: list[Question] = field(default_factory=list)
    """Those that were asked since it last began or ended."""


@dataclass(slots=True, eq=False)
class RecordedMember(Node):
    kind: str = ""
    input: Any = None
    """What it was given before the last change of team. A changed team knows it by this."""
    present_input: Any = None
    is_finished: bool = False
    members: dict[str, list[RecordedMember]] = field(default_factory=dict)
    effects: dict[str, list[RecordedEffect]] = field(default_factory=dict)
    """Both are by label."""

    def children(self) -> Iterator[Node]:
        for members in self.members.values():
            yield from members
        yield from dict.fromkeys(effect for effects in self.effects.values() for effect in effects)

    def descendants(self) -> Iterator[Node]:
        for child in self.children():
            yield child
            if isinstance(child, RecordedMember):
                yield from child.descendants()


def label_of(path: str) -> str:
    """Return the last part of a path, without its number."""
    return path.rpartition("/")[2].partition("#")[0]


def member_name_at(path: str) -> str:
    """Return the name of the member that makes the call at a path, without its key or its number."""
    return label_of(parent_path(path)).partition("[")[0]


class RecordedWork:
    """All that a run has begun, under any version of its team. It is fed the run's events in order."""

    def __init__(self, events: Iterable[Event]) -> None:
        self.generation = 0
        self.root = RecordedMember(0, None, "", 0, 0, 0, kind="team")
        self.nodes: list[Node] = [self.root]
        self.members_by_label: dict[str, list[RecordedMember]] = defaultdict(list)
        self.effects_by_label: dict[str, list[RecordedEffect]] = defaultdict(list)
        # These two hold the nodes that are not free.
        self.member_at: dict[str, RecordedMember] = {"": self.root}
        self.effect_at: dict[EffectKey, RecordedEffect] = {}
        self.starts: dict[str, MemberStarted] = {}
        self._last_step_at: dict[str, RecordedEffect] = {}
        self._position = 0
        for event in events:
            self.add(event)

    def free_effects(self) -> list[RecordedEffect]:
        return [node for node in self.nodes if node.is_free and isinstance(node, RecordedEffect)]

    def add(self, event: Event) -> None:
        self._position += 1
        if event.type == "team_changed":
            self.generation += 1
            for node in self.root.descendants():
                if isinstance(node, RecordedMember):
                    node.input = node.present_input
            self.set_free(self.root.descendants())
        elif event.type == "matched":
            self._place(event)
        elif event.type == "run_resumed":
            self.void(event.retry)
        elif event.type == "member_started":
            self.starts[event.path] = event
            member = self.member_at.get(event.path)
            if (
                member and member.present_input != event.input
            ):  # It is tried again after a failure, on other input.
                self.set_free([member, *member.descendants()])
        elif event.type == "member_ended" and event.path in self.member_at:
            self.member_at[event.path].is_finished = event.error is None
        else:
            self._add_to_effect(event)

    def void(self, paths: Iterable[str]) -> None:
        """Forget the outcomes at these paths, which are to be tried again."""
        void = set(paths)
        for (path, _), effect in self.effect_at.items() if void else ():
            if path in void:
                effect.outcome = None
                for member in _ancestors(effect):
                    member.is_finished = False

    def set_free(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if isinstance(node, RecordedEffect) and not node.is_free:
                self.effect_at.pop((node.path, node.hash), None)
            elif not node.is_free:
                self.member_at.pop(node.path, None)
            node.is_free = True

    def _add_to_effect(self, event: Event) -> None:
        if isinstance(event, Outcome):
            effect = self._effect(event.path, event.hash)
            effect.outcome = event
            effect.outline = ""
            effect.questions = []
            if event.type == "step_ended" and event.replaces:
                replaced = self.nodes[event.replaces]
                assert isinstance(replaced, RecordedEffect)
                replaced.asked_about_for.add(member_name_at(event.path))
            elif event.type == "reply" and (event.error is None or event.error.kind != "ModelError"):
                effect.usage = event.usage if event.usage.calls else effect.usage
        elif event.type == "step_started":
            effect = self._effect(event.path, event.hash)
            effect.questions = []
            effect.variant = event.variant
            self._last_step_at[event.path] = effect
            if not event.changes:
                effect.arguments = event.arguments
        elif event.type == "question":
            effect = self._effect(event.path, event.hash)
            effect.asked = event
            effect.variant = event.variant
            effect.questions.append(event)
        elif event.type == "charged" or event.type == "embedded":
            step = self._last_step_at.get(parent_path(event.path))
            if step:
                step.usage += event.usage
        elif event.type == "abandoned" and label_of(event.path) == "model" and event.reason != PROCESS_DIED:
            # A resume builds this tree before it records the calls that a crash lost, so they are never in
            # it.
            self._effect(event.path, event.hash)

    def _effect(self, path: str, hash: str) -> RecordedEffect:
        """Return the effect that an event is about, adding it if it is new."""
        effect = self.effect_at.get((path, hash))
        if effect is None:
            parent = self._member(parent_path(path))
            effect = RecordedEffect(
                len(self.nodes), parent, path, self.generation, self._position, 0, hash=hash
            )
            self.nodes.append(effect)
            self.effect_at[path, hash] = effect
            parent.effects.setdefault(effect.label, []).append(effect)
            self.effects_by_label[effect.label].append(effect)
        effect.last = self._position
        for member in _ancestors(effect):
            member.last = self._position
        return effect

    def _member(self, path: str) -> RecordedMember:
        """Return the member at a path. One is added only once something is recorded beneath it."""
        member = self.member_at.get(path)
        if member is None:
            parent = self._member(parent_path(path))
            member = RecordedMember(len(self.nodes), parent, path, self.generation, self._position, 0)
            if path in self.starts:
                member.kind = self.starts[path].kind
                member.input = self.starts[path].input
                member.present_input = member.input
            self.nodes.append(member)
            self.member_at[path] = member
            parent.members.setdefault(member.label, []).append(member)
            self.members_by_label[member.label].append(member)
        return member

    def _place(self, matched: Matched) -> None:
        node = self.nodes[matched.earlier]
        if isinstance(node, RecordedEffect):
            label = label_of(matched.path)
            assert node.parent
            # A renamed call stays under its former labels and hashes too, since a deploy may be rolled back.
            if node not in node.parent.effects.setdefault(label, []):
                node.parent.effects[label].append(node)
                self.effects_by_label[label].append(node)
            node.former_hashes.add(node.hash)
            node.hash = matched.hash
            node.outline = matched.outline or node.outline
            self.effect_at[matched.path, matched.hash] = node
        elif isinstance(node, RecordedMember):
            if matched.path in self.starts:
                node.present_input = self.starts[matched.path].input
            self.member_at[matched.path] = node
        node.path = matched.path
        node.is_free = False


def _ancestors(node: Node) -> Iterator[RecordedMember]:
    member = node.parent
    while member:
        yield member
        member = member.parent
