"""Code that was copied from the first release's manual must go on working. If these fail, mend the code."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from coterie import load

FOLDER = Path(__file__).parent / "docs"
PROGRAMS = sorted(FOLDER.glob("*.py.txt"))
TEAM_FILES = sorted(FOLDER.glob("*.yaml"))


def obliging(body):
    """Text, or the plainest JSON that fits the schema in the system prompt."""
    schema = body["messages"][0]["content"].partition("matching this schema:\n")[2]
    if not schema:
        return "Words."
    plainest = {"string": "Words.", "boolean": True}
    fields = json.loads(schema)["properties"]
    return json.dumps({name: plainest[each["type"]] for name, each in fields.items()})


def test_no_example_is_missing():
    assert (len(PROGRAMS), len(TEAM_FILES)) == (16, 8)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.name)
def test_the_python_of_a_released_page_runs_unchanged(program, server, monkeypatch):
    server.says(obliging)
    monkeypatch.setenv("COTERIE_MODEL", "openai-chat:mock")
    shutil.copyfile(program, "page.py")
    done = subprocess.run([sys.executable, "-Werror", "page.py"], capture_output=True, text=True, input="")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("team_file", TEAM_FILES, ids=lambda path: path.name)
def test_a_team_file_of_a_released_page_loads_unchanged(team_file):
    Path("tools.py").write_text("def search(query: str): ...\ndef send(to: str): ...", encoding="utf-8")
    shutil.copyfile(team_file, "team.yaml")
    assert load("team.yaml").name
