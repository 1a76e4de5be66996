"""Paths, which name the same work in every run of a team."""

from coterie import Agent, Context, run
from coterie.testing import ScriptedModel
from tests.support.journals import recorded


def echo(text: str) -> str:
    return text


async def test_paths_are_counted_by_name_and_fixed_at_the_call():
    async def team(ctx: Context, task):
        first = ctx.run(echo, "first")
        second = ctx.run(echo, "second")
        await second
        await first
        await ctx.run(echo, "keyed", key="a/b")
        await ctx.run(Agent("UI/UX #1"), "odd name")

    done = await run(team, "x", model=ScriptedModel("hi"))
    assert done.outputs == {
        "team/echo": "first",
        "team/echo#2": "second",
        "team/echo[a%2Fb]": "keyed",
        "team/UI%2FUX %231": "hi",
        "team": None,
    }
    assert recorded(done.id, "reply")[0].path == "team/UI%2FUX %231/model#1"
