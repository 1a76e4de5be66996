"""The file in which an evaluation saves its scores, for a later one to be held against."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from coterie._batch.results_file import row_data
from coterie._batch.state import row_keys
from coterie._evaluation.cases import Case
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_shown_json, encode_json
from coterie._foundation.redaction import redact_value
from coterie._foundation.textfile import MIB, read_text
from coterie._tables.writing import atomic_replace

MAX_BYTES = 512 * MIB
# A saved result must have at least this share of the present cases.
MIN_SHARE_IN_COMMON = 0.8
# With fewer cases than this, not even the loss of them all is more than chance.
MIN_CASES_IN_COMMON = 5


class SavedScore(BaseModel):
    """What is read back of one line."""

    case: str
    scorer: str
    score: float = Field(ge=0, le=1)
    output: Any = None


class SavedResult(NamedTuple):
    """Each present case's saved score if it has one, and how many saved cases are not present."""

    scores: list[SavedScore | None]
    absent: int


def case_keys(cases: Sequence[Case]) -> list[str]:
    """A case is known by its task and its expected answer, wherever it stands in the data."""
    return list(row_keys(([as_shown_json(case.task), as_shown_json(case.expected)] for case in cases), None))


def write_scores(path: Path, cases: Sequence[Case], arm: str, scorer: str) -> None:
    lines = []
    for key, case in zip(case_keys(cases), cases, strict=True):
        runs = [row_data(run.row) for run in case.runs_of(arm)]
        line = {
            "row": case.number,
            "score": case.score(arm),
            "task": as_shown_json(case.task),
            "expected": as_shown_json(case.expected),
            "output": runs[0]["output"],
            "runs": runs,
            "case": key,
            "scorer": scorer,
        }
        lines.append(encode_json(redact_value(line)) + b"\n")
    with atomic_replace(path) as scratch:
        scratch.write_bytes(b"".join(lines))


def read_scores(path: Path, cases: Sequence[Case], scorer: str) -> SavedResult:
    """Raise `ConfigError` if the file cannot serve."""
    advice = "Make one with `coterie eval --out`, on the team that you trust, with this data and this scorer."
    if not path.exists():
        raise ConfigError(f"There is no saved result {path}. {advice}")
    saved = {}
    for number, line in enumerate(read_text(path, MAX_BYTES).split("\n"), start=1):
        try:
            if line.strip():
                score = SavedScore.model_validate_json(line)
                saved[score.case] = score
        except ValidationError:
            raise ConfigError(
                f"{path}:{number}: this is not a line of a saved evaluation. {advice}"
            ) from None
    others = {score.scorer for score in saved.values()} - {scorer}
    if others:
        raise ConfigError(f"{path} was scored by {min(others)}, and not by {scorer}. {advice}")
    found = [saved.get(key) for key in case_keys(cases)]
    in_common = len(found) - found.count(None)
    if in_common < MIN_SHARE_IN_COMMON * len(cases):
        raise ConfigError(
            f"{path} is from other cases: only {in_common:,} of these {len(cases):,} are in it, with the "
            f"same task and the same expected answer. {advice}"
        )
    if in_common < MIN_CASES_IN_COMMON:
        raise ConfigError(
            f"It takes at least {MIN_CASES_IN_COMMON} cases to show that a team is worse than {path}, and "
            f"there are {in_common}. Use more, or hold the team to a score with --fail-under."
        )
    return SavedResult(found, len(saved) - in_common)
