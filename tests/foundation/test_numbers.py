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
        "5 / 2",
        "25 tenths",
        "1.25/0.5",
    ],
    "-2.5": ["-2 1/2", r"-\frac{5}{2}", r"\frac{-5}{2}", "5/-2"],
    "1500000": [
        "1.5 million",
        "**1.5** million",
        "1.5-million",
        "1.5 mn",
        "$1.5 M",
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
    "5000000000": ["$5 B", "5 bn"],
    "24": ["2 dozen"],
    "250": ["2 hundred and 50"],
    "0.003": ["3 thousandths"],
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
        "5 fifth graders",
        "5 100-dollar bills",
        "5 500 ml bottles",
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
        *[r"\boxed{3 + 4i}", r"\boxed{2x + 3 = 7}", "3 500 ml", "1 million 500", "5 mil", "300K"],
    ],
)
def test_a_number_with_no_single_exact_value_equals_only_itself(text):
    assert normalized_number(text).startswith('"')
    assert normalized_number(f"The answer is {text}.") == normalized_number(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (r"\boxed{\frac{1}{3} \approx 0.33}", "1/3"),
        (r"\boxed{\approx 0.33}", "0.33"),
        (r"\boxed{9 \times 2 = 18}", "18"),
        (r"\boxed{x_1 = 5}", "5"),
    ],
)
def test_a_box_gives_its_exact_result(text, value):
    assert normalized_number(text) == value


@pytest.mark.parametrize("text", ["3 500", "$3 500 each", "3\u202f500 ml", "3,500 ml bottles"])
def test_digits_that_can_only_be_one_number_stay_together(text):
    assert normalized_number(text) == "3500"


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
