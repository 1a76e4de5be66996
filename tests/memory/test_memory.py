import asyncio
import csv
import gc
import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Context, Memory, Vote, load, replay, run
from coterie._foundation.redaction import register_secret
from coterie.testing import ScriptedModel, call
from tests.support.journals import cut_copy, recorded
from tests.support.model_server import Say, prompt


async def texts(memory, query, k=5):
    return [hit.text for hit in await memory.recall(query, k)]


@pytest.mark.parametrize("store", ["m.db", ":memory:", None])
async def test_it_works_alone_with_no_download_and_no_key(store):
    memory = Memory(store)
    assert await memory.recall("anything") == []
    first = await memory.remember("The cat was running in the garden.", text="a field", tags=["pet"])
    await memory.remember_all(["Invoices are due in March.", ("The garden gate is red.", {"n": 1})])
    best, other = await memory.recall("a cat runs in gardens", k=2)
    assert (best.id, best.fields, best.score > other.score) == (
        first,
        {"text": "a field", "tags": ["pet"]},
        True,
    )
    await memory.learn("city", "Oslo")
    await memory.learn("city", {"name": "Bergen"})
    assert (await memory.fact("city"), await memory.fact("age", 0)) == ({"name": "Bergen"}, 0)
    assert [await memory.forget(each) for each in (first, first, "city", 2**70)] == [True, False, True, False]
    assert (await texts(memory, "cat"), await memory.facts()) == ([], {})


async def test_it_outlasts_its_object_and_lets_go_of_its_store():
    gc.collect()
    threads = threading.active_count()
    await asyncio.gather(*(Memory("m.db").remember(f"note {number}") for number in range(20)))
    assert len(await texts(Memory("m.db"), "note", 100)) == 20
    gc.collect()
    assert threading.active_count() <= threads


async def test_a_scope_reaches_no_other():
    mine, yours = Memory("m.db", scope="a"), Memory("m.db", scope="a' OR 1=1 --")
    id = await mine.remember("my secret")
    await mine.learn("pin", 1)
    await yours.remember("your note")
    assert (await texts(yours, "secret"), await yours.facts(), await yours.forget(id)) == ([], {}, False)
    assert await texts(mine, "secret note") == ["my secret"]


@pytest.mark.parametrize(
    ("query", "finds"),
    [
        *[(each, None) for each in ("", "  ", '"', "*", "(((", "-", "\0", "\ud800", "😀", "_", "NEAR(")],
        *[
            (each, "café AND tea")
            for each in (
                '"CAFE',
                "text:tea OR",
                "tea* NOT ^x",
                "and",
                "tea\u2014time",
                "\u201ctea\u201d",
                "tea " * 99_999,
            )
        ],
        (" ".join(f"w{number}" for number in range(9999)) + " cafés", "café AND tea"),
        ("猫叫什么", "我的猫叫小白"),
        ("МОСКВА", "Я живу в городе Москва"),  # noqa: RUF001
    ],
    ids=lambda each: ascii(each)[:20],
)
async def test_any_text_is_a_query(query, finds):
    memory = Memory(":memory:")
    await memory.remember_all(["café AND tea", "我的猫叫小白", "Я живу в городе Москва"])
    assert await texts(memory, query) == ([finds] if finds else [])


async def test_what_cannot_be_kept_is_refused_whole_and_keys_are_never_kept():
    memory = Memory("m.db")
    for bad, message in (
        ("", "not empty"),
        ("x" * 100_001, "limit of 100,000"),
        (("x", {"a": object()}), "JSON"),
    ):
        with pytest.raises(ConfigError, match=message):
            await memory.remember_all(["good", bad])
    register_secret("sk-memory-1234")
    await memory.remember("good key sk-memory-1234")
    assert await texts(memory, "good") == ["good key [key]"]


async def test_an_agent_remembers_each_user_apart_through_one_object():
    agent, model = Agent("aide", memory=Memory(scope="{user}")), ScriptedModel(lambda request: "Noted.")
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
    assert (other, rerun, model.requests[1].system) == ("Who is my dog?", "Who is my dog?", "")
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


@pytest.mark.parametrize(
    ("word", "is_on"), [("no", False), ("Off", False), ("false", False), ("yes", True), ("m.db", None)]
)
def test_a_bare_word_is_a_switch_and_never_a_scope(word, is_on):
    Path("t.yaml").write_text(f"agents:\n  aide:\n    memory: {word}", encoding="utf-8")
    if is_on is None:
        with pytest.raises(ConfigError, match="is its scope, store or embeddings"):
            load("t.yaml")
    else:
        assert load("t.yaml").team.memory == (Memory() if is_on else None)


async def test_what_is_recalled_stays_within_its_allowance():
    memory = Memory(tokens=100)
    await memory.remember_all([f"tea {number} " + "é" * 500 for number in range(5)])
    for number in range(50):
        await memory.learn("tea" if number == 0 else f"fact {number}", "green")
    model = ScriptedModel("Done.")
    await run(Agent("aide", memory=memory), "tea", model=model)
    lines = model.requests[0].messages[0].text.splitlines()[1:-2]
    assert len("\n".join(lines).encode()) <= 400
    assert (lines[0], lines[-1][-5:]) == ("- tea: green", "[...]")


async def test_a_run_that_crashes_anywhere_remembers_once():
    agent, model = Agent("aide", memory=Memory()), ScriptedModel(lambda request: "Noted.")
    await run(agent, "tea", model=model, id="r", store="a.db")
    for rows in range(4, len(recorded("r", store="a.db"))):
        store = cut_copy("a.db", f"{rows}.db", rows)
        assert (await run(agent, "tea", model=model, id="r", store=store)).status == "done"
        assert len(await texts(Memory(store), "tea")) == 1


async def test_working_memory_is_the_recent_window_of_one_run():
    agent, model = Agent("aide", memory=Memory(window=4, tokens=0, record=False)), ScriptedModel(*"ABCDEF")

    async def team(ctx: Context, task):
        for word in "abc":
            await ctx.run(agent.model_copy(update={"prompt": "{input}"}), word)

    history = [{"role": role, "content": role} for role in ("user", "assistant")]
    await run(team, "x", model=model, history=history)
    await run(Vote(agent, samples=3, stop="all"), "x", model=model)
    seen = [[each.text for each in request.messages] for request in model.requests]
    assert seen[1:] == [["user", "assistant", "a", "A", "b"], ["a", "A", "b", "B", "c"], ["x"], ["x"], ["x"]]


async def test_team_code_uses_it_as_recorded_steps():
    memory = Memory(scope="{user}")

    async def team(ctx: Context, task):
        await memory.remember(task, kind="note")
        return await memory.recall(task)

    done = await run(team, "tea", values={"user": "a"}, store="other.db")
    assert [each.name for each in recorded(done.id, "step_started", store="other.db")] == [
        "remember",
        "recall",
    ]
    assert await Memory("other.db", scope="a").forget(done.output[0].id)
    assert (await replay(team, done.id, store="other.db")).output[0].fields == {"kind": "note"}


@pytest.mark.parametrize("written", ['"{user}"', '{Scope: "{user}", k: 3}', "{scope: a}", "code.py:kept"])
async def test_a_team_file_gives_it_to_an_agent_as_tools(written):
    Path("code.py").write_text("import coterie\nkept = coterie.Memory(scope='a')", encoding="utf-8")
    Path("t.yaml").write_text(
        f"agents:\n  aide:\n    memory: {written}\n    tools: [memory]", encoding="utf-8"
    )
    keep = [
        call("learn", key="city", value="Oslo"),
        call("remember", text=""),
        call("remember", text="likes tea"),
    ]
    model = ScriptedModel(keep, call("recall", query="tea"), "Done.")
    await run(load("t.yaml"), "x", model=model, values={"user": "a"})
    assert [each.error for each in model.requests[1].messages[-1].results] == [False, True, False]
    assert model.requests[2].messages[-1].results[0].text == "- city: Oslo\n- likes tea"
    assert await Memory(scope="a").fact("city") == "Oslo"


def test_a_scope_that_yaml_takes_for_a_mapping_is_explained():
    Path("t.yaml").write_text("agents:\n  aide:\n    memory: {user}", encoding="utf-8")
    with pytest.raises(ConfigError, match=r"t\.yaml:3: .*needs quotes"):
        load("t.yaml")


async def test_the_command_lists_searches_and_forgets(coterie):
    assert (coterie("memory").stderr.startswith("There are no memories"), Path(".coterie").exists()) == (
        True,
        False,
    )
    id = await Memory(scope="a").remember("green \x1b[31m tea")
    await Memory(scope="a").learn("city", "Oslo")
    await Memory(scope="b").remember("black tea")
    assert [(each["scope"], each["facts"]) for each in json.loads(coterie("memory", "--json").stdout)] == [
        ("a", 1),
        ("b", 0),
    ]
    listed = coterie("memory", "list", "--scope", "a").stdout
    assert ('city = "Oslo"' in listed, "\x1b" in listed, "black" in listed) == (True, False, False)
    assert [
        each["id"] for each in json.loads(coterie("memory", "search", "tea", "--scope", "a", "--json").stdout)
    ] == [id]
    for arguments, message in (
        (["search", "tea"], "Name a scope"),
        (["forget", "--scope", "a"], "or --all"),
        (["forget", id, "--scope", "b"], "holds nothing"),
    ):
        refused = coterie("memory", *arguments)
        assert (refused.returncode, message in refused.stderr) == (2, True)
    assert coterie("memory", "forget", id, "city", "--scope", "a").stderr == "Forgot 2 in scope 'a'.\n"
    assert coterie("memory", "forget", "--all").stderr == "Forgot 1 in scope 'b'.\n"


async def share_right(data, embeddings):
    def read(name):
        with (data / "banking77" / name).open(encoding="utf-8", newline="") as file:
            return [(row["text"], {"intent": row["category"]}) for row in csv.DictReader(file)]

    memory, tests = Memory(":memory:", embeddings=embeddings), read("test.csv")
    await memory.remember_all(read("train.csv"))
    return sum([(await memory.recall(text, 1))[0].fields == intent for text, intent in tests]) / len(tests)


@pytest.mark.model
@pytest.mark.timeout(1800)
@pytest.mark.parametrize(("embeddings", "least"), [(None, 0.80), ("local", 0.91)])
async def test_the_top_hit_has_the_right_intent_on_banking77(data, embeddings, least):
    assert await share_right(data, embeddings) >= least


@pytest.mark.parametrize(("fields", "recalled"), [({}, 5), ({"k": 2}, 2), ({"k": 0}, 0)])
async def test_an_agent_recalls_at_most_k_episodes(fields, recalled):
    await Memory().remember_all([f"tea note {number}" for number in range(9)])
    model = ScriptedModel("Done.")
    await run(Agent("aide", memory=Memory(**fields)), "tea", model=model)
    assert model.requests[0].messages[0].text.count("- tea note") == recalled


@pytest.mark.parametrize(("record", "kept"), [(True, ["Asked: tea\nAnswered: Green."]), (False, [])])
async def test_an_agent_keeps_its_exchanges_in_its_memorys_store_unless_told_not_to(record, kept):
    await run(Agent("aide", memory=Memory("m.db", record=record)), "tea", model=ScriptedModel("Green."))
    assert (await texts(Memory("m.db"), "tea"), await texts(Memory(), "tea")) == (kept, [])


async def test_a_prefix_tells_the_tools_of_two_memories_apart():
    own, shared = Memory(scope="own"), Memory(scope="shared", prefix="team_")
    model = ScriptedModel(call("team_remember", text="likes tea"), "Done.")
    await run(Agent("aide", tools=[own, shared]), "x", model=model)
    assert (await texts(own, "tea"), await texts(shared, "tea")) == ([], ["likes tea"])


@pytest.mark.parametrize(("window", "first"), [(2, "Next."), (3, "Next."), (4, "Add."), (6, "Hi.")])
async def test_a_window_never_parts_a_call_from_its_result(server, window, first):
    server.says(Say(calls=[("abs", {"x": -1})]), lambda body: "One.")
    greeting = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    await run(Agent("a", tools=[abs]), "Add.", model=server.model(), history=greeting)
    history = [*recorded("last", "reply")[1].request.messages, {"role": "assistant", "content": "One."}]
    agent = Agent("aide", tools=[abs], memory=Memory(window=window))
    await run(agent, "Next.", model=server.model(), history=history)
    assert (server.requests[-1]["messages"][0]["content"], server.rejections) == (first, [])


WITHOUT_A_VENDOR = """
import sys
reached = set()
sys.addaudithook(lambda event, args: event == "socket.connect" and reached.add(args[1]))
from coterie import Agent, Memory, run_sync
for task in ("My dog is Biscuit.", "Who is my dog?"):
    run_sync(Agent("aide", memory=Memory()), task, model="ollama:m", store="s.db")
print(*(f"http://{host}:{port}/v1" for host, port in reached))
"""


def test_an_agent_on_a_local_server_recalls_with_no_key_and_reaches_nothing_else(server, monkeypatch):
    monkeypatch.setenv("OLLAMA_BASE_URL", server.says(lambda body: "Noted.").url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    done = subprocess.run([sys.executable, "-c", WITHOUT_A_VENDOR], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == (f"{server.url}\n", "")
    assert ["Biscuit" in prompt(body) for body in server.requests] == [True, True]
