"""What a comparison returns. `coterie compare --json` prints these fields, in this order."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from coterie._foundation.usage import Usage

ALPHA = 0.05
"""The chance that is accepted of claiming a difference where there is none."""


@dataclass(frozen=True, slots=True)
class Arm:
    """The figures of one team or baseline, over the rows that every arm finished.

    Attributes:
        name: The team's name, "one agent", or a name such as "vote of 3".
        rows: How many rows the figures cover.
        score: The mean score, from 0 to 1.
        low: The lower end of the score's 95% interval.
        high: The upper end of that interval.
        cost: The dollars that its answers cost, or None if a price is unknown. Reused calls are included,
            and attempts that were lost or abandoned are not.
        tokens: The tokens that its answers used, counted in the same way.
        failed: How many of its runs failed. Each of them scores 0.
        latency: The median seconds of a run that reused no call, or None if there is no such run.
        per_run: The mean spend of a run, in the comparison's `unit`.
        per_right: The spend for each right answer, in the same unit, or None if no answer was right.
        warned: How many of its runs gave a warning, other than that some usage was estimated.

    Example:
        ```python
        import asyncio

        from coterie import Agent, compare

        data = [{"question": "What is 6 * 7?", "answer": 42}]
        comparison = asyncio.run(
            compare(Agent("solver"), data, task="question", expect="answer", score="number")
        )
        for arm in comparison.arms:
            print(f"{arm.name}: {arm.score:.0%} ({arm.low:.0%} to {arm.high:.0%}), {arm.tokens} tokens")
        ```
    """

    name: str
    rows: int
    score: float
    low: float
    high: float
    cost: float | None
    tokens: int
    failed: int
    latency: float | None
    per_run: float
    per_right: float | None
    warned: int = 0


@dataclass(frozen=True, slots=True)
class Pair:
    """A test of whether two arms differ, made row by row.

    Attributes:
        ahead: The name of the arm that scored more, or of the earlier arm in a tie.
        behind: The name of the other arm.
        gap: The difference between their scores, from 0 to 1.
        p: How often luck alone would give so large a gap, corrected for the number of pairs.
        rows_needed: About how many rows it would take to detect a gap of five points between these arms.

    Example:
        ```python
        import asyncio

        from coterie import Agent, compare

        data = [{"question": "What is 6 * 7?", "answer": 42}]
        comparison = asyncio.run(
            compare(Agent("solver"), data, task="question", expect="answer", score="number")
        )
        for pair in comparison.pairs:
            print(pair.ahead, pair.behind, pair.gap, pair.differs)
        ```
    """

    ahead: str
    behind: str
    gap: float
    p: float
    rows_needed: int

    @property
    def differs(self) -> bool:
        """Whether the gap is too large to put down to luck, which is when `p` is under 0.05."""
        return self.p < ALPHA


@dataclass(frozen=True, slots=True)
class ArmWarning:
    """A warning that one of a comparison's runs gave.

    Attributes:
        arm: The name of the arm, or "the judge".
        row: The row's number in its sheet or file.
        run: The id of the run.
        path: Where in the run it happened.
        kind: What sort of warning it is, as in `run.warnings`.
        text: What happened, in words.

    Example:
        ```python
        import asyncio

        from coterie import Agent, Parallel, compare

        team = Parallel(Agent("style"), Agent("security"), quorum=1)
        data = [{"code": "eval(text)", "flaw": "eval"}]
        comparison = asyncio.run(compare(team, data, task="code", expect="flaw", score="contains"))
        for warning in comparison.warnings:
            print(warning.arm, warning.row, warning.text)
        ```
    """

    arm: str
    row: int
    run: str
    path: str
    kind: str
    text: str


@dataclass(frozen=True, slots=True)
class ArmQuestion:
    """A question that keeps one of a comparison's rows from finishing.

    Attributes:
        arm: The name of the arm that asks.
        row: The row's number in its sheet or file.
        run: The id of the run that asks.
        id: The id of the question.
        text: The question, with the arguments of the call if it asks for an approval.

    Example:
        ```python
        import asyncio

        from coterie import Agent, Human, Pipeline, compare

        team = Pipeline(Agent("solver"), Human("checker"))
        data = [{"question": "What is 6 * 7?", "answer": 42}]
        comparison = asyncio.run(compare(team, data, task="question", expect="answer", score="number"))
        for question in comparison.questions:
            print(f"coterie answer {question.run} {question.id} ANSWER")
        ```
    """

    arm: str
    row: int
    run: str
    id: str
    text: str


@dataclass(frozen=True, slots=True)
class Comparison:
    """The result of `compare`.

    Attributes:
        id: The comparison's name in its store. A call with the same id continues it.
        arms: The figures of each team, followed by those of the baselines.
        pairs: A test of every two arms, with the surest difference first.
        winner: The name of the arm that is shown to be better than every other, or None if there is none.
        verdict: What the comparison shows, in words.
        unit: What spend is measured in: "dollars" if every arm has a price, and otherwise "tokens".
        dropped: How many rows some arm did not finish. They are left out of every arm alike.
        notes: What to know before trusting the figures, such as why rows were dropped.
        usage: What the comparison has used, in this call or an earlier one, as its budget counts it.
            That includes the judge's calls, and attempts that were lost.
        lost: How many runs met an outage or a bad key. While there are any, no winner is named. Making the
            same call again retries them.
        reused: On how many of the rows compared some arm has a reply from an earlier call. A new `id` buys
            fresh ones.
        reused_from: When the oldest of those replies was given, or None if there are none.
        warnings: Each warning of each run, in the order of the rows.
        questions: What a person must answer before the same call again can finish the rows that wait.
        earlier_out: The copy that was kept of the file at `out`, if that had compared rows which the new one
            lacks.

    Example:
        ```python
        import asyncio

        from coterie import Agent, compare

        teams = [Agent("brief", "Answer at once."), Agent("careful", "Think step by step.")]
        data = [{"question": "What is 6 * 7?", "answer": 42}]

        comparison = asyncio.run(compare(teams, data, task="question", expect="answer", score="number"))
        print(comparison.winner, comparison.verdict)
        for note in comparison.notes:
            print(note)
        ```
    """

    id: str
    arms: list[Arm]
    pairs: list[Pair]
    winner: str | None
    verdict: str
    unit: str
    dropped: int
    notes: list[str]
    usage: Usage
    lost: int = 0
    reused: int = 0
    reused_from: datetime | None = None
    warnings: list[ArmWarning] = field(default_factory=list)
    questions: list[ArmQuestion] = field(default_factory=list)
    earlier_out: Path | None = None

    def __repr__(self) -> str:
        return f"<Comparison {self.id}: {self.verdict}>"
