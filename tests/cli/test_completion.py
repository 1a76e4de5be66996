"""What a shell offers on Tab."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from coterie import run_sync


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
    assert done.returncode == 0
    assert done.stderr == ""
    return done.stdout.split()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("coterie re", ["resume", "rerun", "replay", "restore"]),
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
