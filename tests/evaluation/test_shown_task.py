"""The baselines and the judge are shown no more of a task than the team is."""

import re

import pytest

from coterie import Agent, ConfigError, Context, Graph, Parallel, Pipeline, Vote, compare
from coterie.testing import ScriptedModel

CARD = "4111222233334444"
ROWS = [{"q": "Refund order 7", "a": "1"}, {"q": f"Refund card {CARD} please", "a": "1"}]
OPTIONS = {"task": "q", "expect": "a", "score": "judge", "concurrency": 1}
first, second = Agent("first", "Think. " * 100), Agent("second")


def redact(text: str) -> str:
    return re.sub(r"\d{16}", "[card]", text)


def reply(body):
    return '{"reason": "So.", "correct": true}' if "You mark" in str(body) else "1 " * 300


redacting = Pipeline(redact, first, second, keep_task=False)
TEAMS = {
    "pipeline": redacting,
    "two functions": Pipeline(lambda text: text.strip(), redact, first, second, keep_task=False),
    "in a vote": Vote(redacting, samples=2, stop="all"),
    "in a parallel": Parallel(redacting, Pipeline(redact, second, keep_task=False, name="short")),
    "in a pipeline": Pipeline(lambda text: text.strip(), redacting, keep_task=True),
    "graph": Graph(
        tasks={
            "clean": {"member": redact},
            "one": {"member": first, "needs": ["clean"]},
            "two": {"member": second, "needs": ["one"]},
        },
        keep_task=False,
    ),
}


@pytest.mark.parametrize(
    ("name", "baseline"),
    [*((name, None) for name in TEAMS), ("pipeline", "second"), ("pipeline", Agent("mine"))],
)
async def test_what_a_team_removes_reaches_no_baseline_and_no_judge(server, name, baseline):
    server.says(reply)
    comparison = await compare(TEAMS[name], ROWS, baseline=baseline, model=server.model(), **OPTIONS)
    assert [(arm.rows, arm.score) for arm in comparison.arms] == [(2, 1)] * 3
    assert CARD not in str(server.requests)
    assert all("Refund order 7" in str(body) or "card [card] please" in str(body) for body in server.requests)

    server.requests.clear()
    await compare(TEAMS[name], ROWS, baseline=baseline, model=server.model(), **OPTIONS)
    assert server.requests == []


async def test_an_edit_to_the_redaction_gives_the_baselines_the_new_task(server):
    server.says(reply)
    await compare(redacting, ROWS, model=server.model(), **OPTIONS)
    server.requests.clear()
    stricter = Pipeline(lambda text: re.sub(r"\d+", "[n]", text), first, second, keep_task=False)
    comparison = await compare(stricter, ROWS, model=server.model(), **OPTIONS)
    assert [(arm.rows, arm.failed) for arm in comparison.arms] == [(2, 0)] * 3
    assert all("[n]" in str(body) for body in server.requests)


async def test_a_baseline_that_prepares_its_own_task_is_given_the_row(server):
    server.says(reply)
    own = Pipeline(lambda text: text.replace(CARD, "ending 4444"), Agent("mine"), keep_task=False)
    await compare(redacting, ROWS, baseline=own, model=server.model(), **OPTIONS)
    assert "ending 4444" in str(server.requests)
    assert CARD not in str(server.requests)


async def test_a_row_whose_redaction_fails_is_shown_to_no_model(server):
    def refuse_cards(text: str) -> str:
        if CARD in text:
            raise ValueError("It holds a card.")
        return text

    server.says(reply)
    team = Pipeline(refuse_cards, first, second, keep_task=False)
    comparison = await compare(team, ROWS, model=server.model(), **OPTIONS)
    assert [(arm.score, arm.failed) for arm in comparison.arms] == [(0.5, 1)] * 3
    assert CARD not in str(server.requests)


async def test_a_model_that_prepares_the_task_is_not_the_baselines_and_counts_in_its_cost(server):
    local = ScriptedModel(lambda request: redact(request.messages[-1].text))
    server.says(reply)
    team = Pipeline(Agent("cleaner", model=local), Agent("solver", model=server.model()), keep_task=False)
    comparison = await compare(team, ROWS, baseline="solver", **OPTIONS)
    assert CARD not in str(server.requests)
    assert {request.agent for request in local.requests} == {"cleaner"}
    assert comparison.arms[1].tokens == comparison.arms[0].tokens


async def hiding(ctx: Context, task: str):
    return await ctx.run(first, redact(task))


@pytest.mark.parametrize("options", [{}, {"baseline": Agent("mine")}, {"baselines": False}])
async def test_a_team_function_that_hides_something_stops_the_comparison_and_loses_nothing(server, options):
    server.says(reply)
    options = OPTIONS | options | {"model": server.model()}
    with pytest.raises(ConfigError, match=r"whole task of row 2.*keep_task=False.*--keep-task"):
        await compare(hiding, ROWS, **options)
    assert CARD not in str(server.requests)

    bought = list(server.requests)
    comparison = await compare(hiding, ROWS, keep_task=True, **options)
    assert comparison.dropped == 0
    assert not any(body in bought for body in server.requests[len(bought) :])


async def test_a_team_function_behind_its_redaction_is_compared(server):
    server.says(reply)
    comparison = await compare(
        Pipeline(redact, hiding, keep_task=False), ROWS, model=server.model(), **OPTIONS
    )
    assert comparison.dropped == 0
    assert CARD not in str(server.requests)


async def test_a_team_function_that_only_splits_its_task_is_compared(server):
    async def splitting(ctx: Context, task: str):
        return await ctx.map(second, task.upper().split())

    server.says(reply)
    assert (await compare(splitting, ROWS, model=server.model(), **OPTIONS)).dropped == 0


async def test_a_task_that_only_one_of_the_teams_models_was_trusted_with_is_shown_to_no_other(server):
    trusted = Agent("trusted", model=ScriptedModel(lambda request: "Fine."))
    team = Parallel(redacting, trusted)
    server.says(reply)
    with pytest.raises(ConfigError, match="whole task of row 2"):
        await compare(team, ROWS, model=server.model(), **OPTIONS)
    assert CARD not in str(server.requests)


async def test_a_task_that_no_prompt_of_the_team_reads_is_shown_to_no_baseline(server):
    server.says(reply)
    agents = [Agent(name, prompt="{input}") for name in ("first", "second")]
    with pytest.raises(ConfigError, match="whole task of row 2"):
        await compare(Pipeline(redact, *agents, keep_task=True), ROWS, model=server.model(), **OPTIONS)
    assert CARD not in str(server.requests)
