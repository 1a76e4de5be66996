"""Simulated comparisons. `pytest -s` prints the rates."""

import numpy as np
import pytest

from coterie._evaluation.significance import compare_pairs, confidence_interval, find_winner

TRIALS = 1000


def simulated(generator, rates, rows, repeats=1, spread=0.0):
    """With a `spread`, each arm has its own easy and hard rows, which makes a row's repeats alike."""
    scores = {}
    for number, rate in enumerate(rates):
        odds = np.clip(rate + spread * generator.choice([-1, 1], rows), 0, 1)
        scores[f"arm {number}"] = (generator.binomial(repeats, odds) / repeats).tolist()
    return scores


@pytest.mark.parametrize(
    ("arms", "rows", "repeats", "spread"), [(2, 300, 1, 0), (3, 100, 1, 0), (2, 40, 5, 0.4), (2, 5, 10, 0.4)]
)
def test_equal_arms_seldom_have_a_winner(arms, rows, repeats, spread):
    generator = np.random.default_rng(7)
    trials = [
        compare_pairs(simulated(generator, [0.55] * arms, rows, repeats, spread)) for _ in range(TRIALS)
    ]
    winners = sum(find_winner(pairs) is not None for pairs in trials) / TRIALS
    claims = sum(any(pair.differs for pair in pairs) for pairs in trials) / TRIALS
    print(
        f"{arms} arms, {rows} rows, {repeats} repeats: a winner in {winners:.1%}, any claim in {claims:.1%}"
    )
    assert winners <= claims <= 0.06


def test_a_gap_of_15_points_on_300_rows_is_found():
    generator = np.random.default_rng(7)
    wins = sum(
        find_winner(compare_pairs(simulated(generator, [0.575, 0.425], 300))) == "arm 0"
        for _ in range(TRIALS)
    )
    print(f"found in {wins / TRIALS:.1%}")
    assert wins >= 0.9 * TRIALS


def test_the_rows_that_it_asks_for_do_detect_five_points():
    generator = np.random.default_rng(7)
    [pair] = compare_pairs(simulated(generator, [0.8, 0.8], 400))
    detected = [
        compare_pairs(simulated(generator, [0.825, 0.775], pair.rows_needed))[0].differs for _ in range(200)
    ]
    assert 0.68 < np.mean(detected) < 0.9


@pytest.mark.parametrize(("rows", "repeats", "spread"), [(30, 1, 0), (30, 5, 0.2), (30, 5, 0)])
def test_an_interval_covers_the_truth(rows, repeats, spread):
    generator = np.random.default_rng(7)
    spans = [
        confidence_interval(simulated(generator, [0.75], rows, repeats, spread)["arm 0"]) for _ in range(400)
    ]
    assert 0.92 < np.mean([low <= 0.75 <= high for low, high in spans]) < 0.99


def test_the_known_values():
    assert confidence_interval([1] * 8 + [0] * 2) == pytest.approx((0.4902, 0.9433), abs=1e-4)
    assert confidence_interval([0.5] * 10)[0] < 0.3
    scores = {"a": [1] * 8, "b": [0] * 8, "c": [1] * 7 + [0]}
    assert [(pair.ahead, pair.behind, pair.p) for pair in compare_pairs(scores)] == [
        *[("a", "b", pytest.approx(3 / 128)), ("c", "b", pytest.approx(2 / 64)), ("a", "c", 1)]
    ]
    assert (find_winner(compare_pairs(scores)), find_winner(compare_pairs({"a": [1] * 6, "b": [0] * 6}))) == (
        None,
        "a",
    )
