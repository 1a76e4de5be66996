"""`run.warnings`: the ways in which a result is less than was asked for."""

import asyncio

import pytest

from coterie import Agent, Context, ModelError, Pipeline, run
from coterie.testing import ScriptedModel, cut
from tests.support.model_server import Say

brief = Agent("brief", on_length="keep")


def kinds(done):
    return [(warning.path, warning.kind) for warning in done.warnings]


async def test_trouble_that_was_overcome_is_no_warning():
    assert (await run(Agent("a"), "Go.", model=ScriptedModel("", "Fine."))).warnings == []


async def test_a_kept_cut_reply_is_a_warning_whenever_the_run_is_read(caplog):
    model = ScriptedModel(cut("Half a"))
    first = await run(brief, "Go.", id="r", model=model)
    assert kinds(first) == [("brief", "cut")]
    assert caplog.messages == [f"brief: {first.warnings[0].text}"]
    for options in ({"id": "r"}, {"reuse": "r"}):
        assert (await run(brief, "Go.", model=model, **options)).warnings == first.warnings


async def test_usage_that_a_server_never_reported_is_one_warning(server):
    model = server.says(Say("One.", usage=False), Say("Two.", usage=False)).model()
    done = await run(Pipeline(Agent("a"), Agent("b")), "Go.", model=model)
    assert kinds(done) == [("pipeline/a/model#1", "estimated")]
    assert "2 calls" in done.warnings[0].text


async def test_a_resume_drops_the_warnings_of_the_work_that_it_makes_good_and_keeps_the_others():
    async def team(ctx: Context, task):
        await ctx.run(brief, task)
        [outcome] = await asyncio.gather(ctx.run(Agent("flaky"), task), return_exceptions=True)
        await ctx.run(brief, "Again.")
        if isinstance(outcome, ModelError):
            ctx.note("It failed.", kind="member_failed")
            raise outcome
        return outcome

    model = ScriptedModel(brief=[cut("Half"), cut("Half")], flaky=[ModelError("It is down."), "Fine."])
    with pytest.raises(ModelError) as failure:
        await run(team, "Go.", id="r", model=model)
    assert ("team", "member_failed") in kinds(failure.value.run)
    for _ in ("resumed", "read again"):
        done = await run(team, "Go.", id="r", model=model)
        assert kinds(done) == [("team/brief", "cut"), ("team/brief#2", "cut")]


async def test_the_warnings_of_a_run_that_a_step_starts_are_the_outer_runs_too():
    async def delegate(task):
        return (await run(brief, task, model=ScriptedModel(cut("Half")))).output

    assert [warning.kind for warning in (await run(delegate, "Go.")).warnings] == ["cut"]
