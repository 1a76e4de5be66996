"""A run as HTML: a page of the viewer, one file to send, or a notebook's display.

`RunPage` works out what to show, and the template `pages/run.html` lays it out.
"""

from __future__ import annotations

import html
import math
import time
from bisect import bisect_right
from collections.abc import Collection, Sequence
from typing import NamedTuple

from coterie._documents.attachment import Attachment, content_in
from coterie._trace import panels
from coterie._trace.changes import WorkspaceCard
from coterie._trace.entries import Entry, ReplyEntry, list_entries
from coterie._trace.log import RequestPart, request_parts
from coterie._trace.rerun import RerunComparison
from coterie._trace.sources import can_be_shown, citations_in_run, describe_attachment
from coterie._trace.summary import describe_top_spender, find_problems, format_totals
from coterie._trace.templates import link, render_template
from coterie._trace.timeline import Timeline
from coterie._types.events import Event
from coterie._types.paths import parent_path
from coterie._types.record import RunRecord

ENTRIES_PER_PAGE = 100
# One file holds this many characters of requests. Each request of a chat repeats all that came before it,
# so a long one would have no bound.
MAX_EMBEDDED = 30_000_000
_MAX_WORKING_MEMBERS = 10
# The style sheet has the classes c0 to c7.
_COLOUR_COUNT = 8

_REQUEST_LEFT_OUT = RequestPart(
    "left out", "This file is at its limit. `coterie show --format log` has every request."
)


class FileCard(NamedTuple):
    """An attachment on a page. `link` and `preview` are the addresses of the file and its picture, or ""."""

    name: str
    description: str
    link: str = ""
    preview: str = ""


class RunPage:
    """Everything that the page of one run shows.

    Args:
        events: The run's events.
        status: The run's status in its store. Events alone cannot tell that a run has crashed.
        parent: For a rerun, the events of the run that it reuses.
        page: The page of the conversation that the viewer shows, or 0 for its default. With None, the result
            is one file that holds every entry and request, and needs no server.
        answered: The ids of the questions whose answers wait in the run's inbox.
        workspaces: What the run has changed in its workspaces, which only its store can tell.
    """

    def __init__(
        self,
        events: list[Event],
        status: str,
        parent: Sequence[Event] = (),
        page: int | None = None,
        answered: Collection[str | None] = (),
        workspaces: Sequence[WorkspaceCard] = (),
    ) -> None:
        record = RunRecord(events)
        entries = list_entries(events)
        self._record = record
        self._entries = entries
        self._entry_positions = [entry.position for entry in entries]
        self._embedded_length = 0

        self.status = status
        self.answered = answered
        self.page_count = max(math.ceil(len(entries) / ENTRIES_PER_PAGE), 1)
        self.page = self._choose_page(page)

        is_running = status == "running"
        self.totals = format_totals(record)
        self.working_members = _working_members(events) if is_running else []
        self.questions = panels.question_forms(record)
        self.problems = find_problems(record)
        self.top_spender = describe_top_spender(record)

        self.timeline = Timeline(events, entries, now=time.time() if is_running else None)
        self.colours = {lane.name: index % _COLOUR_COUNT for index, lane in enumerate(self.timeline.lanes)}
        self.agent_costs = panels.agent_costs(record)
        self.caps = panels.budget_caps(record)
        self.rerun = RerunComparison(entries, list_entries(parent)) if parent else None

        self.workspaces = workspaces
        self.citations = citations_in_run(events)
        self.attachments = [self._file_card(attachment) for attachment in record.attachments]

        notes = panels.Notes(entries)
        self.plans = notes.plans()
        self.votes = notes.votes()
        self.state_writes = notes.state_writes()
        self.messages = notes.messages()

    def render(self, alert: str | None = None) -> str:
        """Return the HTML. An `alert`, such as why an answer was refused, goes at the top."""
        is_served = self.page is not None
        return render_template("run.html", is_served=is_served, view=self, record=self._record, alert=alert)

    @property
    def visible_entries(self) -> list[Entry]:
        """The entries on this page of the conversation."""
        if self.page is None:
            return self._entries
        start = (self.page - 1) * ENTRIES_PER_PAGE
        return self._entries[start : start + ENTRIES_PER_PAGE]

    def link_to(self, position: int) -> str:
        """Return a link to the entry of the event at `position`, or else to the last entry before it."""
        if not self._entries:
            return "#"
        index = max(bisect_right(self._entry_positions, position) - 1, 0)
        entry = self._entries[index]
        if self.page is None or self.page == _page_of(index):
            return _anchor(entry)
        return entry_link(self._record.id, entry, index)

    def embed_call(self, entry: ReplyEntry) -> list[RequestPart]:
        """Return a call's model, request and reply for a file. The request counts towards `MAX_EMBEDDED`."""
        request: list[RequestPart] = []
        if self._embedded_length < MAX_EMBEDDED:
            request = list(request_parts(entry.event.request))
            self._embedded_length += sum(len(part.text) for part in request)
        if not request:
            request = [_REQUEST_LEFT_OUT]
        return [RequestPart("model", entry.event.model), *request, RequestPart("reply", entry.text)]

    def _file_card(self, attachment: Attachment) -> FileCard:
        """The viewer serves each file. One file to send holds only pictures, within `MAX_EMBEDDED`."""
        card = FileCard(attachment.name, describe_attachment(attachment))
        content = content_in(attachment)
        if self.page is not None:
            address = link("attachment", id=self._record.id, file=content.id)
            return card._replace(link=address, preview=address if can_be_shown(attachment) else "")
        if not can_be_shown(attachment) or self._embedded_length + len(content.data) > MAX_EMBEDDED / 2:
            return card
        preview = f"data:{attachment.media_type};base64,{content.base64()}"
        self._embedded_length += len(preview)
        return card._replace(preview=preview)

    def _choose_page(self, requested: int | None) -> int | None:
        if requested is None:
            return None
        if requested:
            return min(requested, self.page_count)
        # A run in progress opens at its newest entries.
        return self.page_count if self.status == "running" else 1


def entry_link(run_id: str, entry: Entry, index: int) -> str:
    """Return the viewer's URL for an entry, given its index among the run's entries."""
    return link("run", id=run_id, page=_page_of(index)) + _anchor(entry)


def notebook_html(events: list[Event], status: str) -> str:
    """Return a run's page in a frame of its own, so that its styles and the notebook's stay apart."""
    page = RunPage(events, status).render()
    # Without a base of its own, a link within the page would load the notebook's address into the frame.
    page = page.replace("<title>", '<base href="about:srcdoc"><title>', 1)
    size = "width: 100%; height: 36rem; border: 0; resize: vertical"
    return f'<iframe sandbox title="The trace of a run" style="{size}" srcdoc="{html.escape(page)}"></iframe>'


def _page_of(entry_index: int) -> int:
    return entry_index // ENTRIES_PER_PAGE + 1


def _anchor(entry: Entry) -> str:
    return f"#m{entry.position}"


def _working_members(events: Sequence[Event]) -> list[str]:
    """Return the names of the members at work, without those that only wait for members of their own."""
    unfinished: dict[str, str] = {}
    for event in events:
        if event.type == "member_started":
            unfinished[event.path] = event.name
        elif event.type == "member_ended":
            unfinished.pop(event.path, None)

    waiting_paths = {parent_path(path) for path in unfinished}
    names = [name for path, name in unfinished.items() if path not in waiting_paths]
    distinct_names = list(dict.fromkeys(names))
    return distinct_names[:_MAX_WORKING_MEMBERS]
