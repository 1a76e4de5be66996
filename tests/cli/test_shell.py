import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from coterie import run_sync
from coterie._cli.output import format_command


def test_version_prints_that_of_the_package(coterie):
    done = coterie("--version")
    assert (done.returncode, done.stdout) == (0, f"coterie {version('coterie')}\n")


def test_a_mistyped_command_is_told_the_nearest(coterie):
    done = coterie("resmue")
    assert (done.returncode, "'resume'" in done.stderr) == (2, True)


def offered(line):
    """What a real bash offers at the end of a line, with the script that the command gives it."""
    script = f"""
        coterie --show-completion > completion.sh; source completion.sh
        COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _coterie_completion coterie; printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", script], capture_output=True, text=True, env=os.environ | {"PATH": path}
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("coterie re", ["resume", "rerun", "replay"]),
        ("coterie run --bu", ["--budget"]),
        ("coterie run --model lo", ["local"]),
        ("coterie new su", ["supervisor"]),
        ("coterie show ''", ["last", "tides"]),
        ("coterie rm t", ["tides"]),
    ],
)
def test_tab_completes_commands_options_models_patterns_and_harmless_run_ids(line, words):
    for id in ("tides", "t$(touch x)"):
        run_sync(len, "x", id=id)
    assert offered(line) == words


def test_a_suggested_command_holds_no_password():
    assert format_command("chat", "a b.yaml", store="postgresql://me:short@host/db") == (
        "coterie chat 'a b.yaml' --store postgresql://me@host/db"
    )


def test_every_command_that_drives_a_run_writes_its_trace(coterie):
    Path("t.py").write_text("def shout(text): return text.upper()", encoding="utf-8")
    coterie("run", "t.py:shout", "hi", "--id", "first")
    coterie("resume", "first", "--trace", "traces")
    coterie("rerun", "first", "--id", "second", "--trace", "traces")
    assert sorted(each.name for each in Path("traces").glob("*.log")) == ["first.log", "second.log"]
