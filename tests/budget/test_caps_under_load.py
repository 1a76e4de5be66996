"""A cap holds with 200 agents at once, and most of it gets used."""

import random

import pytest

from tests.budget import cap_audit


@pytest.mark.parametrize("max_tokens", [None, 100, 2000])
@pytest.mark.parametrize("unit", cap_audit.CAPS)
async def test_200_agents_use_most_of_a_cap_and_never_more(unit, max_tokens):
    share = await cap_audit.share_used(unit, random.Random(1), max_tokens=max_tokens)
    assert 0.8 <= share <= 1


async def test_agents_with_tools_use_most_of_a_cap_too():
    def look(query: str): ...

    share = await cap_audit.share_used("tokens", random.Random(1), tools=[look])
    assert 0.8 <= share <= 1


@pytest.mark.parametrize("unit", cap_audit.CAPS)
async def test_the_cap_holds_through_failures_retries_and_cancellations(unit):
    share = await cap_audit.share_used(unit, random.Random(2), max_tokens=100, faults=True)
    assert 0 < share <= 1


@pytest.mark.parametrize("unit", ["calls", "usd"])
def test_the_cap_holds_through_kills(unit, tmp_path):
    share = cap_audit.share_used_with_kills(unit, random.Random(3), tmp_path)
    assert 0 < share <= 1
