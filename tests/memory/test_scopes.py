"""Scopes keep one user's memories from another."""

import pytest

from coterie import Agent, ConfigError, Context, Memory, replay, run
from coterie.testing import ScriptedModel
from tests.memory.recalling import recalled_texts


async def test_a_scope_reaches_no_other():
    mine = Memory("m.db", scope="a")
    yours = Memory("m.db", scope="a' OR 1=1 --")
    id = await mine.remember("my secret")
    await mine.learn("pin", 1)
    await yours.remember("your note")
    assert await recalled_texts(yours, "secret") == []
    assert await yours.facts() == {}
    assert await yours.forget(id) is False
    assert await recalled_texts(mine, "secret note") == ["my secret"]


async def test_an_agent_remembers_each_user_apart_through_one_object():
    agent = Agent("aide", memory=Memory(scope="{user}"))
    model = ScriptedModel(lambda request: "Noted.")
    await run(agent, "My dog is Biscuit.", model=model, values={"user": "a"})
    await Memory(scope="a").learn("city", "Oslo")
    own = await run(agent, "Who is my dog?", model=model, values={"user": "a"})
    await run(agent, "Who is my dog?", model=model, values={"user": "b"})
    await run(agent, "Who is my dog?", model=model, values={"user": "c"}, reuse=own.id)
    _, asked, other, rerun = [request.messages[0].text for request in model.requests]
    assert asked.splitlines()[1:] == [
        "- city: Oslo",
        "- Asked: My dog is Biscuit. Answered: Noted.",
        "",
        "Who is my dog?",
    ]
    assert other == rerun == "Who is my dog?"
    assert model.requests[1].system == ""
    assert (await replay(agent, own.id)).output == "Noted."


@pytest.mark.parametrize(
    ("scope", "values", "message"),
    [
        ("{user}", {}, "{user} has no value"),
        ("{user.id}", {"user": "a"}, "{user.id} has no value"),
        ("{ user }", {"user": "a"}, "{ user } has no value"),
        ("{user}", {"user": " "}, "is empty"),
        ("{user}", {"user": None}, "is empty"),
        ("{org}/{user}", {"org": "a/b", "user": "c"}, "cannot be told from"),
    ],
)
async def test_a_scope_is_never_guessed(scope, values, message):
    with pytest.raises(ConfigError, match=message):
        await run(Agent("aide", memory=Memory(scope=scope)), "x", model=ScriptedModel(), values=values)
    with pytest.raises(ConfigError, match="only in an agent or in team code"):
        await Memory(scope=scope).recall("x")


async def test_a_value_that_team_code_sets_cannot_pass_for_the_scope():
    async def team(ctx: Context, task):
        await ctx.run(Agent("aide", memory=Memory(scope="{user}")), task, values={"user": "b"})

    with pytest.raises(ConfigError, match="must be the run's own value"):
        await run(team, "x", values={"user": "a"}, model=ScriptedModel())
