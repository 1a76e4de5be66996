"""`Engine`: many runs against one store and one set of connections."""

import pytest

from coterie import Agent, ConfigError, Context, Human, ModelError, Pipeline
from coterie._runtime import Engine, RunRequest
from coterie.testing import ScriptedModel
from tests.support.model_server import prompt

a = Agent("a", prompt="{input}")


async def test_the_runs_of_one_runner_share_its_store():
    """A store in memory lasts only while it is open, so the second run finds the first in no other way."""
    model = ScriptedModel("Once.")
    async with Engine(":memory:") as engine:
        await engine.run(RunRequest(a, "Go.", model=model, id="first"))
        second = await engine.run(RunRequest(a, "Go.", model=model, reuse="first"))
    assert second.output == "Once."
    assert second.reused == ["a/model#1"]
    assert len(model.requests) == 1


async def test_a_teams_runs_share_a_connection_within_one_runner_and_not_across_two(server):
    model = server.says(prompt).model()
    async with Engine() as engine:
        await engine.run(RunRequest(a, "One.", model=model))
        await engine.run(RunRequest(a, "Two.", model=model))
    async with Engine() as engine:
        await engine.run(RunRequest(a, "Three.", model=model))

    first, second, third = server.connections
    assert second is first
    assert third is not first


async def test_a_runner_goes_on_after_one_of_its_runs_has_failed():
    model = ScriptedModel(ModelError("down"), "Up.")
    async with Engine() as engine:
        with pytest.raises(ModelError):
            await engine.run(RunRequest(a, "One.", model=model))
        result = await engine.run(RunRequest(a, "Two.", model=model))
    assert result.output == "Up."


async def test_resume_uses_the_task_the_values_and_the_model_that_were_recorded(server):
    agent = Agent("a", prompt="{input} in {language}")

    async def team(ctx: Context, task: tuple[str, str]):
        assert isinstance(task, tuple)
        return [await ctx.run(agent, word) for word in task]

    model = server.says(prompt).model()
    request = RunRequest(
        team, ("Tea", "Jam"), model=model, values={"language": "Dutch"}, budget="1 call", id="r"
    )
    async with Engine() as engine:
        paused = await engine.run(request)
    assert paused.status == "out_of_budget"

    async with Engine() as engine:
        done = await engine.resume(team, "r", budget="2 calls")
    assert done.output == ["Tea in Dutch", "Jam in Dutch"]
    assert len(server.requests) == 2


async def test_resume_takes_answers_and_another_model():
    team = Pipeline(Human("desk"), a)
    async with Engine() as engine:
        waiting = await engine.run(RunRequest(team, "Help.", model=ScriptedModel("Old."), id="r"))
        [question] = waiting.questions
        model = ScriptedModel(lambda request: request.messages[-1].text.upper())
        done = await engine.resume(team, "r", model=model, answers={question.id: "Yes."})
    assert done.output == "YES."


async def test_resume_starts_no_run_under_an_id_that_the_store_lacks():
    async with Engine() as engine:
        with pytest.raises(ConfigError, match="no run 'gone'"):
            await engine.resume(a, "gone", model=ScriptedModel())
        assert await engine.store.read("gone") == []
