"""How an answer is scored, from 0 to 1, and what a baseline must be told for that to work."""

from __future__ import annotations

import asyncio
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from coterie._evaluation.accepted import accepted_answers, as_list, bare_list, lists_in, lists_in_brackets
from coterie._foundation.answer_text import answer_within, without_form
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text, to_jsonable
from coterie._foundation.names import did_you_mean
from coterie._foundation.numbers import announced_answer, normalized_number, readings_of
from coterie._runtime import make_run
from coterie._types.events import Failure
from coterie._types.record import RunRecord

# These tell a baseline how to word its answer. They are plain strings, not `Prompt`s. Stored runs hold them,
# so rewording one would make a comparison buy its baselines again.
NUMBER = 'Work it out, and end with "The answer is" and the number.'
EXACT = "Reply with the answer alone, with no other words."
LAST_LINE = "End with your final answer on a line of its own."

# Accountants write -3 as (3) or as 3-.
_ACCOUNTING_NEGATIVE = re.compile(r"[$€£¥\s]*(\([$€£¥\s]*\d[\d,.]*[$€£¥%\s]*\)|\d[\d,.]*\s?-)")
# A number that may be misread, since it has a decimal comma, or has spaces or points between its thousands.
_AMBIGUOUS_NUMBER = re.compile(
    r"""
    \W* \d+ (
        ([.\s]\d{3})* , (\d{1,2}|\d{4,})  # 1,5 and 1.200,50
        | ([ ]\d{3})+ ([.,]\d+)?          # 1 200
        | (\.\d{3}){2,}                   # 1.200.000
    ) \W*
    """,
    re.VERBOSE,
)

# A digit, or a letter of a script that puts spaces between words. Thai, Japanese and Chinese do not.
_WORD_CHARACTER = r"[^\W_\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"
_NOT_AFTER_WORD = rf"(?<!{_WORD_CHARACTER})"
_NOT_BEFORE_WORD = rf"(?!{_WORD_CHARACTER})"
_NOT_AFTER_DECIMAL_MARK = r"(?<!\d[.,])"
_NOT_AFTER_MINUS_SIGN = r"(?<!(?<!\w)-)"
_NOT_BEFORE_DECIMALS = r"(?!(?<=\d)[.,]\d)"

ScoreFunction = Callable[..., Any]


# Reading an answer.


def answer_text(output: Any) -> str:
    """Return an output as text. Of a typed output, take only the field `answer`, or its single field."""
    return as_text(answer_within(to_jsonable(output)))


def normalized_answer(output: Any) -> str:
    """Return an answer without case, extra spaces, or the quotes, emphasis and full stop around it."""
    return without_form(answer_text(output))


def last_line(output: Any) -> str:
    """Return the last line of a text, or the whole of a typed output, normalized."""
    if not isinstance(output, str):
        return normalized_answer(output)
    lines = answer_text(output).strip().split("\n")
    return normalized_answer(lines[-1])


def number_in(output: Any) -> str | None:
    """Return the number that an answer arrives at, in a standard form, or None if it has none."""
    return normalized_number(answer_text(output))


# The built-in score functions.


def exact(output: Any, expected: Any) -> bool:
    """Return whether the answers are the same, apart from their form."""
    expected_items = as_list(expected)
    if expected_items is None:
        return _is_same_text(output, expected)
    if any(_is_same_text(output, answer) for answer in accepted_answers(expected)):
        return True
    items = as_list(output)
    if items is None:
        items = bare_list(normalized_answer(output))
    return _is_same_list(items, expected_items, _is_same_text)


def number(output: Any, expected: Any) -> bool:
    """Return whether the answers arrive at the same number."""
    expected_items = as_list(expected)
    if expected_items is None:
        return _is_same_number(output, expected)
    if as_list(output) is not None:
        return _is_same_list(as_list(output), expected_items, _is_same_number)

    text = announced_answer(answer_text(output)) or answer_text(output)
    if any(_is_same_list(items, expected_items, _is_same_number) for items in lists_in(text)[-1:]):
        return True
    answers = accepted_answers(expected)
    values_named = {number_in(answer) for answer in _answers_named(text, answers)}
    if len(values_named) > 1 or _lists_any(text, answers):
        return False
    return any(_is_same_number(output, answer) for answer in answers)


def contains(output: Any, expected: Any) -> bool:
    """Return whether the output has the expected answer as whole words. 18 is not in 180, -18 or 2.18."""
    text = normalized_answer(output)
    expected_items = as_list(expected)
    if expected_items is None:
        return _has_words(text, expected)
    if as_list(output) is not None:
        return _is_same_list(as_list(output), expected_items, _is_same_text)

    if any(_is_same_list(items, expected_items, _is_same_text) for items in lists_in(text)):
        return True
    answers = accepted_answers(expected)
    if not answers or _lists_any(text, answers):
        return False
    named = _answers_named(text, answers)
    # An output that names several of the items is giving the list, so it needs them all, in order.
    return len(named) == 1 or named == _answers_named("; ".join(map(as_text, answers)), answers)


def _is_same_text(output: Any, expected: Any) -> bool:
    return normalized_answer(output) == normalized_answer(expected)


def _is_same_number(output: Any, expected: Any) -> bool:
    found = number_in(output)
    wanted = number_in(expected)
    if found is None or wanted is None:
        return False
    return wanted in readings_of(found) or found in readings_of(wanted)


def _is_same_list(items: Any, expected_items: list[Any], is_same: Callable[[Any, Any], bool]) -> bool:
    if not isinstance(items, list) or len(items) != len(expected_items):
        return False
    for item, expected in zip(items, expected_items, strict=True):
        if isinstance(expected, list):
            is_right = _is_same_list(item, expected, is_same)
        elif isinstance(expected, dict) or isinstance(item, list | dict):
            is_right = _is_same_text(as_text(item), as_text(expected))
        else:
            is_right = is_same(item, expected)
        if not is_right:
            return False
    return True


def _lists_any(text: str, answers: list[Any]) -> bool:
    """Return whether one of the answers is in a list in the text. A citation such as "[1, 2]" has none."""
    return any(_answers_named(as_text(items), answers) for items in lists_in_brackets(text))


def _answers_named(text: str, answers: list[Any]) -> list[str]:
    """Return the answers that a text has, in its order. One that is a part of another is the same answer."""
    longest_first = sorted(map(normalized_answer, answers), key=len, reverse=True)
    if not longest_first:
        return []
    found = re.findall("|".join(map(_whole_words, longest_first)), without_form(text))
    named: list[str] = []
    for answer in dict.fromkeys(found):
        if not any(_has_words(answer, other) or _has_words(other, answer) for other in named):
            named.append(answer)
    return named


def _has_words(text: str, words: Any) -> bool:
    return re.search(_whole_words(words), text) is not None


def _whole_words(expected: Any) -> str:
    """Return the pattern that finds an answer in a normalized text."""
    wanted = normalized_answer(expected)
    pattern = ""
    if re.match(_WORD_CHARACTER, wanted):
        pattern += _NOT_AFTER_WORD
    if wanted[:1].isdigit():
        pattern += _NOT_AFTER_DECIMAL_MARK + _NOT_AFTER_MINUS_SIGN
    pattern += re.escape(wanted)
    if re.match(_WORD_CHARACTER, wanted[-1:]):
        pattern += _NOT_BEFORE_WORD + _NOT_BEFORE_DECIMALS
    return pattern


# Scorers.


@dataclass(frozen=True, slots=True)
class Scorer:
    """A way to score answers.

    Attributes:
        name: A built-in scorer's name, or that of the user's function.
        function: Scores an output against the expected answer. The judge has none, since it is a model.
        answer_format: What a baseline is told about how to word its answer.
        vote_key: Returns what a vote counts an answer as, so that answers which score alike count together.
        is_built_in: Whether it is one of `SCORERS`.
        extras: Those of "run" and "row" that the function takes too.
    """

    name: str
    function: ScoreFunction | None
    answer_format: str
    vote_key: Callable[[Any], str | None]
    is_built_in: bool = True
    extras: tuple[str, ...] = ()

    @property
    def is_judge(self) -> bool:
        return self.function is None

    def check_options(self, expect: str | None, rubric: str | None, judge_model: object) -> None:
        """Raise `ConfigError` for an option that this scorer needs and lacks, or has no use for."""
        if not self.is_judge and (rubric or judge_model):
            raise ConfigError("rubric and judge_model serve only the scorer 'judge'.")
        if expect is None and self.is_built_in and not rubric:
            raise ConfigError(f"The scorer {self.name} needs the column of expected answers, as --expect.")

    def check_expected(self, expected: Any, where: str) -> None:
        """Raise `ConfigError` for an expected answer that cannot be scored against. `where` names its row."""
        if self.function not in (exact, number, contains):
            return
        if not as_text(expected).strip():
            raise ConfigError(f"{where} has no expected answer.")
        if self.function is number:
            for answer in accepted_answers(expected) or as_list(expected) or [expected]:
                _check_expected_number(answer, where)

    async def score(
        self,
        output: Any,
        expected: Any,
        where: str,
        record: RunRecord | None = None,
        row: Mapping[str, Any] | None = None,
    ) -> float:
        """Return an output's score. `where` names its row.

        Raises:
            ConfigError: If the function fails or gives no score, which must not pass for a wrong answer.
        """
        assert self.function
        try:
            if self.is_built_in:
                return float(self.function(output, expected))
            # The user's function may block, or it may be async.
            extras = {"run": record and make_run(record), "row": dict(row or {})}
            score = await asyncio.to_thread(
                self.function, output, expected, **{name: extras[name] for name in self.extras}
            )
            if inspect.isawaitable(score):
                score = await score
        except Exception as error:
            raise ConfigError(f"The scorer {self.name} failed on {where}: {Failure.of(error)}") from error

        if hasattr(score, "item"):
            score = score.item()  # This turns one of numpy's scalars into Python's own.
        if not isinstance(score, Real) or not 0 <= float(score) <= 1:
            raise ConfigError(
                f"The scorer {self.name} gave {score!r:.40} for {where}, and not a score from 0 to 1."
            )
        return float(score)


def _check_expected_number(expected: Any, where: str) -> None:
    text = as_text(expected)
    if number_in(expected) is None or "#DIV/0!" in text:  # That is a spreadsheet's error, and not 0.
        raise ConfigError(f"{where} expects {text!r:.60}, which holds no number.")
    if _AMBIGUOUS_NUMBER.fullmatch(text) and not isinstance(expected, list):
        raise ConfigError(f"{where} expects {text!r}. Write decimals with a point, and no spaces.")
    if _ACCOUNTING_NEGATIVE.fullmatch(text.strip()):
        raise ConfigError(f"{where} expects {text!r}. Write a negative number with a minus sign before it.")


SCORERS = {
    "exact": Scorer("exact", exact, answer_format=EXACT, vote_key=normalized_answer),
    "number": Scorer("number", number, answer_format=NUMBER, vote_key=number_in),
    "contains": Scorer("contains", contains, answer_format=LAST_LINE, vote_key=last_line),
    "judge": Scorer("judge", None, answer_format=LAST_LINE, vote_key=last_line),
}


def scorer_for(score: str | ScoreFunction) -> Scorer:
    """Return the scorer for the `score` option of `compare`, or raise `ConfigError`."""
    if callable(score):
        return _scorer_from_function(score)
    name = str(score).strip().lower()
    if name not in SCORERS:
        hint = did_you_mean(name, [*SCORERS, "file.py:function"])
        raise ConfigError(f"There is no scorer {score!r:.60}. {hint}")
    return SCORERS[name]


def _scorer_from_function(function: ScoreFunction) -> Scorer:
    name = getattr(function, "__name__", "function")
    signature = inspect.signature(function)
    extras = tuple(each for each in list(signature.parameters)[2:] if each in ("run", "row"))
    try:
        signature.bind("output", "expected", **dict.fromkeys(extras))
    except TypeError:
        raise ConfigError(
            f"The scorer {name} should take (output, expected), and then may take run and row."
        ) from None
    return Scorer(name, function, answer_format="", vote_key=last_line, is_built_in=False, extras=extras)
