"""What reaches standard output, standard error and a terminal."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from coterie._trace.continuing import format_command
from tests.support.journals import recorded


def test_model_text_is_never_obeyed_by_the_terminal(terminal, team, server):
    hostile = "[bold red]x[/] :smile: \x1b]0;owned\x07\x1b[2J\x9b"
    server.says(hostile, hostile)
    for arguments in (("run", team, hostile), ("show", "last"), ("runs",)):
        session = terminal(*arguments)
        assert "[bold" in session.read()
        assert not re.search("[\x1b\x07\x9b]", session.screen)


def test_a_legacy_console_degrades_while_pipes_stay_utf8(coterie, terminal, team, server):
    server.says(lambda body: "a → b 😀")
    legacy = {"PYTHONIOENCODING": "cp1252"}
    assert coterie("run", team, "Go.", env=legacy).stdout == "a → b 😀\n"
    for arguments in (("run", team, "Go."), ("show", "last")):
        session = terminal(*arguments, env=legacy)
        assert "a \\u2192 b \\U0001f600" in session.read()
        assert session.process.returncode == 0


def test_what_a_teams_code_prints_stays_out_of_standard_output(coterie):
    code = "import os\nprint('loading')\ndef work(task): return print('busy') or os.system('echo child') + 7"
    Path("noisy.py").write_text(code, encoding="utf-8")
    done = coterie("run", "noisy.py:work", "Go.", "--quiet")
    assert done.stdout == "7\n"
    assert done.stderr.split()[-3:] == ["loading", "busy", "child"]


@pytest.mark.parametrize("redirect", ["2>/dev/full", "2>&-"])
def test_the_run_outlives_its_standard_error(team, server, redirect):
    server.says("Notes.", "The answer.")
    command = f"{shlex.quote(sys.executable)} -m coterie run {team} Go. {redirect}"
    assert subprocess.run(["sh", "-c", command], capture_output=True, text=True).stdout == "The answer.\n"
    assert recorded()[-1].status == "done"


def test_a_suggested_command_holds_no_password():
    assert format_command("chat", "a b.yaml", store="postgresql://me:short@host/db") == (
        "coterie chat 'a b.yaml' --store postgresql://me@host/db"
    )
