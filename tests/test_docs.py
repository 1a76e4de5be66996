import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from coterie import load
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(
        f"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def pages_with(language):
    return pytest.mark.parametrize(
        "page", [p for p in PAGES if blocks(p, language)], ids=lambda page: page.name
    )


def obliging(body):
    """Text, or the plainest JSON that fits the schema in the system prompt."""
    schema = body["messages"][0]["content"].partition("matching this schema:\n")[2]
    if not schema:
        return "Words."
    plainest = {"string": "Words.", "boolean": True}
    return json.dumps(
        {name: plainest[each["type"]] for name, each in json.loads(schema)["properties"].items()}
    )


@pages_with("python")
def test_the_python_on_a_page_runs(page, server, monkeypatch):
    server.says(obliging)
    monkeypatch.setenv("COTERIE_MODEL", "openai-chat:mock")
    Path("page.py").write_text("\n".join(blocks(page, "python")), encoding="utf-8")
    done = subprocess.run([sys.executable, "-Werror", "page.py"], capture_output=True, text=True, input="")
    assert (done.returncode, done.stderr) == (0, "")


@pages_with("yaml")
def test_the_team_files_on_a_page_load(page):
    Path("tools.py").write_text("def search(query: str): ...\ndef send(to: str): ...", encoding="utf-8")
    for text in blocks(page, "yaml"):
        Path("team.yaml").write_text(text, encoding="utf-8")
        assert load("team.yaml").name


def test_the_example_has_its_four_stages_and_revises_with_the_feedback(coterie, server):
    server.says("The notes.", "The draft.", "Add tea.", "The revision.")
    done = coterie("run", ROOT / "examples" / "explain.yaml", "Why?", "--model", "openai-chat:mock")
    assert done.stdout == "The revision.\n"
    assert [body["messages"][0]["content"].split()[-1] for body in server.requests] == [
        *["researcher.", "writer.", "editor.", "writer."]
    ]
    assert server.requests[3]["messages"][1]["content"].endswith("Your editor asks: Add tea.")


def test_the_reference_is_current():
    made = subprocess.run([sys.executable, ROOT / "docs" / "generate.py"], capture_output=True, text=True)
    assert made.stdout == (ROOT / "docs" / "reference.md").read_text(encoding="utf-8"), "run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        text = (page.parent / file if file else page).read_bytes().decode(errors="replace")
        headings = [each.lower().replace(" ", "-") for each in re.findall("^#+ (.*)", text, re.MULTILINE)]
        assert not anchor or anchor in headings
