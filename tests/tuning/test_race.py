"""The search, on real models' recorded answers, and its test."""

import pytest

from coterie._tuning.paired import Z_TO_PASS, Tally, rows_needed
from tests.support.model_answers import search_splits


@pytest.mark.parametrize(
    ("name", "cost", "points", "broken", "kept"),
    [
        ("gsm8k", 0.22, -0.3, 0.10, 0),
        ("math500", 0.48, -0.4, 0.14, 0),
        ("mmlu_pro", 0.96, -0.4, 0.04, 0),
        ("crux_samples", 1.0, -0.3, 0.06, 0.9),
    ],
)
async def test_it_cuts_the_cost_where_it_can_and_keeps_the_team_where_it_cannot(
    data, name, cost, points, broken, kept
):
    figures = await search_splits(data, name, splits=50)
    assert figures.cost <= cost
    assert figures.points >= points
    assert figures.broken <= broken
    assert figures.kept >= kept
    assert figures.passes <= 3


def test_a_margin_of_two_points_takes_133_rows_even_if_none_differs():
    assert rows_needed(0.02) == 133
    assert Tally(132, 0, 0).z(-0.02) < Z_TO_PASS <= Tally(133, 0, 0).z(-0.02)


def test_with_no_margin_the_statistic_is_mcnemars_and_the_interval_ends_where_it_passes():
    tally = Tally(100, 5, 20)
    assert tally.z(0) == pytest.approx((5 - 20) / 25**0.5)
    assert [tally.z(end) for end in tally.interval()] == pytest.approx([Z_TO_PASS, -Z_TO_PASS])
