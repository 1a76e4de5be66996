"""What is forgotten leaves the store's files, and is not sent again."""

import os
import random
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from coterie import Agent, Context, Memory, batch, run, tool
from coterie._store.sqlite_memories import SQLiteMemories
from tests.memory.recalling import recalled_texts
from tests.support.model_server import Say, prompt

FORMAT_1 = Path(__file__).parents[1] / "store" / "format_1" / "runs.db"


def stored_bytes(name="m.db"):
    return b"".join(path.read_bytes() for path in Path().glob(f"{name}*") if path.is_file())


def made_up_word(rng):
    # It has no vowels, so the index holds it unstemmed.
    return "".join(rng.choices("bcdfghjkmnpqrtvwxz", k=14))


def is_stored(word, data):
    return word[4:].encode() in data  # The index leaves out the beginning that a word shares with the last.


@pytest.mark.sqlite
@pytest.mark.parametrize("seed", range(2))
async def test_no_byte_of_a_forgotten_or_replaced_memory_stays_in_the_files(seed):
    rng = random.Random(seed)
    memory = Memory("m.db")
    words = [made_up_word(rng) for _ in range(300)]
    ids = await memory.remember_all([f"note {word} " + "more " * rng.choice([1, 30, 2000]) for word in words])
    gone = []
    for id, word in rng.sample(list(zip(ids, words, strict=True)), 25):
        await memory.forget(id)
        value = made_up_word(rng)
        await memory.learn(f"fact {id}", value)
        await memory.learn(f"fact {id}", "replaced")
        gone += [word, value]

    data = stored_bytes()
    assert [word for word in gone if is_stored(word, data)] == []
    assert sum(is_stored(word, data) for word in words) == 275


@pytest.mark.sqlite
async def test_forgetting_a_whole_scope_leaves_no_byte_while_another_process_has_the_store_open(coterie):
    rng = random.Random(0)
    words = [made_up_word(rng) for _ in range(500)]
    ada = Memory("m.db", scope="ada")
    await ada.remember_all([(f"note {word}", {"field": word}) for word in words])
    await ada.learn(words[0], words[1])
    await Memory("m.db", scope="bob").remember("bob's note")

    assert coterie("memory", "forget", "--all", "--scope", "ada", "--store", "m.db").returncode == 0
    data = stored_bytes()
    assert [word for word in words if is_stored(word, data)] == []
    assert await recalled_texts(Memory("m.db", scope="bob"), "note") == ["bob's note"]


async def test_postgresql_keeps_no_byte_in_the_files_of_its_tables(coterie, request):
    if not request.config.getoption("--postgres"):
        pytest.skip("it is about PostgreSQL's files")
    import psycopg

    def table_files():
        with psycopg.connect(os.environ["COTERIE_STORE"], autocommit=True) as connection:
            connection.execute("CHECKPOINT")
            select = """
            SELECT pg_read_binary_file(pg_relation_filepath(oid)) FROM pg_class
            WHERE relnamespace = 'coterie'::regnamespace AND relkind IN ('r', 'i')
            """
            return b"".join(data for (data,) in connection.execute(select))

    await Memory().remember("The word is zqxjkvbwmf.")
    assert b"zqxjkvbwmf" in table_files()
    assert "Warning" not in coterie("memory", "forget", "--all").stderr
    assert b"zqxjkvbwmf" not in table_files()


@pytest.mark.sqlite
@pytest.mark.parametrize("is_cut_short", [False, True])
async def test_the_migration_erases_what_format_1_had_forgotten(is_cut_short, monkeypatch):
    shutil.copy(FORMAT_1, "m.db")
    text = "zqxjkvbwmf " * 2000
    with closing(sqlite3.connect("m.db", isolation_level=None)) as old:
        old.execute("PRAGMA secure_delete = OFF")
        insert = (
            "INSERT INTO memories (id, scope, text, fields, time, untrusted) VALUES (99, 1, ?, '{}', 0, '')"
        )
        old.execute(insert, [text])
        old.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", [2**36 + 99, text])
        old.execute("DELETE FROM memories WHERE id = 99")
        old.execute("INSERT INTO words (words, rowid, text) VALUES ('delete', ?, ?)", [2**36 + 99, text])
        kept = old.execute("SELECT * FROM memories").fetchall()
    assert is_stored("zqxjkvbwmf", stored_bytes())

    if is_cut_short:
        with monkeypatch.context() as patch:
            patch.setattr(SQLiteMemories, "finish_migration", lambda self: None)
            await run(str.upper, "x", store="m.db")
    await run(str.upper, "x", store="m.db")
    assert not is_stored("zqxjkvbwmf", stored_bytes())
    with closing(sqlite3.connect("m.db")) as new:
        # The columns that the migration adds, for a memory's run and its owner, are empty.
        assert new.execute("SELECT * FROM memories").fetchall() == [(*row, None, None) for row in kept]


async def read_by_team_code(ctx: Context, task):
    hits = await Memory().recall("PIN")
    return await ctx.run(Agent("aide"), f"{[hit.text for hit in hits]} {await Memory().facts()}")


READERS = {
    "prompt": Agent("aide", memory=Memory(record=False)),
    "cut prompt": Agent("aide", memory=Memory(record=False, tokens=40)),
    "tool": Agent("aide", tools=[Memory()]),
    "team code": read_by_team_code,
}


def recall_and_answer(body):
    if body.get("tools") and body["messages"][-1]["role"] == "user":
        return Say(calls=[("recall", {"query": "PIN"})])
    return "Done."


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("how", ["episode", "fact", "replaced"])
async def test_a_rerun_buys_nothing_until_a_memory_is_forgotten_and_then_does_not_send_it(
    server, reader, how
):
    team = READERS[reader]
    model = server.says(recall_and_answer).model()
    memory = Memory()
    id = await memory.remember("My  PIN\nis 4821, 100% sure_ly \\ " + "é " * 100)
    await memory.learn("code", "7395")
    first = await run(team, "My PIN?", model=model)
    bought = len(server.requests)
    assert ["4821" in prompt(server.requests[-1]), "7395" in prompt(server.requests[-1])] == [True, True]

    await memory.forget(await memory.remember("Another PIN."))
    await memory.remember("A newer PIN.")
    second = await run(team, "My PIN?", model=model, reuse=first.id)
    assert len(server.requests) == bought

    if how == "replaced":
        await memory.learn("code", "none")
    else:
        await memory.forget(id if how == "episode" else "code")
    await run(team, "My PIN?", model=server.model(name="other"), reuse=second.id)
    sent = str(server.requests[bought:])
    assert ["4821" in sent, "7395" in sent] == [how != "episode", how == "episode"]


async def test_a_repeated_batch_does_not_send_what_was_forgotten(server):
    model = server.says(lambda body: "Done.").model()
    id = await Memory().remember("My PIN is 4821.")
    await batch(Agent("aide", memory=Memory()), [{"q": "My PIN?"}], task="{q}", model=model, id="b")
    await Memory().forget(id)
    await batch(
        Agent("aide", "Be brief.", memory=Memory()), [{"q": "My PIN?"}], task="{q}", model=model, id="b"
    )
    assert ["4821" in prompt(body) for body in server.requests] == [True, False]


async def test_a_rerun_does_not_write_a_forgotten_memory_again(server):
    agent = Agent("aide", memory=Memory())
    model = server.says("Noted.").model()
    first = await run(agent, "My PIN is 4821.", model=model)
    await Memory().forget((await Memory().recall("PIN"))[0].id)
    await run(agent, "My PIN is 4821.", model=model, reuse=first.id)
    assert await recalled_texts(Memory(), "PIN") == []


async def test_a_rerun_does_not_raise_a_counter_again():
    async def count(ctx: Context, task):
        visits = await Memory().fact("visits") + 1
        await Memory().learn("visits", visits)
        return visits

    await Memory().learn("visits", 0)
    latest = await run(count, "x")
    for _ in range(2):
        latest = await run(count, "x", reuse=latest.id)
    assert (latest.output, await Memory().fact("visits")) == (1, 1)


async def test_a_rerun_reuses_what_it_read_from_a_memory_that_ended_with_its_process():
    async def team(ctx: Context, task):
        memory = Memory(":memory:")
        await memory.remember("green tea")
        return await recalled_texts(memory, "tea")

    first = await run(team, "x")
    assert (await run(team, "x", reuse=first.id)).output == ["green tea"]


async def test_the_command_names_the_runs_whose_journals_hold_the_text(server, coterie):
    agent = Agent("aide", memory=Memory())
    model = server.says(lambda body: "Noted.").model()
    for id, user, task in (
        ("wrote", "ada", "PIN 4821"),
        ("read", "ada", "PIN"),
        ("unrelated", "ada", "tea"),
        ("other", "bob", "PIN 4821"),
    ):
        await run(agent, task, model=model, id=id, values={"user": user})
    await run(agent, "PIN", model=model, id="again", reuse="read")
    [hit] = await Memory(scope="user:ada").recall("4821")

    said = coterie("memory", "forget", hit.id, "--scope", "user:ada").stderr
    assert "still in the journal of 3 runs" in said
    assert "  coterie rm wrote read again\n" in said


@pytest.mark.parametrize("store", [None, "m.db"])
@pytest.mark.parametrize("change", ["forget", "user"])
async def test_a_rerun_does_not_reuse_what_a_plain_function_read_once_it_is_gone(server, store, change):
    async def look_up(query: str):
        return await recalled_texts(Memory(store), query)

    async def team(ctx: Context, task):
        return await ctx.run(Agent("aide"), str(await ctx.step(look_up, task)))

    model = server.says(lambda body: "Done.").model()
    ada = Memory(store, scope="user:ada")
    id = await ada.remember("My PIN is 4821.")
    first = await run(team, "PIN", model=model, values={"user": "ada"})
    await ada.remember("A newer PIN.")
    second = await run(team, "PIN", model=model, reuse=first.id)
    assert len(server.requests) == 1

    if change == "forget":
        await ada.forget(id)
    await run(team, "PIN", model=model, reuse=second.id, values={"user": "bob"} if change == "user" else None)
    assert ["4821" in prompt(body) for body in server.requests] == [True, False]


async def test_a_tool_that_read_a_forgotten_memory_does_not_act_again_unasked(coterie):
    sent = []

    @tool
    async def send(query: str):
        sent.append(await recalled_texts(Memory(), query))

    id = await Memory().remember("My PIN is 4821.")
    await run(send, "PIN", id="first")
    assert "coterie rm first" in coterie("memory", "forget", id).stderr
    waiting = await run(send, "PIN", reuse="first", answers={}, id="second")
    assert "has been forgotten" in waiting.questions[0].text
    assert len(sent) == 1


async def test_a_rerun_does_not_take_another_note_from_a_list():
    async def take_note(query: str):
        [hit] = await Memory().recall(query, 1)
        await Memory().forget(hit.id)
        return hit.text

    await Memory().remember_all(["note 1", "note 2"])
    first = await run(take_note, "note")
    assert (await run(take_note, "note", reuse=first.id)).output == first.output
    assert len(await Memory().recall("note")) == 1
