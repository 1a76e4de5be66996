"""`RemoteAgent`, against an agent that is built on the official SDK."""

import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

from coterie import ConfigError, OutputError, Pipeline, RemoteAgent, StepError, load, replay, run, tool
from tests.remote.peer import Peer, serving
from tests.support.journals import until

KEY = "sk-remote-3f9a8c7d6e5b4a3f2e1d"


@pytest.fixture
def peer(request):
    with serving(partial(Peer, binding=getattr(request, "param", "JSONRPC"))) as peer:
        yield peer
        peer.gate.set()


@pytest.mark.parametrize("peer", ["JSONRPC", "HTTP+JSON"], indirect=True)
def test_a_killed_caller_rejoins_its_task_and_answers_its_question(peer, coterie):
    Path("team.yaml").write_text(f"team: {{remote: '{peer.url}', api_key_env: PEER}}", encoding="utf-8")
    Path(".env").write_text(f"PEER={KEY}", encoding="utf-8")
    caller = subprocess.Popen([sys.executable, "-m", "coterie", "run", "team.yaml", "slow", "--id", "paint"])
    try:
        until(lambda: len(peer.keys) == 2)  # It reads the card to send, and again to wait.
    finally:
        caller.kill()
        caller.wait()
    peer.gate.set()

    waiting = coterie("resume", "paint")
    assert waiting.returncode == 3
    assert "remote asks: Which colour?" in waiting.stderr
    assert coterie("answer", "paint", "red").stdout == "Painted red\n"
    assert (len(peer.tasks), len(peer.messages)) == (1, 2)
    assert set(peer.keys) == {f"Bearer {KEY}"}
    assert not any(
        KEY.encode() in path.read_bytes() for path in Path(".coterie").rglob("*") if path.is_file()
    )


async def test_its_answer_is_untrusted_and_a_replay_calls_nobody(peer):
    @tool(sensitive=True)
    def publish(text: str) -> str:
        return text

    team = Pipeline(RemoteAgent("painter", peer.url, api_key=lambda: KEY), publish)
    waiting = await run(team, "blue", answers={})
    assert [question.kind for question in waiting.questions] == ["approval"]
    done = await run(team, "blue", id=waiting.id, answers={waiting.questions[0].id: True})
    assert (await replay(team, done.id)).output == "Painted blue"
    assert peer.keys == [f"Bearer {KEY}"] * len(peer.keys)
    assert len(peer.messages) == 1


async def test_a_task_that_failed_is_begun_anew_only_if_a_person_says_so(peer):
    agent = RemoteAgent("painter", peer.url)
    with pytest.raises(StepError, match="failed: Out of paint"):
        await run(agent, "fail", id="paint")
    peer.gate.set()
    [question] = (await run(agent, "fail", id="paint", answers={})).questions
    assert (question.kind, len(peer.tasks)) == ("repeat", 1)
    assert (await run(agent, "fail", id="paint", answers={question.id: "yes"})).output == "Painted fail"


async def test_a_task_that_stalls_is_rejoined_by_a_resume(peer):
    with pytest.raises(StepError, match="did not finish within 4 s"):
        await run(RemoteAgent("painter", peer.url, timeout=4), "slow", id="paint")
    peer.gate.set()
    assert (await run(RemoteAgent("painter", peer.url), "slow", id="paint", answers={})).status == "waiting"
    assert len(peer.messages) == 1


async def test_an_empty_answer_is_an_error(peer):
    with pytest.raises(OutputError, match="returned nothing"):
        await run(RemoteAgent("painter", peer.url), "nothing")


@pytest.mark.parametrize(
    ("path", "card", "message"),
    [
        ("/elsewhere", {}, "has no card that can be read: HTTP 404"),
        ("", [1], "has no card that can be read"),
        ("", {"supportedInterfaces": 3}, "has no card that can be read"),
        ("", {"name": "peer"}, "offers neither JSON-RPC nor REST"),
    ],
)
async def test_a_card_that_is_missing_or_malformed_is_named(peer, path, card, message):
    peer.card = card
    with pytest.raises(StepError, match=message):
        await run(RemoteAgent("painter", peer.url + path), "blue")


async def test_nothing_goes_to_another_address_that_a_card_names(peer):
    with serving(partial(Peer, binding="JSONRPC")) as other:
        peer.card = other.card
        with pytest.raises(StepError, match=f"says that it is at {other.url}"):
            await run(RemoteAgent("painter", peer.url, api_key=KEY), "blue")
    assert (other.keys, other.messages) == ([], [])


@pytest.mark.parametrize(
    ("fields", "message"),
    [("{url: 'http://127.0.0.1:1', api_key: abc}", "takes no api_key"), ("paint", "should be an address")],
)
def test_a_mistake_in_a_team_file_is_named(fields, message):
    Path("team.yaml").write_text(f"team: {{remote: {fields}}}", encoding="utf-8")
    with pytest.raises(ConfigError, match=message):
        load("team.yaml")


async def test_a_file_that_cannot_be_attached_does_not_lose_the_answer(peer):
    output = (await run(RemoteAgent("painter", peer.url), "archive")).output
    assert output.startswith("Painted archive")
    assert "left out: r.zip" in output
