"""What an agent sees of its memory, and what it keeps there."""

import subprocess
import sys

import pytest

from coterie import Agent, Context, Memory, Vote, run
from coterie.testing import ScriptedModel, call
from tests.memory.recalling import recalled_texts
from tests.support.journals import cut_copy, recorded
from tests.support.model_server import Say, prompt


@pytest.mark.parametrize(("fields", "recalled"), [({}, 5), ({"k": 2}, 2), ({"k": 0}, 0)])
async def test_an_agent_recalls_at_most_k_episodes(fields, recalled):
    await Memory().remember_all([f"tea note {number}" for number in range(9)])
    model = ScriptedModel("Done.")
    await run(Agent("aide", memory=Memory(**fields)), "tea", model=model)
    assert model.requests[0].messages[0].text.count("- tea note") == recalled


async def test_what_is_recalled_stays_within_its_allowance():
    memory = Memory(tokens=100)
    await memory.remember_all([f"tea {number} " + "é" * 500 for number in range(5)])
    for number in range(50):
        await memory.learn("tea" if number == 0 else f"fact {number}", "green")
    model = ScriptedModel("Done.")
    await run(Agent("aide", memory=memory), "tea", model=model)
    lines = model.requests[0].messages[0].text.splitlines()[1:-3]
    assert len("\n".join(lines).encode()) <= 400
    assert (lines[0], lines[-1][-5:]) == ("- tea: green", "[...]")


@pytest.mark.parametrize(("record", "kept"), [(True, ["Asked: tea\nAnswered: Green."]), (False, [])])
async def test_an_agent_keeps_its_exchanges_in_its_memorys_store_unless_told_not_to(record, kept):
    await run(Agent("aide", memory=Memory("m.db", record=record)), "tea", model=ScriptedModel("Green."))
    assert await recalled_texts(Memory("m.db"), "tea") == kept
    assert await recalled_texts(Memory(), "tea") == []


async def test_a_run_that_crashes_anywhere_remembers_once():
    agent = Agent("aide", memory=Memory())
    model = ScriptedModel(lambda request: "Noted.")
    await run(agent, "tea", model=model, id="r", store="a.db")
    for rows in range(4, len(recorded("r", store="a.db"))):
        store = cut_copy("a.db", f"{rows}.db", rows)
        assert (await run(agent, "tea", model=model, id="r", store=store)).status == "done"
        assert len(await recalled_texts(Memory(store), "tea")) == 1


async def test_working_memory_is_the_recent_window_of_one_run():
    agent = Agent("aide", memory=Memory(window=4, tokens=0, record=False))
    model = ScriptedModel(aide=list("ABCDEF"), compact="They said hello.")

    async def team(ctx: Context, task):
        for word in "abc":
            await ctx.run(agent.model_copy(update={"prompt": "{input}"}), word)

    history = [{"role": role, "content": role} for role in ("user", "assistant")]
    await run(team, "x", model=model, history=history)
    await run(Vote(agent, samples=3, stop="all"), "x", model=model)
    seen = [[message.text for message in request.messages] for request in model.requests]
    assert seen[1] == ["user", "assistant", "a", "A", "b"]
    assert seen[2][0].startswith("user: user\nassistant: assistant\n")
    summary = ["A summary of the conversation so far:\nThey said hello.", "(Understood.)"]
    assert seen[3:] == [[*summary, "a", "A", "b", "B", "c"], ["x"], ["x"], ["x"]]


@pytest.mark.parametrize(("window", "first"), [(2, "Next."), (3, "Next."), (5, "Next."), (6, "Hi.")])
async def test_a_window_never_parts_a_call_from_its_result(server, window, first):
    server.says(Say(calls=[("abs", {"x": -1})]), lambda body: "One.")
    greeting = [{"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."}]
    await run(Agent("a", tools=[abs]), "Add.", model=server.model(), history=greeting)
    history = [*recorded("last", "reply")[1].request.messages, {"role": "assistant", "content": "One."}]
    agent = Agent("aide", tools=[abs], memory=Memory(window=window))
    await run(agent, "Next.", model=server.model(), history=history)
    sent = [message["content"] for message in server.requests[-1]["messages"]]
    whole = sent[2:] if sent[0].startswith("A summary") else sent
    assert (whole[0], server.rejections) == (first, [])


async def test_a_prefix_tells_the_tools_of_two_memories_apart():
    own = Memory(scope="own")
    shared = Memory(scope="shared", prefix="team_")
    model = ScriptedModel(call("team_remember", text="likes tea"), "Done.")
    await run(Agent("aide", tools=[own, shared]), "x", model=model)
    assert await recalled_texts(own, "tea") == []
    assert await recalled_texts(shared, "tea") == ["likes tea"]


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
