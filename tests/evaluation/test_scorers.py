import json

import pytest

from coterie import Agent, ConfigError, compare
from coterie._evaluation.scorers import SCORERS, contains, exact, number
from coterie.testing import ScriptedModel


@pytest.mark.parametrize(
    "text",
    [
        "$1,200.00",
        "#### 1200",
        "3 * 400 = 1200\n#### 1,200 dollars\nChecked in 2 ways.",
        "So after 3 days she has 1200 eggs.",
        "The answer is **1200** dollars for 3 days. That is 400 a day.",
        "The answer is 3 * 400 = 1200.",
        "Final answer:\n$1200\n(3 days)",
        r"\boxed{\$1{,}200}, as in step 2",
        "#### 1. Add them up\nThat makes 1200",
        "答案是1200元",
        "1.2e3",
        "The answer is 1200, because x = 7.",
        r"\boxed{\frac{2400}{2}}",
        r"\boxed{1,\!200}",
        "1\u00a0200",
        "Answer:\n1. First add 3\n2. The total is 1200",
        "To find the answer: first take 16 eggs. Then 600*2 = 1200.",
        "2400/2",
        1200.0,
        {"answer": 1200, "confidence": 0.9},
    ],
)
def test_number_reads_these_alike(text):
    assert number(text, "It is 600 * 2.\n#### 1200")


@pytest.mark.parametrize(
    ("text", "expected", "same"),
    [
        ("-$5", "-5", True),
        ("$-5", "5", False),
        ("The answer is \u20135", "-5", True),
        ("10-3", "3", True),
        ("1/5", "5", False),
        ("none", "0", False),
        ("0.50", ".5", True),
        ("300K", "300", True),
        ("300K", "300000", True),
        ("300", "300K", True),
        ("300K", "300M", False),
        ("$300K", "300", False),
        ("3 500 ml", "3500", False),
    ],
)
def test_signs_and_fractions(text, expected, same):
    assert number(text, expected) == same


def test_exact_and_contains_forgive_form_and_not_substance():
    assert all(exact(each, "New York") for each in (" new  york.\n", '**"New York"**', {"city": "NEW YORK"}))
    assert not any(
        exact(*each) for each in (("New York City", "New York"), ("7", "007"), ("C", "C++"), (".5", "5"))
    )
    assert all(
        contains(*each)
        for each in (("It is PARIS, France.", "paris"), ("about 18.", 18), ("是北京市", "北京"))
    )
    assert not any(contains(text, "18") for text in ("180", "2.18", "18.5", "It is -18"))
    assert not contains("unüblich", "üblich")


ACCEPTED = ["Oslo", "Christiania"]


@pytest.mark.parametrize(
    "expected", [ACCEPTED, tuple(ACCEPTED), json.dumps(ACCEPTED), str(ACCEPTED), "['Oslo' 'Christiania']"]
)
def test_any_of_a_list_of_accepted_answers_is_right(expected):
    assert all(exact(output, expected) for output in ("Oslo.", "christiania", {"city": "Oslo"}))
    assert contains("It was called Christiania [1].", expected)
    assert contains("It is Oslo [1, 2].", expected)
    assert not contains('It is ["Oslo", "Bergen"].', expected)
    assert not exact("Bergen", expected)
    assert not contains("It is Bergen.", expected)


def test_any_of_a_list_of_numbers_written_as_texts_is_right():
    assert number("The answer is 2 1/2.", ["2.5", "3"])
    assert number("So 3.", '["2.5", "3"]')
    assert not any(number(output, ["2.5", "3"]) for output in ("So 2.", "It is 2.5 or 3."))


@pytest.mark.parametrize("score", [exact, number, contains])
def test_a_list_of_several_numbers_is_one_answer(score):
    assert all(score(output, "[1,2,3]") for output in ("[1, 2, 3]", "1, 2 and 3", "[1 2 3]"))
    wrong = [
        "3",
        "1 and 2",
        "3, 2, 1",
        "0, 1, 2, 3",
        "[1, 2, 3, 4] is the list.",
        "It is [4, 5, 1], I think.",
    ]
    assert not any(score(output, "[1,2,3]") for output in wrong)
    assert not score("0", [0, 1])
    assert score("0", [0])


def test_a_list_is_found_within_a_sentence():
    assert all(score("Sorting [3, 2, 1] gives [1, 2, 3].", [1, 2, 3]) for score in (number, contains))


def test_a_text_that_names_several_items_needs_them_all_in_order():
    assert contains("They are ant, bee and cat.", ["ant", "bee", "cat"])
    assert not any(contains(output, ["ant", "bee", "cat"]) for output in ("ant, bee", "cat, bee, ant"))
    assert contains("New York City, or just New York.", ["New York", "New York City", "NYC"])


@pytest.mark.parametrize("score", [exact, number, contains])
@pytest.mark.parametrize("expected", [[1, 2], "[1,2]"])
def test_an_answer_that_is_a_list_must_be_the_whole_list(score, expected):
    assert all(
        score(output, expected) for output in ([1, 2], "[1, 2]", "```json\n[1, 2]\n```", {"a": [1, 2]})
    )
    assert not any(score(output, expected) for output in ([1], [2, 1], "[3, 2]", "It is [3, 2].", []))


def test_a_blank_in_a_list_accepts_nothing_and_brackets_alone_make_no_list():
    assert not contains("Bergen", ["Oslo", "", None])
    assert not exact("Oslo", [])
    assert exact("[blank]", "[BLANK]")


def test_each_accepted_number_is_checked_before_any_call():
    with pytest.raises(ConfigError, match="row 2 expects 'many', which holds no number"):
        SCORERS["number"].check_expected('["many", 3]', "row 2")


async def test_the_judge_is_told_that_any_accepted_answer_is_enough():
    marked = []

    def reply(request):
        if request.agent != "judge":
            return "Oslo"
        marked.append(request.messages[-1].text)
        return {"reason": "So.", "correct": True}

    rows = [{"task": "Capital?", "answer": json.dumps(ACCEPTED)}, {"task": "City?", "answer": "Oslo"}]
    rows.append({"task": "Bits?", "answer": "[0, 1]"})
    await compare(Agent("a"), rows, task="task", expect="answer", score="judge", model=ScriptedModel(reply))
    assert {("Capital?" in text, "any one is enough" in text) for text in marked} == {
        (True, True),
        (False, False),
    }


def test_number_agrees_with_the_marks_that_gsm8k_records(data):
    lines = (data / "gsm8k" / "example_model_solutions.jsonl").read_text(encoding="utf-8").splitlines()
    rows = [json.loads(line) for line in lines]
    systems = "175b_verification", "6b_verification", "175b_finetuning", "6b_finetuning"
    marks = {name: [number(row[name]["solution"], row["ground_truth"]) for row in rows] for name in systems}
    assert [sum(each) for each in marks.values()] == [742, 515, 458, 286]
    assert marks == {name: [row[name]["is_correct"] for row in rows] for name in systems}
