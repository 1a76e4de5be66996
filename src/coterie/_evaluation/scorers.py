"""How an answer is scored, from 0 to 1, and what a baseline must be told for that to work."""

from __future__ import annotations

import asyncio
import inspect
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

from coterie._foundation import numbers as figures
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text, to_jsonable
from coterie._foundation.names import did_you_mean
from coterie._types.events import Failure

NUMBER = 'Work it out, and end with "The answer is" and the number.'
EXACT = "Reply with the answer alone, with no other words."
LAST_LINE = "End with your final answer on a line of its own."
_ABROAD = re.compile(r"\W*\d+(([.\s]\d{3})*,(\d{1,2}|\d{4,})|( \d{3})+([.,]\d+)?|(\.\d{3}){2,})\W*")
_LETTER = r"[^\W_\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"  # of a script that puts spaces between words


def answer_in(output: Any) -> str:
    """Of a typed output, its only field or the one called `answer`. Otherwise all of it."""
    value = to_jsonable(output)
    if isinstance(value, dict) and (len(value) == 1 or "answer" in value):
        value = value.get("answer", next(iter(value.values())))
    return as_text(value)


def tidied(output: Any) -> str:
    """Without case, extra spaces, and the quotes, emphasis and full stop around it."""
    text = " ".join(unicodedata.normalize("NFKC", answer_in(output)).casefold().split())
    return (
        re.sub(r"""^["'`*\u201c\u2018 ]+|(?<![."'`*\u201d\u2019 ])[."'`*\u201d\u2019 ]+$""", "", text) or text
    )


def last_line(output: Any) -> str:
    return tidied(answer_in(output).strip().rpartition("\n")[2] if isinstance(output, str) else output)


def number_in(output: Any) -> str | None:
    return figures.normalized_number(answer_in(output))


def exact(output: Any, expected: Any) -> bool:
    return tidied(output) == tidied(expected)


def number(output: Any, expected: Any) -> bool:
    return number_in(output) == number_in(expected)


def contains(output: Any, expected: Any) -> bool:
    """As whole words, so that 18 is not found in 180, -18 or 2.18."""
    wanted = tidied(expected)
    before = rf"(?<!{_LETTER})" * bool(re.match(_LETTER, wanted))
    before += r"(?<!\d[.,])(?<!(?<!\w)-)" * wanted[:1].isdigit()
    after = rf"(?!{_LETTER})(?!(?<=\d)[.,]\d)" * bool(re.match(_LETTER, wanted[-1:]))
    return bool(re.search(before + re.escape(wanted) + after, tidied(output)))


@dataclass(frozen=True, slots=True)
class Scorer:
    name: str
    function: Callable[[Any, Any], Any] | None  # None is the judge
    format: str  # what an agent is told about its answer
    key: Callable[[Any], str | None]  # what a vote counts an answer as

    @property
    def kind(self) -> str:
        """Its name if it is built in."""
        return self.name if self is SCORERS.get(self.name) else ""

    def check(self, expected: Any, where: str) -> None:
        if self.function in (exact, number, contains) and not as_text(expected).strip():
            raise ConfigError(f"{where} has no expected answer.")
        if self.function is number and number_in(expected) is None:
            raise ConfigError(f"{where} expects {as_text(expected)!r:.60}, which holds no number.")
        if self.function is number and _ABROAD.fullmatch(as_text(expected)):
            raise ConfigError(
                f"{where} expects {as_text(expected)!r}. Write decimals with a point, and no spaces."
            )

    async def score(self, output: Any, expected: Any, where: str) -> float:
        assert self.function
        try:
            if self.kind:
                return float(self.function(output, expected))
            score = await asyncio.to_thread(self.function, output, expected)
            score = await score if inspect.isawaitable(score) else score
        except Exception as error:
            raise ConfigError(f"The scorer {self.name} failed on {where}: {Failure.of(error)}") from error
        score = score.item() if hasattr(score, "item") else score  # as from numpy
        if not isinstance(score, Real) or not 0 <= float(score) <= 1:
            raise ConfigError(
                f"The scorer {self.name} gave {score!r:.40} for {where}, and not a score from 0 to 1."
            )
        return float(score)


SCORERS = {
    "exact": Scorer("exact", exact, EXACT, tidied),
    "number": Scorer("number", number, NUMBER, number_in),
    "contains": Scorer("contains", contains, LAST_LINE, last_line),
    "judge": Scorer("judge", None, LAST_LINE, last_line),
}


def instead_of(scorer: Scorer, answers: Sequence[tuple[Any, Any]]) -> str:
    """What to try when none of these outputs has matched its expected answer."""
    if not scorer.function:
        return "Check --expect and --rubric, or try another --judge-model."
    for name, fits in ("number", _is_that_number), ("contains", contains):
        if count := sum(bool(tidied(expected)) and fits(output, expected) for output, expected in answers):
            return f"Try --score {name}, which accepts {count:,} of these {len(answers):,} answers."
    return "Check that --expect names the right column, or try --score judge."


def _is_that_number(output: Any, expected: Any) -> bool:
    return number_in(expected) is not None and number(output, expected)


def scorer_for(given: str | Callable[[Any, Any], Any]) -> Scorer:
    if callable(given):
        name = getattr(given, "__name__", "function")
        try:
            inspect.signature(given).bind("output", "expected")
        except TypeError:
            raise ConfigError(f"The scorer {name} should take (output, expected).") from None
        return Scorer(name, given, "", last_line)
    if (name := str(given).strip().lower()) not in SCORERS:
        raise ConfigError(
            f"There is no scorer {given!r:.60}. {did_you_mean(name, [*SCORERS, 'file.py:function'])}"
        )
    return SCORERS[name]
