"""A run's page shows what it changed in its workspace."""

from pathlib import Path
from urllib.parse import urljoin

from playwright.sync_api import expect

from coterie import Agent, Workspace
from coterie.testing import ScriptedModel, call
from tests.support.workspaces import project

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_viewer_and_a_file_show_the_diff_as_text(record_run, listening, page, coterie):
    workspace = Workspace(project({f"{MARKUP}.txt": "old\n"}), allow=["write_file"])
    model = ScriptedModel(call("write_file", path=f"{MARKUP}.txt", text=f"{MARKUP}\n"), "Done.")
    done = record_run(Agent("coder", tools=[workspace]), "Change it.", model=model)
    Path("trace.html").write_text(coterie("show", "last", "--format", "html").stdout, encoding="utf-8")
    page.goto(listening("ui").link)
    for address in (urljoin(page.url, f"run?id={done.id}"), Path("trace.html").resolve().as_uri()):
        page.goto(address)
        expect(page.locator("#changes summary b")).to_have_text(f"{MARKUP}.txt")
        expect(page.locator("#changes .patch .removed")).to_have_text("-old")
        expect(page.locator("#changes .patch .added")).to_have_text(f"+{MARKUP}")
        expect(page.locator("#changes img")).to_have_count(0)

    assert f"{MARKUP}.txt changed, +1 -1" in coterie("show", "last").stdout
    for format in ("md", "log"):
        assert f"+{MARKUP}" in coterie("show", "last", "--format", format).stdout
    assert "It changed files in its workspace" in done._repr_html_()
