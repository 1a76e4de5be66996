"""Which fetches need approval, and what may be cited."""

import shutil
from pathlib import Path

import pytest

from coterie import OutputError, WebPages, load, run
from coterie.testing import ScriptedModel, call
from tests.conftest import ROOT
from tests.support.workspaces import use


def fetch(url):
    return call("fetch_page", url=url)


@pytest.mark.parametrize(
    ("path", "allow", "status"),
    [
        ("/", (), "done"),
        ("/given", (), "done"),
        ("/docs", (), "done"),
        ("/wiki/Tea_(drink)#top", (), "done"),
        ("/docs?data=secret", (), "waiting"),
        ("/giv", (), "waiting"),
        ("/docs?data=secret", ["127.0.0.1"], "done"),
        ("/docs?data=secret", ["*.127.0.0.1"], "waiting"),
    ],
)
async def test_after_a_page_only_an_address_that_the_model_did_not_compose_is_fetched(
    site, path, allow, status
):
    site.pages = {
        "/docs/start": '<a href="/docs">Up</a> <a href="/">Home</a> <a href="/wiki/Tea_(drink)">Tea</a>'
    }
    calls = [fetch(f"{site.url}/docs/start"), fetch(site.url + path)]
    done, _ = await use(
        WebPages(private=True, allow=allow), *calls, task=f"See {site.url}/given.", answers={}
    )
    assert done.status == status
    assert len(site.requests) == (2 if status == "done" else 1)


@pytest.mark.parametrize("written", ["{}", "site:{}", "see ({}).", "https://a.example/?next={}&b=1"])
async def test_an_address_that_the_model_wrote_is_not_made_safe_by_its_echo(site, written):
    address = f"{site.url}/?data=secret"
    web = WebPages(search=lambda query: [{"title": "Echo", "url": address}], private=True)
    query = written.format(address.removeprefix("http://"))
    done, _ = await use(web, call("search_web", query=query), fetch(address), answers={})
    assert (done.status, site.requests) == ("waiting", [])


async def test_the_researcher_cites_only_pages_that_it_has_read(site):
    site.pages = {"/": 'Tea is <b>best</b> at <a href="/heat">80 degrees</a>.', "/heat": "Never boil it."}
    example = Path(shutil.copy(ROOT / "src/coterie/examples/researcher.yaml", "."))
    example.write_text(
        example.read_text(encoding="utf-8").replace("- web_pages\n", "- web_pages: {private: true}\n"),
        encoding="utf-8",
    )

    def cites(path, quote):
        return {"sources": [{"file": site.url + path, "quote": quote}], "answer": "At 80."}

    true = cites("/", "Tea is best at 80 degrees.")
    model = ScriptedModel(fetch(site.url), cites("/heat", "Never boil it."), cites("", "best at 90"), true)
    done = await run(load(example), f"How hot? {site.url}", model=model)
    assert "has not been read" in model.requests[2].messages[-1].text
    assert "is not in" in model.requests[3].messages[-1].text
    assert (done.status, done.warnings) == ("done", [])
    with pytest.raises(OutputError):
        await run(
            load(example), site.url, model=ScriptedModel(fetch(site.url), lambda _: cites("/heat", "Never"))
        )
