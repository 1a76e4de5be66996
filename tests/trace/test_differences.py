"""Nothing that shortens two texts makes them look alike."""

import random

import pytest

from coterie import Agent, Diverged, run
from coterie._evaluation.report_page import _excerpt
from coterie._trace.formatting import distinct_lines
from coterie._trace.word_diff import word_diff
from coterie.testing import ScriptedModel

LONG = "The same words again. " * 300


def changed(before, after):
    return [(span.kind, span.text) for span in word_diff(before, after) if span.kind in ("removed", "added")]


@pytest.mark.parametrize(
    ("before", "after", "changes"),
    [
        (f"{LONG}red car. {LONG}", f"{LONG}blue car. {LONG}", [("removed", "red "), ("added", "blue ")]),
        ("我的订单在哪里", "我的包裹在哪里", [("removed", "订单"), ("added", "包裹")]),
        ("one\n", "one\n\n", [("added", "\n")]),
        ("x" * 4000 + "a", "x" * 4000 + "b", [("removed", "a"), ("added", "b")]),
    ],
)
def test_a_word_diff_has_just_what_changed(before, after, changes):
    assert changed(before, after) == changes
    assert sum(len(span.text) for span in word_diff(before, after)) < 300


def test_a_word_diff_of_short_texts_adds_up_to_both():
    rng = random.Random(1)
    for _ in range(300):
        before, after = ("".join(rng.choices(["a ", "b ", "\n", ".", "好"], k=20)) for _ in range(2))
        spans = word_diff(before, after)
        assert "".join(span.text for span in spans if span.kind != "added") == before
        assert "".join(span.text for span in spans if span.kind != "removed") == after


def test_lists_and_reports_show_where_long_texts_part():
    texts = [f"{LONG}{word} {LONG}" for word in ("kettle", "lamp")]

    for shortened in (distinct_lines(texts, 80), [_excerpt(text, texts) for text in texts]):
        assert "kettle" in shortened[0]
        assert "lamp" in shortened[1]


async def test_so_does_the_error_of_a_changed_team():
    await run(Agent("a", f"{LONG}Be brief."), "x", id="r", model=ScriptedModel("Done."))

    with pytest.raises(Diverged, match=r"(?s)-system: .*Be brief\..*\+system: .*Be thorough\."):
        await run(Agent("a", f"{LONG}Be thorough."), "x", id="r", model=ScriptedModel())
