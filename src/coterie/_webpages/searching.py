"""Asking a search service, or the user's own function."""

from __future__ import annotations

import asyncio
import html
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError
from coterie._foundation.redaction import read_key, redact

RESULTS = 8
MAX_SECONDS = 30.0
_MAX_SNIPPET = 500
_HIGHLIGHT = re.compile("</?(strong|b|em)>")


class Service(NamedTuple):
    """A search service. Its name in capitals, and then _API_KEY or _BASE_URL, is a variable."""

    name: str
    base_url: str

    def require_key(self) -> str:
        variable = f"{self.name.upper()}_API_KEY"
        key = read_key(variable)
        if not key:
            raise ConfigError(f"Searching with {self.name} needs a key. Set {variable}.")
        return key

    def address(self, path: str) -> str:
        return (read_setting(f"{self.name.upper()}_BASE_URL") or self.base_url).rstrip("/") + path


TAVILY = Service("tavily", "https://api.tavily.com")
BRAVE = Service("brave", "https://api.search.brave.com")
SERVICES = {service.name: service for service in (TAVILY, BRAVE)}


async def search_web(search: str | Callable[..., Any], query: str) -> str:
    """Return the best results, each as its title, its address and an excerpt."""
    query = redact(query.strip())
    if not query:
        raise ValueError("Give some words to search for.")
    if callable(search):
        results = await asyncio.to_thread(search, query)
        results = await results if inspect.isawaitable(results) else results
    elif search == TAVILY.name:
        headers = {"Authorization": f"Bearer {TAVILY.require_key()}"}
        body = {"query": query, "max_results": RESULTS, "search_depth": "basic"}
        results = (await _request("POST", TAVILY.address("/search"), headers=headers, json=body)).get(
            "results"
        )
    elif search == BRAVE.name:
        headers = {"X-Subscription-Token": BRAVE.require_key()}
        parameters = {"q": query, "count": RESULTS}
        answer = await _request(
            "GET", BRAVE.address("/res/v1/web/search"), headers=headers, params=parameters
        )
        results = answer.get("web", {}).get("results", [])
    else:
        results = await _search_searxng(search, query)
    if not isinstance(results, list | tuple) or not all(
        isinstance(each, Mapping) and each.get("url") for each in results
    ):
        raise ConfigError(
            f'A search must give a list of mappings with "title", "url" and "content", not {results!r:.100}.'
        )
    return "\n\n".join(map(_describe, results[:RESULTS])) or "Nothing was found."


async def _search_searxng(base_url: str, query: str) -> Any:
    address = base_url.removesuffix("/search") + "/search"
    advice = "SearXNG must have `json` among the `search.formats` in its settings."
    answer = await _request("GET", address, advice=advice, params={"q": query, "format": "json"})
    if not answer.get("results") and answer.get("unresponsive_engines"):
        raise ValueError(
            f"The search failed, since its engines did not answer: {answer['unresponsive_engines']!s:.200}"
        )
    return answer.get("results")


async def _request(
    method: str, address: str, advice: str = "Check its key and its plan.", **options: Any
) -> Any:
    """A refusal is a `ConfigError`, since no other query would fare better. No redirect is given the key."""
    import aiohttp

    from coterie._providers.transport.http import find_ssl_context
    from coterie._providers.transport.proxy import find_proxy

    options |= {
        "proxy": find_proxy(address),
        "ssl": find_ssl_context(address) or True,
        "allow_redirects": False,
    }
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(MAX_SECONDS)) as session,
            session.request(method, address, **options) as response,
        ):
            if response.status in (401, 402, 403, 432, 433):
                raise ConfigError(f"The search service at {address} refused with {response.status}. {advice}")
            if response.status != 200:
                raise ValueError(f"The search service answered {response.status}.")
            answer = await response.json()
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ValueError(f"The search service gave no answer: {str(error) or 'it took too long'}.") from None
    if not isinstance(answer, dict):
        raise ValueError("The search service's answer has no results.")
    return answer


def _describe(result: Mapping[str, Any]) -> str:
    def plain(text: Any) -> str:
        return " ".join(html.unescape(_HIGHLIGHT.sub("", str(text or ""))).split())[:_MAX_SNIPPET]

    lines = [
        plain(result.get("title")),
        str(result["url"]),
        plain(result.get("content") or result.get("description")),
    ]
    return "\n".join(filter(None, lines))
