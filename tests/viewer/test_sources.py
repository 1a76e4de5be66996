"""Every view of a run shows its attachments and its citations."""

import json
from pathlib import Path
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from coterie import Agent, Attachment, Citation
from coterie.testing import ScriptedModel
from tests.support.documents import pdf, photo

NAME = "<img src=x onerror=alert(1)>.html"
LEASE = pdf("Terms.", "No pets.")


@pytest.fixture
def cited(record_run):
    model = ScriptedModel({"file": NAME, "quote": "Pets are welcome."}, {"file": NAME, "quote": "No pets."})
    task = ["Pets?", photo(), Attachment(LEASE, name=NAME)]
    return record_run(Agent("clerk", output=Citation), task, model=model)


def test_the_viewer_and_a_file_show_the_picture_and_each_quote(cited, listening, page, coterie):
    served = listening("ui")
    Path("trace.html").write_text(coterie("show", "last", "--format", "html").stdout, encoding="utf-8")
    page.goto(served.link)
    for address in (urljoin(page.url, f"run?id={cited.id}"), Path("trace.html").resolve().as_uri()):
        page.goto(address)
        sources = page.locator("#sources")
        sources.scroll_into_view_if_needed()
        expect(sources.locator("img")).to_have_js_property("naturalWidth", 60)
        expect(sources.locator("li.refused")).to_contain_text("Pets are welcome.")
        expect(sources.locator(".citations li").last).to_contain_text(f"{NAME}, page 2")

    page.go_back()
    with page.expect_download() as download:
        sources.get_by_role("link", name=NAME).click()
    assert download.value.suggested_filename.endswith(".html.pdf")
    assert Path(download.value.path()).read_bytes() == LEASE
    assert served.stranger.get(f"/{sources.locator('img').get_attribute('src')}").status_code == 401


def test_the_text_formats_list_them(cited, coterie):
    for format in ("text", "log", "md"):
        shown = coterie("show", "last", "--format", format).stdout
        for text in ("a PNG picture, 1 kB", 'page 2: "No pets."', "Refused: The quote"):
            assert text in shown
    data = json.loads(coterie("show", "last", "--format", "json").stdout)
    assert [(each["name"], each["size"]) for each in data["attachments"]][1] == (NAME, len(LEASE))
    assert [(each["page"], bool(each["problem"])) for each in data["citations"]] == [(None, True), (2, False)]
