"""Running a team without a task."""

from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Context, Graph, Parallel, Pipeline, Reflect, run_sync
from coterie.testing import ScriptedModel

VALUES = {"topic": "bees"}
POET = Agent("a", "Write about {topic}.")
READER = Agent("b", prompt="Shorten this: {input}")


async def on_values(ctx: Context, task):
    return await ctx.run(POET, ctx.values["topic"])


async def on_a_number(ctx: Context, task: int):
    return task


def fetch(address: str):
    return address


@pytest.mark.parametrize(
    ("team", "values"),
    [
        (POET, VALUES),
        (Agent("a", prompt="Write about {topic}."), VALUES),
        (Agent("a", prompt="Tell a joke."), None),
        (Pipeline(POET, READER), VALUES),
        (Parallel(POET, merge=READER), VALUES),
        (Graph({"x": {"member": Agent("a"), "description": "Tell a joke."}}), None),
        (on_values, VALUES),
    ],
)
def test_a_team_that_has_all_it_needs_runs_and_continues_without_a_task(team, values):
    model = ScriptedModel(a=["Done."], b=["Done."])
    for _ in range(2):
        assert run_sync(team, values=values, model=model, id="r").output == "Done."
    assert "(empty)" not in model.requests[0].messages[-1].text


@pytest.mark.parametrize(
    ("team", "values", "reason"),
    [
        (Agent("a", "Explain clearly."), None, "'a' has nothing else"),
        (READER, VALUES, "'b' uses {input}"),
        (Reflect(READER, POET), VALUES, "'b' uses {input}"),
        (Pipeline(POET, Agent("b", prompt="{{ task }}")), VALUES, "'b' uses {task}"),
        (Graph({"x": {"member": POET, "description": "Study {task}."}}), VALUES, "'x' uses {task}"),
        (Pipeline(fetch, POET, keep_task=False), VALUES, "'fetch' has nothing else"),
        (on_a_number, VALUES, "'on_a_number' has nothing else"),
    ],
)
def test_a_team_that_needs_a_task_says_why(team, values, reason):
    with pytest.raises(ConfigError, match=f"needs a task, since {reason}"):
        run_sync(team, values=values, model=ScriptedModel())


def test_none_is_still_a_task():
    model = ScriptedModel(b=["Done."])
    run_sync(READER, None, model=model)
    assert model.requests[0].messages[-1].text == "Shorten this: null"


def test_the_command_needs_only_its_values(coterie, server):
    server.says("Buzz.")
    Path("t.yaml").write_text("model: openai-chat:mock\nagents:\n  a: On {{ topic }}.", encoding="utf-8")
    assert coterie("run", "t.yaml", "--set", "topic=bees").stdout == "Buzz.\n"
    sent = [message["content"] for message in server.requests[0]["messages"]]
    assert sent == ["On bees.", "Follow your instructions."]
