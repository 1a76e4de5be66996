"""`WebPages`: tools that fetch pages and search the web."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema, field_validator

from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._foundation.jsonvalue import as_text
from coterie._store import Store
from coterie._team.frame import Frame, unless_misconfigured
from coterie._team.step_resources import current_resources
from coterie._team.toolset import Toolset
from coterie._tools.file_pages import page_of
from coterie._types.builtin_steps import builtin_step
from coterie._types.effects import Step
from coterie._types.events import StepEnded
from coterie._types.model import check_base_url
from coterie._types.tool import Tool, tool
from coterie._webpages.searching import SERVICES, search_web

# What a model is told about each tool. Stored runs hold hashes of these texts, so they are fixed.
FETCH_DESCRIPTION = "Read a web page by its whole address. To cite the page, give that address as its file."
SEARCH_DESCRIPTION = "Search the web. Fetch a result's page before you rely on it."
_HEADING = "[The page at {url}]\n"
_IN_HEADING = re.compile(r"\[The page at (\S+)\]\n")

# Converting a large document takes time beside that for fetching it.
_TIMEOUT = 300.0
_HOST = re.compile(r"(\*\.)?[^\s/:*@]+")
_Search = Annotated[str | Callable[..., Any] | None, WithJsonSchema({"type": "string"})]


class WebPages(Toolset):
    """Tools that read web pages as text, and search the web. They need the `webpages` extra.

    An agent gets `fetch_page`, and `search_web` if there is a `search`. What they bring is untrusted text. An
    address can carry data out, so from then on a fetch needs approval, unless its host is in `allow`, the
    user gave the address, or it was a link in a page or a result before any model had written it.

    Args:
        search: "tavily" or "brave", whose keys are in TAVILY_API_KEY and BRAVE_API_KEY; the address of a
            SearXNG server; or a function of a query that returns a list of mappings with "title", "url" and
            "content".
        allow: Hosts that you trust with whatever the run knows, such as "docs.python.org" or "*.example.com".
        private: Whether pages may be fetched from this machine and from private networks.
        price: What each search costs, in dollars. Budgets count it.
        prefix: A text to put before the tools' names.

    Raises:
        ConfigError: If `search` or a host is not of those forms. A run raises it if a key is missing or
            refused.

    Example:
        ```python
        from coterie import Agent, WebPages

        web = WebPages(search="tavily", allow=["docs.python.org"], price=0.008)
        researcher = Agent("researcher", "Answer from pages that you have read.", tools=[web])
        ```
    """

    search: _Search = Field(
        default=None, description="tavily, brave, a SearXNG address, or file.py:function."
    )
    allow: Sequence[str] = Field(default=(), description="Hosts from which any page may be fetched unasked.")
    private: bool = Field(default=False, description="Whether private addresses may be fetched.")
    price: float = Field(default=0, ge=0, description="What each search costs, in dollars.")

    @property
    def fetch(self) -> Tool[..., Coroutine[Any, Any, str]]:
        """The tool `fetch_page`, which is called as `fetch(url, page=1)`. It returns a page's text."""
        return self._as_tool(self._fetch, "fetch_page", description=FETCH_DESCRIPTION, sensitive=True)

    @property
    def find(self) -> Tool[..., Coroutine[Any, Any, str]]:
        """The tool `search_web`, which is called as `find(query)`. It needs a `search`."""
        if self.search is None:
            raise ConfigError('To search the web, name a service, as in WebPages(search="tavily").')
        return self._as_tool(self._search, "search_web", description=SEARCH_DESCRIPTION, price=self.price)

    @property
    def _only_reads(self) -> bool:
        return True

    def _tools(self) -> Sequence[Callable[..., Any]]:
        return [self.fetch] if self.search is None else [self.fetch, self.find]

    def _as_tool(self, method: Callable[..., Any], name: str, **flags: Any) -> Tool[..., Any]:
        return tool(
            method, name=self.prefix + name, idempotent=True, untrusted=True, timeout=_TIMEOUT, **flags
        )

    # The steps. A model is sent their parameters, and stored runs hold hashes of those, so they are fixed.

    @builtin_step("fetch page 1")
    async def _fetch(self, url: str, page: int = 1) -> str:
        _require_libraries()
        from coterie._webpages.addresses import parse_address
        from coterie._webpages.fetching import Fetcher
        from coterie._webpages.page_text import text_of

        # A run keeps each site's robots.txt, and its last page, whose next part the model may want.
        resources = current_resources.get()
        kept = resources.opened if resources else {}
        key = (Fetcher, self.allow, self.private)
        fetcher = kept.setdefault(key, Fetcher(self.allow, private=self.private))
        address = parse_address(url)
        last_address, response, text = kept.get((key, "last"), (None, None, None))
        if page == 1 or last_address != address:
            response = await fetcher.fetch(address)
            text = await asyncio.to_thread(text_of, response)
            kept[key, "last"] = (address, response, text)
        cut = f"\n[The page was cut off, since {response.cut}.]" if response.cut else ""
        return _HEADING.format(url=response.url) + page_of(text, str(response.url), page) + cut

    @builtin_step("search web 1")
    async def _search(self, query: str) -> str:
        assert self.search
        return await search_web(self.search, query)

    def _step_identity(self) -> Any:
        # Stored steps hold a hash of this.
        return [getattr(self.search, "__qualname__", str(self.search)), self.private]

    async def _perform_step(self, frame: Frame, step: Step) -> StepEnded:
        from coterie._webpages.addresses import links_in  # It imports a library that most teams never need.
        from coterie._webpages.trust import is_safe, learn_links

        run = frame.run_state
        address = ""
        if step.function.body == self._fetch and step.call:
            args, kwargs = step.function.arguments_in(step.call)
            address = as_text(args[0] if args else kwargs.get("url", ""))
            if is_safe(run, address, self.allow):
                step.function = replace(step.function, sensitive=False)
        outcome = unless_misconfigured(await frame.perform_effect(step))
        if isinstance(outcome.result, str):
            learn_links(run, outcome.result)
            heading = _IN_HEADING.match(outcome.result)
            if address and heading:
                fetched = as_text(outcome.changes.get("url", address)).strip()
                for each in {*links_in(fetched), heading[1]}:
                    run.web.safe.add(each)  # Whatever it holds has been sent already.
                for each in {fetched, heading[1]}:
                    run.web.pages.setdefault(each, []).append(outcome.result[heading.end() :])
        return outcome

    async def _check_before_run(self, store: Store) -> None:
        _require_libraries()
        if isinstance(self.search, str) and self.search in SERVICES:
            SERVICES[self.search].require_key()

    # Checking the fields

    @field_validator("search")
    @classmethod
    def _check_search(cls, search: Any) -> Any:
        if not isinstance(search, str):
            return search
        if search.strip().lower() in SERVICES:
            return search.strip().lower()
        if "://" not in search:
            raise ValueError(
                f"should be tavily, brave, the address of a SearXNG server or a function, not {search!r:.20}."
            )
        return check_base_url(search)

    @field_validator("allow", mode="before")
    @classmethod
    def _check_hosts(cls, hosts: Any) -> Any:
        names = [hosts] if isinstance(hosts, str) else hosts
        if not isinstance(names, Sequence):
            return hosts
        for name in names:
            if not (isinstance(name, str) and _HOST.fullmatch(name.strip())):
                raise ValueError(f"takes hosts, such as example.com or *.example.com, not {name!r:.60}.")
        return tuple(name.strip().lower().encode("idna").decode() for name in names)


def _require_libraries() -> None:
    require_extra("webpages", "Reading web pages", "html_to_markdown", "protego")
