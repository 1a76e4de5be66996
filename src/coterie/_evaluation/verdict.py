"""A comparison's verdict: what its figures show, in plain words."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from coterie._batch.results import describe_reuse
from coterie._evaluation.baselines import ONE_AGENT
from coterie._evaluation.cases import Case
from coterie._evaluation.results import Arm, Pair
from coterie._evaluation.scorers import Scorer, contains, normalized_answer, number
from coterie._evaluation.significance import GAP_TO_DETECT
from coterie._foundation.jsonvalue import as_text

# A long answer is quoted mostly by its end, which is where its conclusion is. These are in characters.
_MAX_QUOTE = 120
_QUOTE_HEAD = 30
_QUOTE_TAIL = 85


def with_caveat(finding: str, finished_rows: int, total_rows: int, lost_runs: int) -> str:
    """Return the verdict. It may be read on its own, so it opens with any rows that it does not cover."""
    if finished_rows == total_rows and not lost_runs:
        return finding
    opening = f"Incomplete: {finished_rows:,} of {total_rows:,} rows were finished by every arm"
    if lost_runs:
        runs = "run" if lost_runs == 1 else "runs"
        return (
            f"{opening}. An outage or a bad key took {lost_runs:,} {runs}, which says nothing of any arm, "
            "so no winner is named. Once the model can be reached, run the same command again."
        )
    if finished_rows == 0:
        return f"{opening}, so nothing can be compared."
    return f"{opening}. On those: {finding}"


def with_doubts(finding: str, arms: Sequence[Arm], reused_rows: int, reused_from: datetime | None) -> str:
    """Return a finding, followed by whose answers came with warnings, and by how many answers are old."""
    sentences = [finding]
    warned = [f"{arm.name}: {arm.warned:,}" for arm in arms if arm.warned]
    if warned:
        sentences.append(f"Some answers came with warnings ({'; '.join(warned)}).")
    if reused_rows:
        sentences.append(describe_reuse(reused_rows, reused_from))
    return " ".join(sentences)


# When some arm scored.


def describe_scores(
    arms: Sequence[Arm], pairs: Sequence[Pair], winner: str | None, team_names: Collection[str]
) -> str:
    """Return which arm is ahead, how sure that is, and what it cost. `team_names` are the user's own arms."""
    times_behind = Counter(pair.behind for pair in pairs)
    ranking = sorted(arms, key=lambda arm: times_behind[arm.name])
    best = ranking[0]
    if len(ranking) == 1:
        return f"{best.name} scored {best.score:.0%}, with nothing to compare it with."
    if winner:
        return _describe_win(ranking)

    teams = [arm for arm in arms if arm.name in team_names]
    best_team = max(teams, key=lambda arm: arm.score)
    return _describe_no_winner(arms, pairs, best, best_team)


def _describe_win(ranking: Sequence[Arm]) -> str:
    winner, runner_up, *others = ranking
    lead = _points(winner.score - runner_up.score)
    cost = _relative_cost(winner, runner_up)
    for arm in others:
        if arm.name == ONE_AGENT:
            cost += f", and {_relative_cost(winner, arm)} as {ONE_AGENT}"
    return f"{winner.name} wins, {lead} ahead of {runner_up.name}; {winner.name} {cost}."


def _describe_no_winner(arms: Sequence[Arm], pairs: Sequence[Pair], best: Arm, best_team: Arm) -> str:
    """Say which arms the best one did beat, and describe one pair that the data do not tell apart."""
    beaten = [pair.behind for pair in pairs if pair.ahead == best.name and pair.differs]
    pair = _pair_to_describe(pairs, best, best_team, has_beaten_any=bool(beaten))
    first, second = [arm for arm in arms if arm.name in (pair.ahead, pair.behind)]
    victories = f"{best.name} beat {' and '.join(beaten)}"

    # Without rounding, the error of floats could put a gap of exactly five points on either side.
    if round(pair.gap, 9) >= GAP_TO_DETECT:
        lead = f"is {_points(pair.gap)} ahead of {pair.behind}, but that could be chance"
        finding = f"{victories}, and {lead}" if beaten else f"{pair.ahead} {lead}"
        outlook = "more rows would tell"
    else:
        difference = f"difference shown between {first.name} and {second.name}"
        finding = f"{victories}, but no {difference}" if beaten else f"No {difference}"
        outlook = f"a gap of {_points(GAP_TO_DETECT)} would most likely have shown"
    if pair.rows_needed > best.rows:
        outlook = f"about {pair.rows_needed:,} rows would detect {_points(GAP_TO_DETECT)}"
    return f"{finding}; {first.name} {_relative_cost(first, second)}; {outlook}."


def _pair_to_describe(pairs: Sequence[Pair], best: Arm, best_team: Arm, has_beaten_any: bool) -> Pair:
    """Return the undecided pair that matters most.

    A user most wants the best team told apart from one agent. But a verdict that opens with what the best arm
    beat goes on to that arm's closest rival.
    """
    undecided = [pair for pair in pairs if not pair.differs]
    if not has_beaten_any:
        for pair in undecided:
            if {pair.ahead, pair.behind} == {best_team.name, ONE_AGENT}:
                return pair
    rivals = [pair for pair in undecided if pair.ahead == best.name]
    return min(rivals, key=lambda pair: pair.gap)


def _points(gap: float) -> str:
    return f"{100 * gap:.3g} points"


def _relative_cost(arm: Arm, other: Arm) -> str:
    if not arm.per_run:
        return "made no model call"
    if not other.per_run:
        return "cost more"
    ratio = arm.per_run / other.per_run
    if ratio >= 0.95:
        return f"cost {ratio:.1f} times as much"
    return f"cost {ratio:.2f} times as much"


# When every arm scored zero.


class _Answer(NamedTuple):
    case: Case
    output: Any


def describe_all_zero(cases: Sequence[Case], arms: Sequence[Arm], scorer: Scorer) -> str:
    """Show an answer and suggest another scorer, since the scorer is a likelier cause than the arms."""
    answers = []
    for case in cases:
        for arm in arms:
            for run in case.runs_of(arm.name):
                if run.row.status == "done":
                    answers.append(_Answer(case, run.row.output))
    if not answers:
        return "Every run failed, so there is no answer to score."

    case, output = answers[0]
    example = f"Row {case.number} was answered {_quote(output)}"
    if case.expected != "":
        example += f" where {_quote(case.expected)} was expected"
    advice = _suggest_scorer(scorer, answers)
    return f"Nothing matched: every answer scored 0 by the scorer {scorer.name}. {example}. {advice}"


def _suggest_scorer(scorer: Scorer, answers: Sequence[_Answer]) -> str:
    if scorer.is_judge:
        return "Check --expect and --rubric, or try another --judge-model."
    scorable = [answer for answer in answers if normalized_answer(answer.case.expected)]
    for name, accepts in (("number", number), ("contains", contains)):
        accepted = sum(accepts(answer.output, answer.case.expected) for answer in scorable)
        if accepted:
            return f"Try --score {name}, which accepts {accepted:,} of these {len(answers):,} answers."
    return "Check that --expect names the right column, or try --score judge."


def _quote(value: Any) -> str:
    text = " ".join(as_text(value).split())
    if len(text) > _MAX_QUOTE:
        text = f"{text[:_QUOTE_HEAD]} ... {text[-_QUOTE_TAIL:]}"
    return f'"{text}"'
