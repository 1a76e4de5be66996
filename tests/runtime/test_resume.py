"""Continuing a run after a crash or a failure: what is kept, and what is tried again."""

import asyncio
import random
from contextlib import suppress

import pytest

from coterie import (
    Agent,
    Context,
    ModelError,
    OutputError,
    Pipeline,
    StepError,
    StoreError,
    TeamError,
    replay,
    run,
)
from coterie.testing import ScriptedModel
from tests.runtime import crash_audit
from tests.support.journals import until
from tests.support.model_server import Raw, Say, prompt

a = Agent("a", prompt="{input}")
b = Agent("b", prompt="{input}")
DOWN = Raw("Down.", 400, {})


@pytest.mark.parametrize("seed", range(2))
def test_a_team_that_is_killed_again_and_again_ends_right_and_repeats_nothing(tmp_path, seed):
    audit = crash_audit.audit(tmp_path, random.Random(seed))
    assert audit.status == "done"
    assert audit.kills > 0


async def test_resume_after_an_outage_buys_no_recorded_reply_again(server):
    server.says("one", DOWN, DOWN, "two")
    for _ in range(2):
        with pytest.raises(ModelError):
            await run(Pipeline(a, b), "Go.", model=server.model(), id="r")
    result = await run(Pipeline(a, b), "Go.", id="r")
    assert result.output == "two"
    assert [prompt(body) for body in server.requests] == ["Go.", "one", "one", "one"]
    replayed = await replay(Pipeline(a, b), "r")
    assert replayed.output == "two"


async def test_what_finished_after_the_failure_is_kept_too():
    async def team(ctx: Context, task):
        results = await asyncio.gather(ctx.run(a, "x"), ctx.run(Pipeline(b, b), "y"), return_exceptions=True)
        if isinstance(results[0], Exception):
            raise results[0]
        return results

    model = ScriptedModel(a=[ModelError("down"), "A"], b=["B1", "B2"])
    with pytest.raises(ModelError):
        await run(team, "Go.", model=model, id="r")
    done = await run(team, "Go.", model=model, id="r")
    assert done.output == ["A", "B2"]
    assert len(model.requests) == 4
    assert done.usage.calls == 4
    replayed = await replay(team, "r")
    assert replayed.output == ["A", "B2"]


async def test_rejected_replies_are_tried_again_and_caught_errors_are_not():
    async def team(ctx: Context, task):
        with suppress(ModelError):
            await ctx.run(a, task)
        return await ctx.run(b, task)

    model = ScriptedModel(a=[ModelError("down")], b=["", "", "", "fine"])
    with pytest.raises(OutputError):
        await run(team, "Go.", model=model, id="r")
    result = await run(team, "Go.", model=model, id="r")
    assert result.output == "fine"
    assert model.requests[-1].messages == model.requests[1].messages


async def test_an_error_that_was_being_handled_is_not_tried_again():
    log = []

    def book():
        log.append("book")
        raise OSError("sold out")

    async def team(ctx: Context, task):
        try:
            await ctx.step(book)
        except StepError:
            await ctx.step(log.append, "refund")
            return await ctx.run(a, task)

    model = ScriptedModel(ModelError("down"), "Sorry.")
    with pytest.raises(ModelError):
        await run(team, "Go.", model=model, id="r")
    result = await run(team, "Go.", model=model, id="r")
    assert result.output == "Sorry."
    assert log == ["book", "refund"]


async def call_within(ctx: Context, seconds):
    async with asyncio.timeout(seconds):
        return await ctx.run(a, "x")


async def test_a_retry_long_after_an_outage_gets_its_time_limit_afresh(later):
    model = ScriptedModel(ModelError("down"), "after an outage")
    with pytest.raises(ModelError):
        await run(call_within, 30, model=model, id="r")
    later(hours=1)
    result = await run(call_within, 30, model=model, id="r")
    assert result.output == "after an outage"


async def test_a_retry_after_a_time_out_gets_its_time_limit_afresh():
    async def never_reply(request):
        await asyncio.sleep(600)

    model = ScriptedModel(never_reply, "after a time-out")
    with pytest.raises(TeamError, match="a time-out ran out"):
        await run(call_within, 0.5, model=model, id="r")
    result = await run(call_within, 0.5, model=model, id="r")
    assert result.output == "after a time-out"


async def test_mended_team_code_goes_on_from_the_record():
    def make_team(mended):
        async def team(ctx: Context, task):
            suffix = "!" if mended else 1
            return await ctx.run(a, task) + suffix

        return team

    with pytest.raises(TeamError, match="TypeError"):
        await run(make_team(mended=False), "Go.", model=ScriptedModel("one"), id="r")
    result = await run(make_team(mended=True), "Go.", model=ScriptedModel(), id="r")
    assert result.output == "one!"


async def test_a_run_that_is_being_driven_cannot_be_taken(server):
    model = server.says(Say("x", delay=600)).model()
    running = asyncio.create_task(run(a, "Go.", model=model, id="r"))
    await asyncio.to_thread(until, lambda: server.requests)
    with pytest.raises(StoreError, match="is being run right now"):
        await run(a, "Go.", id="r")
    running.cancel()
    await asyncio.wait([running])
