"""The search services, each as a server on loopback."""

from pathlib import Path

import pytest
from aiohttp import web

from coterie import ConfigError, WebPages, load
from coterie.testing import call
from tests.support.workspaces import use

KEY = "tvly-4f9a8b7c6d5e4f3a2b1c0d9e"
SEARCH = call("search_web", query="green tea")


@pytest.fixture
def services(site, monkeypatch):
    for name in ("TAVILY", "BRAVE"):
        monkeypatch.setenv(f"{name}_API_KEY", KEY)
        monkeypatch.setenv(f"{name}_BASE_URL", site.url)
    result = {"title": "Tea", "url": f"{site.url}/tea"}
    site.pages = {
        "/search": web.json_response({"results": [result | {"content": "Leaves & water."}]}),
        "/res/v1/web/search": web.json_response(
            {"web": {"results": [result | {"description": "<strong>Leaves</strong> &amp; water."}]}}
        ),
        "/tea": "A page.",
    }


@pytest.mark.parametrize(
    ("search", "method", "header"),
    [("Tavily", "POST", "Authorization"), ("brave", "GET", "X-Subscription-Token"), ("", "GET", "")],
)
async def test_a_result_can_be_fetched_unasked_and_only_the_service_gets_the_key(
    site, services, search, method, header
):
    toolset = WebPages(search=search or site.url, private=True, price=0.008)
    done, told = await use(toolset, SEARCH, call("fetch_page", url=f"{site.url}/tea"), answers={})
    assert told[0] == f"Tea\n{site.url}/tea\nLeaves & water."
    asked, fetched = site.requests
    assert asked.method == method
    assert (asked.query.get("q") or (await asked.json())["query"]) == "green tea"
    assert [name for name, value in asked.headers.items() if KEY in value] == ([header] if header else [])
    assert KEY not in str(fetched.headers)
    assert done.usage.cost == 0.008


async def test_a_missing_or_refused_key_fails_the_run(site, services, monkeypatch):
    site.pages["/search"] = web.Response(status=432)
    with pytest.raises(ConfigError, match="refused with 432"):
        await use(WebPages(search="tavily"), SEARCH)
    monkeypatch.delenv("TAVILY_API_KEY")
    with pytest.raises(ConfigError, match="Set TAVILY_API_KEY"):
        await use(WebPages(search="tavily"))


async def test_engines_that_fail_are_not_taken_for_an_empty_result(site):
    site.pages["/search"] = web.json_response({"results": [], "unresponsive_engines": [["bing", "timeout"]]})
    _, [told] = await use(WebPages(search=site.url), SEARCH)
    assert "engines did not answer" in told


async def test_a_team_file_can_name_a_function():
    Path("own.py").write_text(
        "async def find(query):\n    return [{'url': 'https://a.example', 'title': query}]", encoding="utf-8"
    )
    Path("team.yaml").write_text(
        "agents:\n  a:\n    tools: [{web_pages: {search: 'own.py:find'}}]\nteam: a", encoding="utf-8"
    )
    [agent] = load("team.yaml").agents
    assert (await use(list(agent.tools), SEARCH))[1] == ["green tea\nhttps://a.example"]
