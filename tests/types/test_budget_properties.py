"""What holds for every budget, and for every text that is given as one."""

import random

from coterie import Budget, ConfigError
from coterie._types.budget import require_budget

NUMBERS = [
    "0",
    "1",
    "40",
    "0.5",
    ".5",
    "1,000",
    "1_0",
    "1e9",
    "-1",
    "٣",
    "²",
    "9" * 30,
    "0.0000000001",
    "nan",
]
UNITS = ["", "usd", "tokens", "k tokens", "M tokens", "call", "s", "min", "h", "\u017f", "\u212a tokens", "x"]
MARKS = ["", "", "", " ", "$", ",", ", ", ";", ".", "\n", "\0", "\ud800", "\xa0"]


def test_any_text_is_refused_in_our_words_or_read_as_a_budget_that_is_read_back_the_same():
    chance = random.Random(1)
    accepted = 0
    for _ in range(5000):
        parts = [MARKS, NUMBERS, MARKS, UNITS, MARKS] * chance.randint(1, 2)
        try:
            budget = require_budget("".join(chance.choice(part) for part in parts))
        except ConfigError:
            continue
        accepted += 1
        assert require_budget(str(budget)) == budget
    assert accepted > 100


def test_any_budget_is_read_back_as_it_was_written():
    chance = random.Random(2)
    for _ in range(2000):
        caps = {
            "dollars": chance.choice([chance.random(), chance.randint(1, 999)])
            * 10 ** chance.randint(-12, 12),
            "tokens": chance.randint(1, 10 ** chance.randint(1, 20)),
            "calls": chance.randint(0, 10 ** chance.randint(1, 20)),
            "seconds": chance.choice([chance.random(), 60 * chance.randint(1, 10**7)])
            * 10 ** chance.randint(-6, 9),
        }
        budget = Budget(**dict(chance.sample(sorted(caps.items()), chance.randint(1, 4))))
        assert require_budget(str(budget)) == budget
