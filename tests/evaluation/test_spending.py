"""What a comparison takes an arm to cost, when calls are lost or their usage is not reported."""

import itertools

from coterie import Agent, ModelError, Parallel, Usage, compare
from coterie.testing import ScriptedModel
from tests.evaluation.quiz import OPTIONS, team
from tests.support.model_server import Say

ROWS = [{"q": f"Question {number}", "a": "1"} for number in range(20)]
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}
PRICE = {"input": 1, "output": 4}
UNREACHABLE = ModelError("down", usage=Usage(calls=1))


async def test_one_cut_stream_changes_neither_the_costs_nor_the_vote_nor_the_verdict(server):
    options = OPTIONS | {"model": server.model(price=PRICE), "budget": "$5"}
    server.says(lambda body: Say("1", usage=USAGE))
    calm = await compare(team, ROWS, id="calm", **options)
    calm_calls = len(server.requests)

    server.says(Say("1", ended=False), lambda body: Say("1", usage=USAGE))
    cut = await compare(team, ROWS, id="cut", **options)
    assert len(server.requests) == 2 * calm_calls + 1
    assert [(arm.name, arm.cost) for arm in cut.arms] == [(arm.name, arm.cost) for arm in calm.arms]
    assert cut.arms[2].name == "vote of 3"
    assert cut.verdict == calm.verdict
    assert cut.usage.cost > calm.usage.cost, "the budget still counts the lost call"
    [note] = cut.notes
    assert "leave out attempts that were lost or abandoned" in note
    assert "1 attempt (estimated at $" in note


async def test_a_server_that_reports_no_usage_costs_the_same_with_a_budget_as_without(server):
    server.says(lambda body: Say("The answer is 1", usage=False))
    options = OPTIONS | {"model": server.model(price=PRICE)}
    free = await compare(team, ROWS[:3], id="free", **options)
    capped = await compare(team, ROWS[:3], id="capped", budget="$5", **options)
    assert [(arm.name, arm.cost) for arm in capped.arms] == [(arm.name, arm.cost) for arm in free.arms]
    assert 0 < capped.arms[0].cost < capped.usage.cost / 100
    assert any("reported no usage" in note and "9 of trio" in note for note in capped.notes)
    assert "warnings" not in capped.verdict


async def test_a_server_that_cuts_every_stream_is_not_asked_over_and_over(server):
    server.says(lambda body: Say("1", ended=False))
    model = server.model(price=PRICE, retries=0)
    comparison = await compare(Agent("a"), ROWS[:4], model=model, baselines=False, **OPTIONS)
    assert comparison.lost == 4
    assert len(server.requests) == 4


async def test_a_row_that_lost_a_member_is_not_scored_and_only_that_member_is_bought_again():
    outages = itertools.chain([UNREACHABLE], itertools.repeat("1"))
    model = ScriptedModel(first=lambda request: "1", second=lambda request: next(outages))
    both = Parallel(Agent("first"), Agent("second"))
    options = {"task": "q", "score": lambda output, _: len(output) == 2, "baselines": False, "model": model}
    lost = await compare(both, ROWS[:3], **options)
    assert (lost.lost, lost.dropped, lost.winner) == (1, 1, None)
    assert (lost.arms[0].score, lost.arms[0].failed) == (1, 0)
    mended = await compare(both, ROWS[:3], **options)
    assert (mended.arms[0].rows, mended.arms[0].score) == (3, 1)
    assert [request.agent for request in model.requests[6:]] == ["second"]
