"""What a finished trial shows."""

from __future__ import annotations

from coterie._evaluation.inference import pairs_of, winner_of
from coterie._evaluation.results import Case, Comparison, measure
from coterie._evaluation.scorers import Scorer
from coterie._evaluation.trial import ONE, Trial
from coterie._evaluation.verdict import nothing_right, qualified, verdict
from coterie._foundation.usage import Usage


def conclude(
    name: str, trial: Trial, scored: list[Case], rows: int, teams: int, scorer: Scorer, spent: Usage
) -> Comparison:
    """`scored` are those of the `rows` that every arm finished. The first `teams` arms are the user's."""
    notes, lost = trial.remarks(), len(trial.lost())
    arms, unit = measure(scored, [*trial.arms])
    pairs = pairs_of({arm.name: [case.score(arm.name) for case in scored] for arm in arms}) if scored else []
    winner, leader = None if lost else winner_of(pairs), max(arms[:teams], key=lambda arm: arm.score)
    if lost or not scored:
        sentence = ""
    elif any(arm.score for arm in arms):
        sentence = verdict(arms, pairs, winner, [leader.name, *[ONE] * (ONE in trial.arms)])
    else:
        sentence = nothing_right(scored, arms, scorer)
    sentence = qualified(sentence, len(scored), rows, lost)
    if dropped := rows - len(scored):
        notes.append(f"{dropped:,} of {rows:,} rows are unfinished, and left out of every arm alike.")
    return Comparison(name, arms, pairs, winner, sentence, unit, dropped, notes, spent, lost)
