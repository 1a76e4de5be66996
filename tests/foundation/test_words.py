"""Splitting a text into the terms by which it is searched."""

import random

import pytest

from coterie._foundation.words import fold, search_terms


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("The cat's max_tokens, the 2nd.", "the cat s max tokens 2nd"),
        ("Café\u2122 co\u00adop \u2014 Straße", "cafe coop strasse"),
        ("Łódź Tromsø Đà Ærø cœur Þór K\u0131r Ħal ǿ", "lodz tromso da aero coeur thor kir hal o"),
        ("GPU를 3월에", "gpu 를 3 월 월에"),
        ("寿司です", "寿司 司で です 寿 司"),
        ("葛\U000e0100城", "葛城 葛 城"),
    ],
)
def test_a_text_is_split_by_its_scripts(text, terms):
    assert search_terms(text) == terms.split()


def test_any_text_gives_terms_that_are_in_its_folded_form_and_need_no_quoting():
    rng = random.Random(0)
    for _ in range(500):
        starts = rng.choices([0, 0x300, 0x5D0, 0x640, 0xE00, 0x1100, 0x3040, 0xD7A0, 0xFF00, 0x1F600], k=30)
        text = "".join(chr(start + rng.randrange(128)) for start in starts)
        for term in search_terms(text):
            assert term in fold(text)
            assert term.split() == [term]
            assert all(character.isalnum() for character in term if character.isascii())
