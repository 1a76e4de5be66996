"""`replay`: running team code against a recording alone."""

import pytest

from coterie import Agent, ConfigError, Context, Diverged, ModelError, Pipeline, replay, run
from coterie.testing import ScriptedModel, forbid_real_calls

a = Agent("a", prompt="{input}")
b = Agent("b", prompt="{input}")


@pytest.mark.sqlite
async def test_replay_is_offline_read_only_and_notices_any_change(server, tmp_path):
    def shout(text: str) -> str:
        (tmp_path / "ran").touch(exist_ok=False)
        return text.upper()

    def make_team(suffix="", extra=False):
        async def team(ctx: Context, task: tuple[str, int]):
            text = await ctx.run(Pipeline(a, shout), task[0] * task[1])
            if extra:
                return await ctx.run(b, text)
            return text + suffix

        return team

    done = await run(make_team(), ("Go.", 2), model=server.says("one").model())
    before = (tmp_path / ".coterie" / "runs.db").read_bytes()
    with forbid_real_calls():
        replayed = await replay(make_team(), done.id[:6])
        assert replayed.output == "ONE"
        with pytest.raises(Diverged, match=r"output differs.*\n.*\n.*\n-ONE\n\+ONE!"):
            await replay(make_team("!"), done.id)
        with pytest.raises(Diverged, match="team/b/model#1: The recording ends before this"):
            await replay(make_team(extra=True), done.id)
    assert (tmp_path / ".coterie" / "runs.db").read_bytes() == before


async def test_replay_gives_a_failed_run_its_error():
    with pytest.raises(ModelError):
        await run(a, "Go.", model=ScriptedModel(ModelError("down")), id="r")
    with pytest.raises(ModelError, match="down"):
        await replay(a, "r")


async def test_replay_gives_a_paused_run_its_status():
    await run(a, "Go.", model=ScriptedModel(), id="r", budget="0 calls")
    replayed = await replay(a, "r")
    assert replayed.status == "out_of_budget"


async def test_replay_names_a_run_that_is_not_in_the_store():
    await run(a, "Go.", model=ScriptedModel("hi"), id="r")
    with pytest.raises(ConfigError, match="There is no run 'none'"):
        await replay(a, "none")
