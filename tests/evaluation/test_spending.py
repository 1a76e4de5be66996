"""What a comparison takes an arm to cost, when calls are lost or their usage is not reported."""

import itertools
import random

from coterie import Agent, ModelError, Parallel, Pipeline, Usage, compare
from coterie.testing import ScriptedModel
from tests.evaluation.quiz import OPTIONS, solving, team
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


async def test_a_call_that_is_reused_after_an_outage_and_an_edit_still_counts_once():
    def team_with(closing_words):
        return Pipeline(Parallel(Agent("lost"), Agent("kept")), Agent("closer", closing_words), name="t")

    model = solving()
    answer = model.complete

    async def complete(request, on_text):
        if request.agent == "lost" and down:
            raise UNREACHABLE
        return await answer(request, on_text)

    model.complete = complete
    options = OPTIONS | {"model": model, "baselines": False}
    down = True
    assert (await compare(team_with("Close."), ROWS[:1], **options)).lost == 1
    down = False
    assert (await compare(team_with("Close."), ROWS[:1], **options)).arms[0].tokens == 300
    assert (await compare(team_with("Finish."), ROWS[:1], **options)).arms[0].tokens == 300
    assert [request.agent for request in model.requests] == ["kept", "lost", "closer", "closer"]


async def test_a_team_that_is_always_right_does_not_lose_when_a_fifth_of_the_streams_are_cut(server):
    draws = random.Random(1)
    server.says(lambda body: Say("1", usage=USAGE, ended=draws.random() > 0.2))
    capped = Pipeline(Agent("a", budget="$0.015"), Agent("b", budget="$0.015"), name="capped")
    comparison = await compare(capped, ROWS, model=server.model(price=PRICE), concurrency=1, **OPTIONS)
    assert comparison.lost == 0
    figures = [(arm.name, arm.rows, arm.score, arm.failed, arm.tokens) for arm in comparison.arms]
    assert figures == [
        ("capped", 20, 1, 0, 4400),
        ("one agent", 20, 1, 0, 2200),
        ("vote of 2", 20, 1, 0, 4400),
    ]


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
