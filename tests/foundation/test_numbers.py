"""A number is read whole, or is taken for no other number."""

import random

import pytest

from coterie._foundation.numbers import normalized_number

WHOLE = {
    "2.5": [
        "2 1/2",
        "2½",
        "2 ½",
        r"2\frac{1}{2}",
        r"2 \tfrac12",
        "2 and 1/2",
        "2 and a half",
        "5/2",
        "1.25/0.5",
    ],
    "-2.5": ["-2 1/2", r"-\frac{5}{2}", r"\frac{-5}{2}", "5/-2"],
    "1500000": [
        "1.5 million",
        "$1.5M",
        "£1.5m",
        r"1.5\text{ Million}",
        "1 1/2 million",
        "1 million 500 thousand",
        "15 hundred thousand",
        "1 500 000",
        "1'500'000",
        "15,00,000",
        "15 lakhs",
        "150万",
        "1500k",
        r"1.5 \times 10^{6}",
        "1.5\u00d710⁶",
    ],
    "12000": ["1万2千", "1万2000"],
    "0.001": ["10^-3", "10⁻³", "1e-3"],
    "1/3": ["⅓", "2/6"],
    "5": [
        "5 m",
        "5m",
        "5 cm^2",
        r"5\text{ m}^{2}",
        "5 m²",
        "5km",
        "5千米",
        "5%",
        r"5^\circ",
        "5:00",
        "5 millionaires",
    ],
    "1234567890123456789012345678901": ["1,234,567,890,123,456,789,012,345,678,901"],
}


@pytest.mark.parametrize(("value", "forms"), WHOLE.items(), ids=WHOLE)
@pytest.mark.parametrize(
    "sentence", ["So in 2020 it was {}.", "The answer is {} for 3 days.", r"\boxed{{{}}}"]
)
def test_a_number_is_read_whole(value, forms, sentence):
    assert {form: normalized_number(sentence.format(form)) for form in forms} == dict.fromkeys(forms, value)


@pytest.mark.parametrize(
    "text",
    [
        *["1,5", "1.200,50", "1.200.000", "3:30", "3/4/2020", "1/0", "2-1/2", "2 3/2", "1.5M", "1万5"],
        *[r"2\sqrt{3}", "√2", r"3\pi", r"\frac{\sqrt{3}}{2}", r"\frac{x}{2}", r"0.\overline{3}", "9^9999999"],
        r"\boxed{3 + 4i}",
    ],
)
def test_a_number_with_no_single_exact_value_equals_only_itself(text):
    assert normalized_number(text).startswith('"')
    assert normalized_number(f"The answer is {text}.") == normalized_number(text)


def test_the_spelling_of_a_formula_makes_no_difference():
    assert len({normalized_number(text) for text in (r"2\sqrt{3}", r"2 \sqrt3", "2√3", "2 sqrt(3)")}) == 1


def test_no_text_raises():
    rng = random.Random(1)
    parts = [
        *"0129./,:^-e {}$kM½²√万",
        "000",
        "9" * 300,
        r"\frac",
        r"\sqrt",
        r"\boxed{",
        " million",
        "\u0663",
    ]
    for _ in range(2000):
        normalized_number("".join(rng.choices(parts, k=rng.randint(1, 12))))
