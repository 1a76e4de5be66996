import json
import re
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import pytest

from coterie import load
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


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


@pytest.mark.parametrize(
    ("row", "constants"),
    {
        "Tokens in a reply": "model.DEFAULT_MAX_TOKENS",
        "Retries of a call": "models.remote.RETRIES",
        "Requests at once": "models.limiter.CONCURRENCY",
        "A plain tool's time": "tools.toolbox.DEFAULT_TIMEOUT",
        "What a model sees": "function.MAX_CHARS",
        "Rows at once": "batching.book.MAX_AT_ONCE",
        "Runs at once": "web.CONCURRENCY",
        "A team file": "teamfile.loading.MAX_BYTES",
        "Its nesting": "teamfile.parsing.MAX_DEPTH",
        "Its values": "teamfile.parsing.MAX_VALUES",
        "`.env`": "environment.MAX_BYTES",
        "A task on": "cli.teams.MAX_INPUT",
        "The name of": "runtime.order.MAX_ID",
        "A chain of": "models.catalog.MAX_FALLBACKS",
        "A data file": "batching.tables.MAX_BYTES batching.grids.MAX_ROWS batching.sheets.MAX_UNPACKED",
        "Title rows": "batching.grids.MAX_TITLE_ROWS",
        "An episode": "memory.memory.MAX_CHARACTERS",
        "A file that": "tools.files.MAX_BYTES",
        "A request to": "web.guard.MAX_BODY",
        "A `Retry-After`": "model.LONGEST_WAIT",
        "Attempts at": "runtime.calls.MAX_ATTEMPTS",
        "Turns of": "kernel.loop.MAX_ROUNDS",
        "A supervisor's": "patterns.planning.MAX_STEPS patterns.planning.MAX_PLANS",
        "Sync functions": "runtime.steps.MAX_THREADS",
        "Earlier runs": "runtime.opening.MAX_ANCESTORS",
        "Words of": "store.memories.MAX_WORDS",
        "`Files`": "tools.files.PAGE tools.files.MAX_LISTED tools.files.MAX_SEARCHED",
        "The viewer": "trace.timeline.MAX_LANES trace.panels.MAX_ROWS trace.page.MAX_RENDERED",
    }.items(),
)
def test_the_page_of_limits_agrees_with_the_code(row, constants):
    lines = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8").splitlines()
    [line] = [each for each in lines if each.startswith(f"| {row}")]
    units = {"": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}
    said = {int(n.replace(",", "")) * units[unit] for n, unit in re.findall(r"(\d[\d,]*) ?([KMG]iB)?", line)}
    assert {resolve_name(f"coterie.{each}") for each in constants.split()} <= said
