import asyncio
import json
import re
import shlex
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.journals import recorded, until
from tests.support.model_server import Raw, Say, delta, events, prompt


def test_piped_standard_output_holds_only_the_answer(coterie, team, server):
    server.says("Notes.", "The answer.", "Notes.", "The answer.")
    loud, quiet = coterie("run", team, "Go."), coterie("run", team, "Go.", "--quiet")
    assert (loud.returncode, loud.stdout) == (0, "The answer.\n")
    assert "Notes." in loud.stderr
    assert (quiet.stdout, quiet.stderr) == ("The answer.\n", "")


def test_a_terminal_shows_each_stage_as_it_streams_and_then_the_bill(terminal, team, server):
    seen = threading.Event()
    halves = [events(delta(content="Half"), done=False), events(delta("stop", content=" done."))]
    server.says("Some notes.", Raw([halves[0], lambda: asyncio.to_thread(seen.wait, 60), halves[1]]))
    shown = terminal("run", team, "Go.")
    assert re.search(r"first  pipeline ─+\nSome notes.\n\nsecond  pipeline ─+\nHalf$", shown.read("Half"))
    seen.set()
    assert re.search(
        r"Answer ─+\nHalf done.\n\nagent +calls +tokens in +tokens out +cost +model time", shown.read()
    )
    assert re.search(r"first +1 +4 +2 +\$0.0012 +\d+\.\d s", shown.screen)
    assert shown.process.returncode == 0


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


def test_model_text_is_never_obeyed_by_the_terminal(terminal, team, server):
    hostile = "[bold red]x[/] :smile: \x1b]0;owned\x07\x1b[2J\x9b"
    server.says(hostile, hostile)
    for arguments in (("run", team, hostile), ("show", "last"), ("runs",)):
        shown = terminal(*arguments)
        assert "[bold" in shown.read()
        assert not re.search("[\x1b\x07\x9b]", shown.screen)


def test_a_legacy_console_degrades_while_pipes_stay_utf8(coterie, terminal, team, server):
    server.says(lambda body: "a → b 😀")
    legacy = {"PYTHONIOENCODING": "cp1252"}
    assert coterie("run", team, "Go.", env=legacy).stdout == "a → b 😀\n"
    for arguments in (("run", team, "Go."), ("show", "last")):
        shown = terminal(*arguments, env=legacy)
        assert "a \\u2192 b \\U0001f600" in shown.read()
        assert shown.process.returncode == 0


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_cleanly_and_keeps_what_was_recorded(coterie, terminal, team, server, stop):
    server.says("Notes.", Say("lost", delay=600), "The answer.")
    shown = terminal("run", team, "Go.", "--id", "r")
    until(lambda: len(server.requests) == 2)
    shown.process.send_signal(stop)
    assert "Interrupted" in shown.read()
    assert (shown.process.returncode, "Traceback" in shown.screen) == (130, False)
    assert recorded()[-1].status == "cancelled"
    assert coterie("run", team, "Go.", "--id", "r").stdout == "The answer.\n"
    assert len(server.requests) == 3


def test_json_is_one_object_whatever_happens(coterie, team, server):
    server.says("Notes.", "Done.", "Notes.", Raw("Nope", 400))
    done = coterie("run", team, "-", "--json", "--id", "r", input="\ufeffFrom stdin.\r\n")
    assert json.loads(done.stdout) == {
        "id": "r",
        "status": "done",
        "output": "Done.",
        "error": None,
        "questions": [],
        "usage": {"calls": 2, "input_tokens": 16, "output_tokens": 2, "cost": pytest.approx(0.0024)},
    }
    assert prompt(server.requests[0]) == "From stdin."
    for file, status, calls in ((team, 1, 2), ("none.yaml", 2, 0)):
        failed = coterie("run", file, "Go.", "--json")
        result = json.loads(failed.stdout)
        assert (failed.returncode, result["status"], result["usage"]["calls"]) == (status, "failed", calls)
        assert result["error"] in failed.stderr


def test_set_fills_templates(coterie, server):
    Path("t.yaml").write_text("agents: {a: 'Speak {language}.'}", encoding="utf-8")
    server.says(lambda body: body["messages"][0]["content"])
    done = coterie("run", "t.yaml", "Go.", "--set", "language=a=b", "--model", "openai-chat:mock")
    assert done.stdout == "Speak a=b.\n"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["taem.yaml", "Go."], 2, "There is no file taem.yaml. Did you mean 'team.yaml'?"),
        (["broken.yaml", "Go."], 2, "broken.yaml:1: this is not valid YAML"),
        (["team.yaml", " "], 2, "The task is empty."),
        (["team.py", "Go."], 2, "as in team.py:team"),
        (["team.yaml", "Go.", "--set", "x"], 2, "--set takes NAME=VALUE"),
        (["team.yaml", "Go.", "--model", "openai-chat:m"], 2, "OPENAI_API_KEY is not set"),
        (["team.yaml", "Go.", "--store", "broken.yaml"], 2, "is not a Coterie store"),
        (["team.yaml", "Go."], 1, "pipeline/first: openai-chat:mock at 127.0.0.1"),
    ],
)
def test_bad_input_gives_one_message_and_no_traceback(coterie, team, server, arguments, status, message):
    Path("broken.yaml").write_text("agents: [a", encoding="utf-8")
    server.says(Raw("Nope", 400))
    done = coterie("run", *arguments, "--quiet", env={"OPENAI_BASE_URL": ""})
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert message in done.stderr


def test_debug_shows_the_traceback(coterie):
    assert "Traceback" in coterie("run", "none.yaml", "Go.", "--debug").stderr


def test_what_a_teams_code_prints_stays_out_of_standard_output(coterie):
    code = "import os\nprint('loading')\ndef work(task): return print('busy') or os.system('echo child') + 7"
    Path("noisy.py").write_text(code, encoding="utf-8")
    done = coterie("run", "noisy.py:work", "Go.", "--quiet")
    assert (done.stdout, done.stderr.split()[-3:]) == ("7\n", ["loading", "busy", "child"])


@pytest.mark.parametrize("redirect", ["2>/dev/full", "2>&-"])
def test_the_run_outlives_its_standard_error(team, server, redirect):
    server.says("Notes.", "The answer.")
    command = f"{shlex.quote(sys.executable)} -m coterie run {team} Go. {redirect}"
    assert subprocess.run(["sh", "-c", command], capture_output=True, text=True).stdout == "The answer.\n"
    assert recorded()[-1].status == "done"


def test_traces_and_results_are_utf8_whatever_the_locale(coterie, team, server):
    server.says(lambda body: "a → b 😀")
    Path("in.csv").write_text("text\nGo.\n", encoding="utf-8")
    # Few machines have a cp1252 locale. ASCII lacks these characters too, and is Python's default here.
    legacy = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "PYTHONIOENCODING": "cp1252"}
    coterie("run", team, "Go.", "--id", "r", "--trace", ".", env=legacy)
    for out in ("o.csv", "o.jsonl"):
        coterie("batch", team, "in.csv", "--task", "text", "--out", out, env=legacy)
    for file in ("r.log", "r_trace.md", "o.csv", "o.jsonl"):
        assert "a → b 😀" in Path(file).read_text(encoding="utf-8"), file


def test_a_key_that_an_error_echoes_is_in_no_traceback_and_no_trace(coterie, server):
    key = "sk-test-0123456789abcdef"
    server.says(lambda body: Raw(json.dumps({"error": {"message": str(server.headers[-1])}}), 400))
    Path("t.yaml").write_text("model: openai-chat:mock\nagents: {a: Hi}", encoding="utf-8")
    done = coterie(
        "run",
        "t.yaml",
        "Go.",
        "--id",
        "r",
        "--trace",
        ".",
        "--debug",
        "--json",
        env={"OPENAI_API_KEY": f"{key}\n"},
    )
    traces = [Path(file).read_text(encoding="utf-8") for file in ("r.log", "r_trace.md")]
    for text in (done.stdout, done.stderr, *traces):
        assert ("Bearer" in text, key[:12] in text) == (True, False)


ON_ROWS = {
    "batch": "batch turns.py:team in.csv --task text --out o.csv",
    "compare": "compare turns.py:team --data in.csv --task text --expect text --score exact --no-baselines",
}


@pytest.fixture(params=ON_ROWS)
def on_rows(request):
    """A command that runs three rows, each of which says when it begins and ends."""
    Path("in.csv").write_text("text\na\nb\nc\n", encoding="utf-8")
    Path("turns.py").write_text(
        "async def team(ctx, task):\n"
        " print('begins')\n await ctx.step(len, task)\n print('ends')\n return task",
        encoding="utf-8",
    )
    return ON_ROWS[request.param].split()


def test_with_a_concurrency_of_one_each_row_ends_before_the_next_begins(coterie, on_rows):
    said = coterie(*on_rows, "--concurrency", "1").stderr
    assert re.findall("^(begins|ends)$", said, re.MULTILINE) == ["begins", "ends"] * 3


def test_a_terminal_shows_a_bar_over_the_rows_unless_it_is_to_be_quiet(terminal, on_rows):
    assert ["3 of 3 runs" in terminal(*on_rows, *more).read() for more in ([], ["--quiet"])] == [True, False]
