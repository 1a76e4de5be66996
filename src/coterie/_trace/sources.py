"""A run's attachments and citations, as its traces list them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from coterie._documents.attachment import Attachment, content_in
from coterie._documents.citation import CHECK_STEP
from coterie._documents.kinds import GIF, JPEG, PNG, WEBP
from coterie._documents.passages import describe_place
from coterie._types.events import Event
from coterie._types.paths import last_part, parent_path
from coterie._types.record import RunRecord

# A browser shows these as pictures, and none of them can hold a script.
_SHOWN_IN_A_PAGE = (PNG, JPEG, GIF, WEBP)


class CheckedCitation(NamedTuple):
    """One citation that an agent gave.

    Attributes:
        path: The agent's path.
        problem: Why it was refused, or "" if its quote was found.
        was_sent_back: Whether its answer was refused, for this citation or another.
    """

    path: str
    file: str
    quote: str
    lines: tuple[int, int] | None
    page: int | None
    problem: str
    was_sent_back: bool

    @property
    def place(self) -> str:
        return describe_place(self.file, self.lines, self.page)

    def __str__(self) -> str:
        if self.problem:
            return f"Refused: {self.problem}"
        return f'{self.place}: "{" ".join(self.quote.split())}"'


def citations_in_run(events: Sequence[Event]) -> list[CheckedCitation]:
    """Return the citations that were refused, and those of the answers whose every quote was found."""
    return [each for each in _all_citations(events) if each.problem or not each.was_sent_back]


def _all_citations(events: Sequence[Event]) -> Iterator[CheckedCitation]:
    for event in events:
        if event.type != "step_ended" or not last_part(event.path).startswith(f"{CHECK_STEP}#"):
            continue
        checked = (
            [each for each in event.result if isinstance(each, dict)] if type(event.result) is list else []
        )
        was_sent_back = any("problem" in each for each in checked)
        for each in checked:
            lines = each.get("lines")
            yield CheckedCitation(
                parent_path(event.path),
                each.get("file", ""),
                each.get("quote", ""),
                (lines[0], lines[1]) if lines else None,
                each.get("page"),
                each.get("problem", ""),
                was_sent_back,
            )


def can_be_shown(attachment: Attachment) -> bool:
    return content_in(attachment).kind in _SHOWN_IN_A_PAGE


def describe_attachment(attachment: Attachment) -> str:
    """Return its kind and its size, such as "a PDF, 1.2 MB"."""
    size = len(attachment.data)
    amount = f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{max(round(size / 1e3), 1)} kB"
    return f"{content_in(attachment).kind.title}, {amount}"


def source_lines(record: RunRecord) -> dict[str, list[str]]:
    """Return a line for each attachment and each citation, under a heading. An empty list is left out."""
    lines = {
        "Attachments": [f"{each.name} ({describe_attachment(each)})" for each in record.attachments],
        "Citations": [str(each) for each in citations_in_run(record.events)],
    }
    return {heading: entries for heading, entries in lines.items() if entries}


def sources_data(record: RunRecord) -> dict[str, list[dict[str, Any]]]:
    """Return the same as JSON."""
    attachments = [
        {"name": each.name, "id": content_in(each).id, "media_type": each.media_type, "size": len(each.data)}
        for each in record.attachments
    ]
    citations = [
        {name: value for name, value in each._asdict().items() if name != "was_sent_back"}
        for each in citations_in_run(record.events)
    ]
    return {"attachments": attachments, "citations": citations}
