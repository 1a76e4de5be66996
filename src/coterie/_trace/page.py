"""A run as HTML: a page of the viewer, one file to send, or a notebook's display.

`RunPage` works out what to show, and the template `pages/run.html` lays it out.
"""

from __future__ import annotations

import html
import math
import time
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from coterie._documents.attachment import Attachment, content_in
from coterie._store.accounts import batch_of
from coterie._store.chats import Chat, chat_of
from coterie._trace import panels
from coterie._trace.continuing import NextStep, next_steps
from coterie._trace.costs import AgentCost, CapUse, agent_costs, caps_of_run, describe_top_spender
from coterie._trace.entries import Entry, ReplyEntry, WorkEntry, list_entries
from coterie._trace.formatting import one_line
from coterie._trace.forms import QuestionForm, describe_given_answer
from coterie._trace.log import RequestPart, request_parts
from coterie._trace.problems import Problem, find_problems
from coterie._trace.rerun import RerunComparison
from coterie._trace.sources import CheckedCitation, can_be_shown, citations_in_run, describe_attachment
from coterie._trace.summary import format_totals
from coterie._trace.surroundings import Surroundings
from coterie._trace.templates import link, render_template
from coterie._trace.timeline import Timeline
from coterie._types.copies import copies_in
from coterie._types.events import Event, Question
from coterie._types.paths import parent_path
from coterie._types.record import RunRecord

ENTRIES_PER_PAGE = 100
# One file holds this many characters of requests. Each request of a chat repeats all that came before it,
# so a long one would have no bound.
MAX_EMBEDDED = 30_000_000
_MAX_WORKING_MEMBERS = 10
_MAX_QUESTIONS = 50
# The style sheet has the classes c0 to c7.
COLOUR_COUNT = 8

_REQUEST_LEFT_OUT = RequestPart(
    "left out", "This file is at its limit. `coterie show --format log` has every request."
)


class FileCard(NamedTuple):
    """An attachment on a page. `link` and `preview` are the addresses of the file and its picture, or ""."""

    name: str
    description: str
    link: str = ""
    preview: str = ""


class Refusal(NamedTuple):
    """An answer that the viewer did not take: why, and what the form held."""

    question_id: str
    reason: str
    fields: Mapping[str, str]


class RunPage:
    """Everything that the page of one run shows. Lists of runs use parts of it, so each is made on demand.

    Args:
        events: The run's events.
        around: What its store adds to them.
        page: The page of the conversation that the viewer shows, or 0 for its default. With None, the result
            is one file that holds every entry and request, and needs no server.
    """

    def __init__(self, events: Sequence[Event], around: Surroundings, page: int | None = None) -> None:
        self.record = RunRecord(events)
        self.around = around
        self._events = events
        self._requested_page = page
        self._embedded_length = 0

    def render(self, refusal: Refusal | None = None) -> str:
        return render_template("run.html", is_served=self.page is not None, view=self, refusal=refusal)

    # How the run stands

    @property
    def status(self) -> str:
        """Its status in the store, or "answered" if it has all its answers and has yet to go on."""
        questions = self.record.questions
        has_answers = questions and all(question.id in self.around.answers for question in questions)
        return "answered" if has_answers and self.around.status == "waiting" else self.around.status

    @property
    def totals(self) -> str:
        return format_totals(self.record)

    @property
    def chat(self) -> Chat | None:
        started = self.record.started
        return None if batch_of(started) else chat_of(started.id, started.owner or None)

    @cached_property
    def working_members(self) -> list[str]:
        return _working_members(self._events) if self.status == "running" else []

    @cached_property
    def questions(self) -> list[QuestionForm]:
        """The forms for the open questions. Those that have no answer yet come first."""
        questions = sorted(self.record.questions, key=lambda question: question.id in self.around.answers)
        return [QuestionForm.of(question) for question in questions[:_MAX_QUESTIONS]]

    def waiting_answer(self, question: Question) -> str:
        return describe_given_answer(question, self.around.answers[question.id])

    def earlier_refusal(self, question: Question) -> str:
        """Return why the run's own types refused the last answer to a question, or "" if they did not."""
        notes = (event for event in reversed(self._events) if event.type == "note" and event.kind == "answer")
        return next((note.text for note in notes if question.id in note.text), "")

    @cached_property
    def next_steps(self) -> list[NextStep]:
        return next_steps(self.record, self.around)

    @cached_property
    def problems(self) -> list[Problem]:
        return find_problems(self.record)

    # Its cards

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self._events, self._entries, now=time.time() if self.status == "running" else None)

    @cached_property
    def colours(self) -> dict[str, int]:
        return {lane.name: index % COLOUR_COUNT for index, lane in enumerate(self.timeline.lanes)}

    @property
    def top_spender(self) -> str:
        return describe_top_spender(self.record)

    @cached_property
    def agent_costs(self) -> list[AgentCost]:
        return agent_costs(self.record)

    @cached_property
    def caps(self) -> list[CapUse]:
        return caps_of_run(self.record, self.around.batch_balance, self.around.account_balance)

    @cached_property
    def rerun(self) -> RerunComparison | None:
        if not self.around.parent:
            return None
        return RerunComparison(self._entries, list_entries(self.around.parent), is_done=self.status == "done")

    @cached_property
    def citations(self) -> list[CheckedCitation]:
        return citations_in_run(self._events)

    @cached_property
    def attachments(self) -> list[FileCard]:
        return [self._file_card(attachment) for attachment in self.record.attachments]

    @property
    def has_unseen_changes(self) -> bool:
        """Whether it changed files, whose contents are in a store that this page has not read."""
        copies = copies_in(self.record.carried).values()
        return not self.around.workspaces and any(copy["base"] != copy["tree"] for copy in copies)

    @cached_property
    def notes(self) -> panels.Notes:
        return panels.Notes(self._entries)

    # Its conversation

    @cached_property
    def _entries(self) -> list[Entry]:
        return list_entries(self._events)

    @cached_property
    def _entry_positions(self) -> list[int]:
        return [entry.position for entry in self._entries]

    @property
    def page_count(self) -> int:
        return max(math.ceil(len(self._entries) / ENTRIES_PER_PAGE), 1)

    @cached_property
    def page(self) -> int | None:
        if self._requested_page is None:
            return None
        if self._requested_page:
            return min(self._requested_page, self.page_count)
        # A run in progress opens at its newest entries.
        return self.page_count if self.status == "running" else 1

    @property
    def visible_entries(self) -> list[Entry]:
        """The entries on this page of the conversation."""
        if self.page is None:
            return self._entries
        start = (self.page - 1) * ENTRIES_PER_PAGE
        return self._entries[start : start + ENTRIES_PER_PAGE]

    def link_to(self, position: int) -> str:
        """Return a link to the entry that begins with the event at `position`."""
        index = bisect_left(self._entry_positions, position)
        entry = self._entries[index]
        if self.page is None or self.page == _page_of(index):
            return _anchor(entry)
        return entry_link(self.record.id, entry, index)

    def entry_of(self, problem: Problem) -> Entry | None:
        """Return the entry that shows a problem: its own, or else the one that failed its member."""
        earlier = self._entries[: bisect_right(self._entry_positions, problem.position)]
        own = [entry for entry in reversed(earlier) if problem.path in (entry.path, parent_path(entry.path))]
        if not own or own[0].position == problem.position:
            return own[0] if own else None
        work = [entry for entry in own if isinstance(entry, WorkEntry)]
        # A member may have failed a step, overcome that, and then failed in another way.
        causes = (
            each
            for each in work
            if each.error and one_line(each.error.message, 100).rstrip(".") in problem.text
        )
        return next(causes, (work or own)[0])

    def embed_text(self, text: str) -> str:
        """Return a text for a file, if that is still within `MAX_EMBEDDED`."""
        if self._embedded_length >= MAX_EMBEDDED:
            return _REQUEST_LEFT_OUT.text
        self._embedded_length += len(text)
        return text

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
            address = link("attachment", id=self.record.id, file=content.id)
            return card._replace(link=address, preview=address if can_be_shown(attachment) else "")
        if not can_be_shown(attachment) or self._embedded_length + len(content.data) > MAX_EMBEDDED / 2:
            return card
        preview = f"data:{attachment.media_type};base64,{content.base64()}"
        self._embedded_length += len(preview)
        return card._replace(preview=preview)


def entry_link(run_id: str, entry: Entry, index: int) -> str:
    """Return the viewer's URL for an entry, given its index among the run's entries."""
    return link("run", id=run_id, page=_page_of(index)) + _anchor(entry)


def notebook_html(events: list[Event], status: str) -> str:
    """Return a run's page in a frame of its own, so that its styles and the notebook's stay apart."""
    page = RunPage(events, Surroundings(status)).render()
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
