"""A summary that its cap has cut is never used, and a `brief` that can do nothing is refused."""

import pytest

from coterie import (
    Agent,
    ConfigError,
    Context,
    ContextOverflow,
    Debate,
    Dispatch,
    Graph,
    Parallel,
    Pipeline,
    Supervisor,
    Swarm,
    Usage,
    Vote,
    run,
)
from coterie.testing import ScriptedModel, call, cut
from tests.patterns.fakes import add
from tests.support.model_server import prompt

a, b = Agent("a"), Agent("b")
REPORT = "It looks fine. " * 30 + "Do not ship."


@pytest.mark.parametrize("second_try", ["Do not ship.", REPORT], ids=["shorter", "cut again"])
async def test_a_cut_brief_is_asked_for_again_and_then_passed_whole(server, second_try):
    server.says(REPORT, REPORT, second_try, "Held.")
    done = await run(Pipeline(a, b, brief=20), "Review.", model=server.model())
    assert prompt(server.requests[2]).endswith("Use at most 5 words.")
    assert prompt(server.requests[3]).endswith(f"Your input:\n{second_try}")
    assert (len(server.requests), done.warnings) == (4, [])


@pytest.mark.parametrize(
    ("second_try", "shown"), [("The sum is 3.", "The sum is 3."), (cut("So far"), "Result: 3")]
)
async def test_a_cut_compaction_is_asked_for_again_and_then_passed_whole(second_try, shown):
    model = ScriptedModel(
        a=[call("add", x=1, y=2), ContextOverflow("Too long.", usage=Usage()), "3"],
        compact=[cut("So far"), second_try],
    )
    done = await run(Agent("a", tools=[add]), "Add.", model=model)
    assert model.requests[-1].messages[-1].text.endswith(shown)
    assert done.warnings == []


@pytest.mark.parametrize(
    ("summary", "shown"),
    [("The sum is 3.", "The sum is 3."), ("longwinded " * 600, "Result: 3")],
    ids=["short", "long"],
)
async def test_a_model_that_reasons_gets_room_for_that_but_not_for_a_longer_summary(summary, shown):
    def after_reasoning(request):
        return cut("") if request.max_tokens < 1000 else summary

    model = ScriptedModel(
        a=[call("add", x=1, y=2), ContextOverflow("Too long.", usage=Usage()), "3"], compact=after_reasoning
    )
    await run(Agent("a", tools=[add]), "Add.", model=model)
    first_cap, second_cap = [request.max_tokens for request in model.requests if request.agent == "compact"]
    assert first_cap < 1000 <= second_cap
    assert model.requests[-1].messages[-1].text.endswith(shown)


async def test_a_conversation_that_no_summary_shortens_fails():
    overflow = ContextOverflow("Too long.")
    model = ScriptedModel(a=[call("add", x=1, y=2), overflow, overflow], compact=[cut("So far")] * 2)
    with pytest.raises(ContextOverflow):
        await run(Agent("a", tools=[add]), "Add.", model=model)


@pytest.mark.parametrize(
    "team",
    [
        Dispatch(a, b, brief=50),
        Vote(a, b, brief=50),
        Parallel(a, b, brief=50),
        Parallel(a, b, merge=len, brief=50),
        Pipeline(a, len, brief=50),
        Pipeline(str.strip, a, keep_task=False, brief=50),
        Graph({"x": a, "y": b}, brief=50),
        Debate(a, b, rounds=0, brief=50),
        Swarm(a, b, brief=50),
    ],
    ids=lambda team: team.name,
)
async def test_a_brief_that_can_have_no_effect_is_refused_before_any_call(team):
    async def hidden(ctx: Context, task):
        return await ctx.run(team, task)

    model = ScriptedModel()
    for outer in (Pipeline(a, team), hidden):
        with pytest.raises(ConfigError, match="brief: it would have no effect"):
            await run(outer, "Go.", model=model)
    assert model.requests == []


async def test_the_steps_of_a_plan_are_summarised_with_the_supervisors_own_prompt():
    plan = [
        {"id": "one", "member": "a", "task": "Review.", "needs": []},
        {"id": "two", "member": "b", "task": "Decide.", "needs": ["one"]},
    ]
    model = ScriptedModel(lead=[{"value": plan}, "Held."], a=REPORT, b="No.", brief=lambda request: "No.")
    await run(Supervisor(a, b, plan=True, brief=20, prompts={"brief": "Shorten: {text}"}), "Go.", model=model)
    assert {each.messages[0].text for each in model.requests if each.agent == "brief"} == {
        f"Shorten: {REPORT}"
    }
