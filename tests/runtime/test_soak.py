import random

from tests.runtime.soak_audit import Soak


def test_runs_keep_the_promises_through_kills_outages_edits_and_deploys():
    counts = Soak(120, random.Random(1), longest_life=1).run()
    assert counts["done"] + counts["out_of_budget"] == 120
    assert counts["done"] >= 96
    assert counts["stopped by dollars"] >= 1
    assert counts["account caps"] >= 3
