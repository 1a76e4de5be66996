"""`coterie run`: its options, its progress and its results."""

import asyncio
import json
import re
import signal
import threading
from pathlib import Path

import pytest

from tests.cli.processes import edit_file
from tests.support.journals import recorded, until
from tests.support.model_server import Raw, Say, delta, events, prompt


def test_piped_standard_output_holds_only_the_answer(coterie, team, server):
    server.says("Notes.", "The answer.", "Notes.", "The answer.")
    loud, quiet = coterie("run", team, "Go."), coterie("run", team, "Go.", "--quiet")
    assert loud.returncode == 0
    assert loud.stdout == "The answer.\n"
    assert "Notes." in loud.stderr
    assert quiet.stdout == "The answer.\n"
    assert quiet.stderr == ""


def test_a_terminal_shows_each_stage_as_it_streams_and_then_the_bill(terminal, team, server):
    seen = threading.Event()
    halves = [events(delta(content="Half"), done=False), events(delta("stop", content=" done."))]
    server.says("Some notes.", Raw([halves[0], lambda: asyncio.to_thread(seen.wait, 60), halves[1]]))
    session = terminal("run", team, "Go.")
    assert re.search(r"first  pipeline ─+\nSome notes.\n\nsecond  pipeline ─+\nHalf$", session.read("Half"))
    seen.set()
    assert re.search(
        r"Answer ─+\nHalf done.\n\nagent +calls +tokens in +tokens out +cost +model time", session.read()
    )
    assert re.search(r"first +1 +4 +2 +\$0.0012 +\d+\.\d s", session.screen)
    assert session.process.returncode == 0


def test_members_that_stream_at_once_are_not_interleaved(coterie, server):
    Path("fan.py").write_text(
        "import coterie\nasync def team(ctx, words: list[str]):\n"
        "    return await ctx.map(coterie.Agent('w', prompt='{input}'), words)",
        encoding="utf-8",
    )

    def slowly(body):
        piece = events(delta(content=prompt(body)), done=False)
        return Raw([*[piece, lambda: asyncio.sleep(0.005)] * 5, events(delta("stop"))])

    server.says(slowly)
    done = coterie("run", "fan.py:team", '["a", "b", "c"]', "--model", "openai-chat:mock")
    assert json.loads(done.stdout) == ["aaaaa", "bbbbb", "ccccc"]
    assert sorted(re.findall(r"^[abc]+$", done.stderr, re.MULTILINE)) == ["aaaaa", "bbbbb", "ccccc"]
    assert f"Loading code from {Path('fan.py').resolve()}" in done.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_cleanly_and_keeps_what_was_recorded(coterie, terminal, team, server, stop):
    server.says("Notes.", Say("lost", delay=600), "The answer.")
    session = terminal("run", team, "Go.", "--id", "r")
    until(lambda: len(server.requests) == 2)
    session.process.send_signal(stop)
    if stop == signal.SIGTERM:
        session.read(until="A second signal stops at once.")
        session.process.send_signal(stop)
    assert "Interrupted" in session.read()
    assert session.process.returncode == 130
    assert "Traceback" not in session.screen
    assert recorded()[-1].status == "cancelled"
    assert coterie("run", team, "Go.", "--id", "r").stdout == "The answer.\n"
    assert len(server.requests) == 3


def test_sigterm_lets_the_call_under_way_end_and_starts_no_other(coterie, terminal, team, server):
    may_answer = threading.Event()

    async def slowly(body):
        await asyncio.to_thread(may_answer.wait, 60)
        return "Notes."

    server.says(slowly, "The answer.")
    session = terminal("run", team, "Go.", "--id", "r")
    until(lambda: server.requests)
    session.process.terminate()
    session.read(until="Stopping once the calls under way have ended.")
    may_answer.set()
    assert "coterie resume r" in session.read()
    assert (session.process.returncode, len(server.requests)) == (130, 1)
    assert coterie("resume", "r").stdout == "The answer.\n"
    assert (len(server.requests), server.hung_up) == (2, 0)


def test_a_warning_is_on_standard_error_however_quiet_the_command(coterie, team, server):
    edit_file(team, "Write.", "{max_tokens: 2, on_length: keep}")
    server.says("Notes.", "One two three.")
    warning = {
        "path": "pipeline/second",
        "kind": "cut",
        "text": "Kept a reply that was cut by max_tokens (2).",
    }
    for command in (["run", team, "Go.", "--id", "r", "--quiet"], ["resume", "r"], ["replay", "r"]):
        done = coterie(*command, "--json")
        assert (done.returncode, json.loads(done.stdout)["warnings"]) == (0, [warning])
        assert f"Warning: pipeline/second: {warning['text']}" in done.stderr


def test_json_is_one_object_whatever_happens(coterie, team, server):
    server.says("Notes.", "Done.", "Notes.", Raw("Nope", 400))
    done = coterie("run", team, "-", "--json", "--id", "r", input="\ufeffFrom stdin.\r\n")
    assert json.loads(done.stdout) == {
        "id": "r",
        "status": "done",
        "output": "Done.",
        "error": None,
        "warnings": [],
        "questions": [],
        "usage": {"calls": 2, "input_tokens": 16, "output_tokens": 2, "cost": pytest.approx(0.0024)},
    }
    assert prompt(server.requests[0]) == "From stdin."
    for file, status, calls in ((team, 1, 2), ("none.yaml", 2, 0)):
        failed = coterie("run", file, "Go.", "--json")
        result = json.loads(failed.stdout)
        assert failed.returncode == status
        assert result["status"] == "failed"
        assert result["usage"]["calls"] == calls
        assert result["error"] in failed.stderr


def test_set_fills_templates(coterie, server):
    Path("t.yaml").write_text("agents: {a: 'Speak {language}.'}", encoding="utf-8")
    server.says(lambda body: body["messages"][0]["content"])
    done = coterie("run", "t.yaml", "Go.", "--set", "language=a=b", "--model", "openai-chat:mock")
    assert done.stdout == "Speak a=b.\n"
