"""The contents of the cards on a run's page: plans, votes, shared state and messages."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from coterie._foundation.jsonvalue import as_text
from coterie._trace.entries import Entry, NoteEntry
from coterie._types.events import Note
from coterie._types.paths import parent_path

# These keep the page of a very large run small.
MAX_ROWS = 200
_MAX_PLANS = 20
_MAX_PLAN_STEPS = 50
_MAX_VOTES = 20
_MAX_VOTE_ANSWERS = 20

_PLAN_COLUMNS = ("id", "member", "task", "needs")


class PlanTable(NamedTuple):
    """A supervisor's plan, with a row of cells for each step."""

    member_path: str
    rows: list[list[Any]]


class AnswerCount(NamedTuple):
    """The ballots for one answer of a vote. The answer None stands for abstentions."""

    answer: str | None
    ballots: int
    share: float
    voters: str


class VoteTable(NamedTuple):
    """A vote: the text of its note, and its answers."""

    member_path: str
    text: str
    answers: list[AnswerCount]


class SharedValue(NamedTuple):
    """A write to shared state or a message on the bus. `data` is that of its note."""

    author: str
    value: str
    data: dict[str, Any]


class SharedTable(NamedTuple):
    """The newest writes or messages, and how many there are in all."""

    rows: list[SharedValue]
    total: int


class _AuthoredNote(NamedTuple):
    author: str
    note: Note


class Notes:
    """Reads tables out of a run's notes. Team code may write notes of any shape, so none is assumed."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._notes = [
            _AuthoredNote(entry.author, entry.event)
            for entry in entries
            if isinstance(entry, NoteEntry) and entry.event.type == "note"
        ]

    def plans(self) -> list[PlanTable]:
        """Return the newest plans."""
        return [_plan_table(note) for note in self._with_list("plan")[-_MAX_PLANS:]]

    def votes(self) -> list[VoteTable]:
        """Return the newest votes."""
        return [_vote_table(note) for note in self._with_list("ballots")[-_MAX_VOTES:]]

    def state_writes(self) -> SharedTable:
        return self._shared_table("state")

    def messages(self) -> SharedTable:
        return self._shared_table("message")

    def _with_list(self, key: str) -> list[Note]:
        """Return the notes whose data has a list under a key."""
        return [note for _, note in self._notes if isinstance(note.data.get(key), list)]

    def _shared_table(self, kind: str) -> SharedTable:
        matching = [(author, note) for author, note in self._notes if note.kind == kind and "by" in note.data]
        rows = []
        for author, note in matching[-MAX_ROWS:]:
            value = as_text(note.data["value"]) if "value" in note.data else note.text
            rows.append(SharedValue(author, value, note.data))
        return SharedTable(rows, total=len(matching))


def _plan_table(note: Note) -> PlanTable:
    rows = []
    for step in note.data["plan"][:_MAX_PLAN_STEPS]:
        if isinstance(step, dict):
            rows.append([_plan_cell(step.get(column, "")) for column in _PLAN_COLUMNS])
    return PlanTable(parent_path(note.path), rows)


def _plan_cell(value: Any) -> Any:
    if isinstance(value, list | tuple | dict):
        return ", ".join(str(item) for item in value)
    return value


def _vote_table(note: Note) -> VoteTable:
    """Count a vote's ballots. The answer with most comes first, and abstentions come last."""
    ballots = note.data["ballots"]
    counts = [
        AnswerCount(answer, len(voters), len(voters) / len(ballots), _list_voters(voters))
        for answer, voters in _voters_by_answer(ballots).items()
    ]
    counts.sort(key=lambda count: (count.answer is None, -count.ballots))
    return VoteTable(parent_path(note.path), str(note.text), counts[:_MAX_VOTE_ANSWERS])


def _voters_by_answer(ballots: list[Any]) -> dict[str | None, list[str]]:
    """Return who gave each answer. A ballot that is a bare answer has "" as its voter."""
    voters: dict[str | None, list[str]] = defaultdict(list)
    for ballot in ballots:
        if isinstance(ballot, dict):
            voter = str(ballot.get("member") or "")
            answer = ballot.get("answer")
        else:
            voter = ""
            answer = ballot
        answer_text = None if answer is None else as_text(answer)
        voters[answer_text].append(voter)
    return voters


def _list_voters(voters: list[str]) -> str:
    """Return the voters' names, with a count after any that voted several times."""
    labels = []
    for name, times in Counter(voters).items():
        if name:
            labels.append(f"{name} \N{MULTIPLICATION SIGN}{times}" if times > 1 else name)
    return ", ".join(labels)
