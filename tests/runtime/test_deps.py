"""Where a run's `deps` come from."""

from pathlib import Path

import pytest

from coterie import ConfigError, Runner, ToolContext, batch, load, run_sync
from tests.support.journals import recorded


def shout(call: ToolContext[str], task: str) -> str:
    return f"{task} {call.deps.upper()}"


async def asks(ctx, task):
    await ctx.ask("Ready?")
    return await ctx.step(shout, task)


def plain(found):
    return f"{found.owner} {found.tags['plan']}"


async def awaited(found):
    return plain(found)


@pytest.mark.parametrize("make", [plain, awaited, lambda found: awaited(found)])
async def test_make_deps_is_given_the_summary_unless_the_caller_has_deps(make):
    async with Runner(make_deps=make) as runner:
        assert (await runner.run(shout, "x", owner="u1", tags={"plan": "pro"})).output == "x U1 PRO"
        assert (await runner.run(shout, "x", deps="given")).output == "x GIVEN"


async def test_deps_are_not_stored_may_change_and_are_not_built_for_a_finished_run():
    built = []

    def make(found):
        built.append(found.status)
        return "second-token"

    async with Runner(make_deps=make) as runner:
        waiting = await runner.run(asks, "x", deps="first-token")
        await runner.resume(asks, waiting.id, answers={waiting.questions[0].id: "yes"})
        assert (await runner.resume(asks, waiting.id)).output == "x SECOND-TOKEN"
    assert built == ["waiting"]
    assert "-token" not in repr(recorded(waiting.id))


async def test_a_make_deps_that_raises_is_named_and_changes_nothing():
    def connect(found):
        raise OSError("the database is down")

    async with Runner(make_deps=connect) as runner:
        waiting = await runner.run(asks, "x", deps="a")
        before = recorded(waiting.id)
        answers = {waiting.questions[0].id: "yes"}
        for call in (runner.run(asks, "x"), runner.resume(asks, waiting.id, answers=answers)):
            with pytest.raises(ConfigError, match=r"make_deps \(connect\) failed.*the database is down"):
                await call
        assert (recorded(waiting.id), len(await runner.list_runs())) == (before, 1)
        assert (await runner.resume(asks, waiting.id, answers=answers, deps="b")).output == "x B"


async def test_a_batch_takes_deps_or_builds_them_and_is_refused_without():
    rows = [{"text": "a"}]
    with pytest.raises(ConfigError, match="deps"):
        await batch(shout, rows, task="text")
    assert (await batch(shout, rows, task="text", deps="d")).rows[0].output == "a D"
    built = await batch(shout, rows, task="text", owner="u1", tags={"plan": "pro"}, make_deps=plain)
    assert built.rows[0].output == "a U1 PRO"


def test_a_team_file_names_its_make_deps():
    code = "from tests.runtime.test_deps import plain, shout\nLIMIT = 3\n"
    Path("deps_app.py").write_text(code, encoding="utf-8")
    Path("t.yaml").write_text("make_deps: deps_app.py:plain\nteam: deps_app.py:shout\n", encoding="utf-8")
    assert run_sync(load("t.yaml"), "x", owner="u1", tags={"plan": "pro"}).output == "x U1 PRO"

    Path("t.yaml").write_text("team: deps_app.py:shout\nmake_deps: deps_app.py:LIMIT\n", encoding="utf-8")
    with pytest.raises(ConfigError, match=r"t\.yaml:2.*make_deps should name a function"):
        load("t.yaml")
