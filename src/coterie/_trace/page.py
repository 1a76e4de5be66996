"""Runs as HTML: the viewer's pages, one file to send, and a notebook's display."""

from __future__ import annotations

import html
import math
import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime
from functools import cache
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from coterie._foundation.jsonvalue import as_text
from coterie._foundation.terminal import escape_for_terminal
from coterie._trace import panels
from coterie._trace.log import request_parts
from coterie._trace.story import Moment, moments_of, totals
from coterie._trace.terminal import format_dollars, format_duration, one_line
from coterie._trace.timeline import Timeline
from coterie._trace.troubles import spends, top_spender, troubles
from coterie._types.answers import expected_answer
from coterie._types.events import Event
from coterie._types.record import RunRecord
from coterie._types.run import Run, record_of

PAGE = 100  # moments
MAX_RENDERED = 20_000  # characters of one text
MAX_EMBEDDED = 30_000_000  # characters of requests in one file, where a long chat repeats itself
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"

# With no HTML, links or images, a model's text can neither run nor fetch anything.
_markdown = MarkdownIt("js-default", {"breaks": True}).disable(["image", "link", "autolink", "reference"])


def prose(value: Any) -> Markup:
    text = escape_for_terminal(as_text(value))
    if not isinstance(value, str) or text.startswith(("{", '["', "[{")) or len(text) > MAX_RENDERED:
        return Markup('<pre tabindex="0">{}</pre>').format(text)
    return Markup(_markdown.render(text))


@cache
def _templates() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: escape_for_terminal(value) if type(value) is str else value,
    )
    made.filters |= {
        "prose": prose,
        "line": one_line,
        "dollars": format_dollars,
        "duration": format_duration,
        "text": as_text,
    }
    made.filters |= {
        "when": lambda at: f"{datetime.fromtimestamp(at):%b %d, %H:%M:%S}",
        "count": "{:,}".format,
    }
    made.globals |= {"panels": panels, "expected": expected_answer, "request_parts": request_parts}
    made.globals |= {"link": link, "style": Markup(asset("style.css")), "policy": POLICY}
    return made


def asset(name: str) -> str:
    return files(__package__).joinpath("pages", name).read_text(encoding="utf-8")


def link(route: str, /, **query: Any) -> str:
    """An id may hold any character, so it goes in the query."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{route}?{given}" if given else route


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render({"is_live": True} | values)


class RunPage:
    """With no `page` it is one file, which holds every moment and needs no server."""

    def __init__(
        self,
        events: list[Event],
        status: str,
        parent: Sequence[Event] = (),
        page: int | None = None,
        answered: Collection[str | None] = (),
    ) -> None:
        self.run, self.status, self.answered = Run(RunRecord(events)), status, answered
        self.events, self.moments = events, moments_of(events)
        self.started, self.totals = record_of(self.run).started, totals(self.run.usage, events)
        self.troubles, self.top_spender, self.spends = (
            troubles(events),
            top_spender(self.run),
            spends(self.run),
        )
        self.timeline = Timeline(events, self.moments, time.time() if status == "running" else None)
        self.colours = {lane.name: number % 8 for number, lane in enumerate(self.timeline.lanes)}
        self.changes = panels.changes(self.moments, moments_of(parent)) if parent else []
        self.tally = Counter(change.how for change in self.changes)
        self.pages = max(math.ceil(len(self.moments) / PAGE), 1)
        # A run in progress shows its newest moments.
        self.page = (
            page if page is None else min(page or (self.pages if status == "running" else 1), self.pages)
        )
        self.shown = self.moments[(self.page - 1) * PAGE : self.page * PAGE] if self.page else self.moments
        self._positions = [each.position for each in self.moments]
        self._room = MAX_EMBEDDED

    @property
    def working(self) -> list[str]:
        """The members that have begun and not ended, without those that only wait for their own."""
        open: dict[str, str] = {}
        for event in self.events if self.status == "running" else ():
            if event.type == "member_started":
                open[event.path] = event.name
            elif event.type == "member_ended":
                open.pop(event.path, None)
        parents = {path.rpartition("/")[0] for path in open}
        return [*dict.fromkeys(name for path, name in open.items() if path not in parents)][:10]

    def href(self, position: int) -> str:
        """To the moment of an event, or the last before it."""
        index = max(bisect_right(self._positions, position) - 1, 0)
        anchor, page = f"#m{self._positions[index]}" if self.moments else "#", index // PAGE + 1
        return anchor if self.page in (None, page) else link("run", id=self.run.id, page=page) + anchor

    def embedded(self, moment: Moment) -> list[tuple[str, str]]:
        parts = [*request_parts(moment.event.request)] if self._room > 0 else []
        self._room -= sum(len(text) for _, text in parts)
        return parts or [
            ("left out", "This file is at its limit. `coterie show --format log` has every request.")
        ]

    def render(self, **values: Any) -> str:
        return render("run.html", view=self, is_live=self.page is not None, **{"problem": None} | values)


def notebook_html(events: list[Event], status: str) -> str:
    """In a frame of its own, so that its styles and the notebook's stay apart."""
    page = RunPage(events, status).render().replace("<title>", '<base href="about:srcdoc"><title>', 1)
    size = "width: 100%; height: 36rem; border: 0; resize: vertical"
    return f'<iframe sandbox title="The trace of a run" style="{size}" srcdoc="{html.escape(page)}"></iframe>'
