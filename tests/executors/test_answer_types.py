"""A person's answer is refused only if its Python type refuses it, whatever the type's JSON Schema says."""

import re
from typing import Annotated

import pytest
from pydantic import BeforeValidator, Field, StringConstraints

from coterie import ConfigError, Human, run


async def answer_with(given, output):
    person = Human("person", output=output)
    waiting = await run(person, "Go.")
    done = await run(person, "Go.", id=waiting.id, answers={waiting.questions[0].id: given})
    return done.output


@pytest.mark.parametrize(
    ("output", "given", "expected"),
    [
        (Annotated[float, Field(multiple_of=0.01)], "19.99", 19.99),
        (set[str], ["a", "a"], {"a"}),
        (tuple[int, bool], ["1", "yes"], (1, True)),
        (Annotated[str, StringConstraints(strip_whitespace=True, max_length=3)], "abc ", "abc"),
        (Annotated[str, Field(pattern="^[[:alpha:]]+$")], "abc", "abc"),
        (Annotated[str, Field(pattern=re.compile("^ok$", re.IGNORECASE))], "OK", "OK"),
        (Annotated[str, Field(pattern="^[A-Z]+$"), BeforeValidator(str.upper)], "abc", "ABC"),
    ],
)
async def test_an_answer_that_its_type_accepts_is_taken(output, given, expected):
    assert await answer_with(given, output) == expected


async def test_an_answer_that_breaks_a_constraint_is_refused_in_the_words_of_its_type():
    with pytest.raises(ConfigError, match="at least 5 characters"):
        await answer_with("abc", Annotated[str, Field(min_length=5)])
