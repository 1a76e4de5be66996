"""`Foresight`: what a changed team will ask for, as far as running it against the recording can tell.

The team is run with nothing bought or written. Each match that is in doubt is granted on trial, and each new
call is given a made-up result. A match holds if nothing else asks for the same recorded work, and if it keeps
its place among its neighbours.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from coterie._foundation.errors import Diverged
from coterie._journal.matching import Likeness
from coterie._journal.request_hash import PendingEffect
from coterie._journal.work import Node, RecordedEffect, RecordedMember, RecordedWork
from coterie._kernel import Ending
from coterie._types.paths import is_under


@dataclass(slots=True)
class Foresight:
    """The result of looking ahead."""

    granted: dict[int, str] = field(default_factory=dict)
    """The path that gets each recorded member or call, by its number."""
    calls: list[tuple[PendingEffect, RecordedEffect]] = field(default_factory=list)
    """Each call that was matched, with the recorded one."""
    unused: list[RecordedEffect] = field(default_factory=list)
    """The recorded calls that nothing was seen to ask for."""
    problem: Diverged | None = None
    """Why the run cannot go on with this team, if it cannot."""
    ending: Ending | None = None
    """How team code ended, if it did so on recorded outcomes alone."""
    is_same_work: bool = True
    """Whether the team asks for all that was recorded and in its place, but for the wording of schemas."""


class TrialReferee:
    """Grants every match while the team is looked at, and says afterwards which of them hold."""

    def __init__(self, work: RecordedWork) -> None:
        self.guessed_paths: list[str] = []
        """The paths of the calls that were given made-up results."""
        self.is_past_the_wait = False
        """Whether the team has been followed past a question at which its run had stopped."""
        self._is_same_order = True
        self._work = work
        self._granted: dict[Node, str] = {}  # In the order in which they were asked for.
        self._on_trial: dict[Node, Likeness] = {}
        self._contested: set[Node] = set()
        self._doubted_paths: list[str] = []
        self._objections: list[Diverged] = []

    def is_open(self, node: Node) -> bool:
        return node.is_free or node in self._on_trial

    def grant(self, node: Node, path: str, likeness: Likeness) -> bool:
        if self.guessed_paths or node.path != path:
            self._is_same_order = False
        if node in self._on_trial:
            if likeness.value >= self._on_trial[node].value:
                if not self.is_past_the_wait:  # What comes after the wait was never recorded.
                    self._contested.add(node)
                return False
            self._take_back(node)
        self._granted[node] = path
        if likeness is not Likeness.SAME:
            self._on_trial[node] = likeness
        return True

    def raise_objection(self, error: Diverged) -> None:
        # A made-up result, such as that of a new check, may be what a member has failed on.
        if not any(is_under(path, error.path) for path in self.guessed_paths):
            self._objections.append(error)

    def is_on_trial(self, path: str) -> bool:
        """Return whether a call is within a member that was granted on trial."""
        return any(
            is_under(path, self._granted[node]) for node in self._on_trial if isinstance(node, RecordedMember)
        )

    @property
    def has_doubts(self) -> bool:
        return bool(self._on_trial or self._doubted_paths)

    def conclude(self, *, saw_everything: bool) -> Foresight:
        """Return which matches hold. Without `saw_everything`, team code failed on a made-up result."""
        ranks = {node: rank for rank, node in enumerate(self._granted)}
        for node, likeness in self._on_trial.items():
            is_out_of_place = likeness is Likeness.EDITED and not _keeps_its_place(node, ranks)
            if not saw_everything or node in self._contested or is_out_of_place:
                self._doubted_paths.append(self._granted[node])

        def holds(path: str | None) -> bool:
            return not any(is_under(path or "", doubted) for doubted in self._doubted_paths)

        granted = {node.number: path for node, path in self._granted.items() if holds(path)}
        effects = [node for node in self._granted if isinstance(node, RecordedEffect)]
        unused = [effect for effect in [*effects, *self._work.free_effects()] if effect.number not in granted]
        problem = next((error for error in self._objections if holds(error.path)), None)
        is_same_work = self._is_same_order and not self.has_doubts and not problem
        return Foresight(granted, unused=unused, problem=problem, is_same_work=is_same_work)

    def _take_back(self, node: Node) -> None:
        """Free what was granted on trial, since something that is more like it has asked for it."""
        self._doubted_paths.append(self._granted[node])
        nodes = [node, *node.descendants()] if isinstance(node, RecordedMember) else [node]
        self._work.set_free(nodes)
        for each in nodes:
            self._granted.pop(each, None)
            self._on_trial.pop(each, None)
            self._contested.discard(each)


def _keeps_its_place(node: Node, ranks: dict[Node, int]) -> bool:
    """Return whether a node is still asked for after what came before it, and before what came after."""
    assert node.parent
    for sibling in node.parent.children():
        if sibling is node or sibling.is_free or sibling.generation > node.generation:
            continue
        is_asked_for_first = ranks.get(sibling, -1) < ranks[node]
        if is_asked_for_first and sibling.first > node.last:
            return False
        if not is_asked_for_first and sibling.last < node.first:
            return False
    return True
