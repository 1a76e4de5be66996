"""Scopes keep one user's memories from another."""

import asyncio
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Context, Memory, batch, replay, run
from coterie.testing import ScriptedModel, call
from tests.memory.recalling import recalled_texts
from tests.support.model_server import prompt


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


async def test_a_memory_that_names_no_scope_is_each_users_own(server):
    model = server.says(lambda body: "Noted.").model()
    agent = Agent("aide", memory=Memory())
    await Memory().remember("The shared PIN is 1111.")
    await Memory(scope="support").remember("The support PIN is 2222.")
    await run(agent, "My PIN is 4821.", model=model, values={"user": "ada"})

    for user in ("bob", "default", "support", "user:ada", "Ada"):
        await run(agent, "What is my PIN?", model=model, values={"user": user})
        assert prompt(server.requests[-1]) == "What is my PIN?"
    await run(agent, "What is my PIN?", model=model)
    assert ["1111" in prompt(server.requests[-1]), "4821" in prompt(server.requests[-1])] == [True, False]
    await run(agent, "What is my PIN?", model=model, values={"user": "ada"})
    assert ["1111" in prompt(server.requests[-1]), "4821" in prompt(server.requests[-1])] == [False, True]


async def test_the_scope_default_is_shared_by_all_users():
    agent = Agent("aide", memory=Memory(scope="default"))
    model = ScriptedModel("Noted.", "Green.")
    await run(agent, "The tea is green.", model=model, values={"user": "ada"})
    await run(agent, "Which tea?", model=model, values={"user": "bob"})
    assert "The tea is green." in model.requests[1].messages[0].text


async def test_tools_steps_inner_runs_and_team_code_all_use_the_users_scope():
    memory = Memory()

    async def in_async_step(text: str):
        await memory.remember(text)

    def in_sync_step(text: str):
        asyncio.run(memory.remember(text))

    async def in_another_run(text: str):
        for _ in range(2):
            await run(
                Agent("inner", memory=memory), text, model=ScriptedModel("Noted."), id="inner", values={}
            )

    async def team(ctx: Context, task):
        await ctx.step(in_another_run, "note 0")
        await memory.remember("note 1")
        await ctx.step(in_async_step, "note 2")
        await ctx.step(in_sync_step, "note 3")
        await ctx.run(Agent("aide", tools=[memory]), task)

    model = ScriptedModel(call("remember", text="note 4"), "Done.")
    await run(team, "x", model=model, values={"user": "ada"})
    assert len(await recalled_texts(Memory(scope="user:ada"), "note")) == 5
    assert await recalled_texts(memory, "note") == []


async def test_the_user_arrives_from_a_chat_a_batch_and_the_command_line(server, coterie):
    model = server.says(lambda body: "Noted.").model()
    agent = Agent("aide", memory=Memory())
    await run(agent, "tea one", model=model, chat="c", values={"user": "ada"})
    await run(agent, "tea two", model=model, chat="c")
    await batch(agent, [{"q": "tea three"}], task="{q}", model=model, values={"user": "ada"})
    Path("t.yaml").write_text("model: openai-chat:mock\nagents:\n  aide:\n    memory: true", encoding="utf-8")
    assert coterie("run", "t.yaml", "tea four", "--set", "user=ada").returncode == 0

    assert len(await recalled_texts(Memory(scope="user:ada"), "tea")) == 4
    assert await recalled_texts(Memory(), "tea") == []
    assert "tea four" in coterie("memory", "list", "--scope", "user:ada").stdout
    assert "That user's is 'user:ada'" in coterie("memory", "list", "--scope", "ada").stderr


@pytest.mark.parametrize(
    ("scope", "user", "message"),
    [
        (None, " ", "which is empty.*scope 'default'"),
        (None, "tok-ada-5x8k2", "held a secret"),
        ("{user}", "tok-ada-5x8k2", "held a secret"),
        ("{user}", "default", "belongs to others"),
        ("{user}", "user:ada", "belongs to others"),
    ],
)
async def test_no_user_is_given_a_scope_that_others_could_have(scope, user, message, monkeypatch):
    monkeypatch.setenv("ADA_TOKEN", "tok-ada-5x8k2")
    with pytest.raises(ConfigError, match=message):
        await run(
            Agent("aide", memory=Memory(scope=scope)), "x", model=ScriptedModel(), values={"user": user}
        )


@pytest.mark.parametrize("values", [{}, {"user": "ada"}])
async def test_a_user_that_team_code_sets_is_not_given_the_runs_memory(values):
    async def team(ctx: Context, task):
        await ctx.run(Agent("aide", memory=Memory()), task, values={"user": "bob"})

    with pytest.raises(ConfigError, match="has given that name another value"):
        await run(team, "x", values=values, model=ScriptedModel())


async def test_a_run_of_format_1_keeps_the_shared_scope(format_1_defaults):
    agent = Agent("aide", memory=Memory())
    with format_1_defaults():
        done = await run(agent, "tea", model=ScriptedModel("Green."), values={"user": "ada"})
    assert len(await recalled_texts(Memory(), "tea")) == 1
    assert (await replay(agent, done.id)).output == "Green."


async def test_scores_say_nothing_of_other_scopes():
    mine = Memory(scope="mine")
    await mine.remember_all(["the merger", "the lunch menu", "a walk"])
    before = await mine.recall("merger lunch")
    await Memory(scope="yours").remember_all([f"secret merger talk number {n}" for n in range(20)])
    assert await mine.recall("merger lunch") == before


async def test_a_batchs_user_column_keeps_its_rows_memories_apart():
    rows = [
        {"user": "ada", "q": "My word is walrus."},
        {"user": "bob", "q": "My word?"},
        {"user": "ada", "q": "My word?"},
    ]
    model = ScriptedModel(lambda request: "Noted.")
    await batch(Agent("a", memory=Memory()), rows, task="q", model=model, concurrency=1)
    assert ["walrus" in request.messages[-1].text for request in model.requests] == [True, False, True]


@pytest.mark.parametrize("change", ["nothing", "user", "forget"])
async def test_a_rerun_reuses_what_an_inner_run_recalled_only_while_that_holds(change):
    memory = Memory(scope="user:ada")
    id = await memory.remember("My PIN is 4071.")
    echo = ScriptedModel(lambda request: request.messages[-1].text)

    async def ask_inner(question):
        return (await run(Agent("inner", memory=Memory(record=False)), question, model=echo)).output

    first = await run(ask_inner, "My PIN?", values={"user": "ada"})
    assert "4071" in first.output
    if change == "forget":
        await memory.forget(id)
    again = await run(
        ask_inner, "My PIN?", values={"user": "bob" if change == "user" else "ada"}, reuse=first.id
    )
    assert ("4071" in again.output, bool(again.reused)) == (change == "nothing",) * 2
