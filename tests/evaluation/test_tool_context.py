"""Comparing teams whose tools take a `ToolContext`."""

import re
from types import SimpleNamespace

import pytest

from coterie import Agent, ConfigError, Context, Pipeline, Runner, ToolContext, compare
from coterie._evaluation.baselines import solo_agent
from coterie._evaluation.scorers import scorer_for
from tests.support.model_server import Say

ROWS = [{"q": f"Refund order {number}", "a": "1"} for number in range(2)]
OPTIONS = {"task": "q", "expect": "a", "score": "number"}
USAGE = {"prompt_tokens": 100, "completion_tokens": 10}


def refund(call: ToolContext[SimpleNamespace], order: int, part: str) -> str:
    call.state.update("refunded", lambda parts: [*parts, part], default=[])
    call.deps.refunds.append((order, part))
    return "Refunded."


def clerk(body):
    if body.get("tools") and body["messages"][-1]["role"] != "tool":
        order = int(re.search(r"order (\d)", str(body))[1])
        return Say(calls=[("refund", {"order": order, "part": part}) for part in "ab"], usage=USAGE)
    return Say("1", usage=USAGE)


TEAM = Pipeline(Agent("clerk", tools=[refund]), Agent("checker"), Agent("writer"))


async def test_every_arm_gets_the_deps_and_labels_and_each_side_effect_happens_once(server):
    deps = SimpleNamespace(refunds=[])
    labels = {"owner": "u17", "account": "acme", "tags": {"plan": "pro"}}
    async with Runner() as runner:
        await runner.set_budget("acme", "100 calls")
        model = server.says(clerk).model()
        comparison = await compare(TEAM, ROWS, repeats=2, model=model, deps=deps, **labels, **OPTIONS)
        assert [(arm.name, arm.score) for arm in comparison.arms[1:]] == [("one agent", 1), ("vote of 2", 1)]
        assert sorted(deps.refunds) == [(0, "a"), (0, "b"), (1, "a"), (1, "b")]
        assert len(await runner.list_runs(**labels)) == 12
        assert (await runner.spent("acme")).calls == len(server.requests)


async def test_missing_deps_are_refused_before_any_call(server):
    with pytest.raises(ConfigError, match="refund needs deps"):
        await compare(TEAM, ROWS, model=server.says(clerk).model(), **OPTIONS)
    assert not server.requests


async def test_an_arm_does_not_take_a_result_that_was_read_from_another_arms_state():
    def read(call: ToolContext, task: str) -> str:
        return call.state["answer"]

    def answering(answer):
        async def team(ctx: Context, task: str) -> str:
            ctx.state["answer"] = answer
            return await ctx.step(read, task)

        return team

    teams = {"right": answering("1"), "wrong": answering("2")}
    comparison = await compare(teams, ROWS, baselines=False, deps=1, **OPTIONS)
    assert [arm.score for arm in comparison.arms] == [1, 0]


def test_the_one_agent_keeps_its_input_checks_where_it_keeps_its_checks():
    agent = Agent("clerk", input_checks=[str.isascii], checks=[str.isdigit], tools=[refund])
    alone = solo_agent(agent, scorer_for("number"), None, [])
    assert (alone.input_checks, alone.checks, alone.tools) == (agent.input_checks, agent.checks, (refund,))
    for_all = solo_agent(Pipeline(Agent("planner"), agent), scorer_for("number"), None, [])
    assert (for_all.input_checks, for_all.checks, for_all.tools) == ((), (), (refund,))
