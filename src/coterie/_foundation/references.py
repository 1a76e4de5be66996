"""How an attachment travels through a run: as a short text that refers to it.

A reference, such as `[attachment: scan.pdf #9f86d081884c7d659a2feaa0c55ad015]`, is both an attachment's `str`
and its JSON. So it survives a template, an f-string, the shared state and a history, and hashes cover the
file's content without holding it. Stored runs hold references, so their form is fixed.

Writing a reference adds its attachment to the current `AttachmentTable`. Each run has its own table, and a
reference means something only there. Text that merely looks like one therefore reaches no other run's files.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

ID_LENGTH = 32
# A model that cannot see an optional attachment is told so, and its run goes on.
REFERENCE = re.compile(
    r"\[(?P<optional>optional )?attachment: (?P<name>[^\[\]\n]{1,255}) #(?P<id>[0-9a-f]{32})\]"
)
_IN_EVERY_REFERENCE = "attachment: "


class Referenced:
    """What this layer knows of an `Attachment`: its name, and a hash of its bytes."""

    __slots__ = ("_id", "_name")
    _id: str
    _name: str

    def __str__(self) -> str:
        table = current_attachments.get()
        if table is not None:
            table.add(self)
        return reference_to(self._name, self._id)

    # A list in an f-string shows its items by `repr`.
    __repr__ = __str__


A = TypeVar("A", bound=Referenced)


class AttachmentTable(Generic[A]):
    """Attachments by their references. One that is not here is looked for in the `outer` table."""

    def __init__(self, stored: Iterable[A] = (), outer: AttachmentTable[A] | None = None) -> None:
        self._by_key = {(each._id, each._name): each for each in stored}
        self._outer = outer
        self.unstored: list[A] = []
        """Those that have been added, and that no event holds yet."""

    def __bool__(self) -> bool:
        return bool(self._by_key or self._outer)

    def __iter__(self) -> Iterator[A]:
        return iter(list(self._by_key.values()))

    def add(self, attachment: A) -> None:
        key = (attachment._id, attachment._name)
        if key not in self._by_key:
            self._by_key[key] = attachment
            self.unstored.append(attachment)

    def add_stored(self, attachments: Iterable[A]) -> None:
        for attachment in attachments:
            self._by_key.setdefault((attachment._id, attachment._name), attachment)

    def find(self, reference: re.Match[str]) -> A | None:
        found = self._by_key.get((reference["id"], reference["name"]))
        if found is None:  # A secret may have been removed from its name.
            found = next((each for each in self if each._id == reference["id"]), None)
        if found is None and self._outer:
            return self._outer.find(reference)
        return found

    def named_in(self, value: Any) -> tuple[A, ...]:
        """Return the attachments that a JSON value refers to, each once and in order."""
        if not self:
            return ()
        return tuple(dict.fromkeys(filter(None, map(self.find, references_in(value)))))

    def restore(self, value: Any) -> Any:
        """Return a JSON value with an attachment in place of each text that is just its reference."""
        if not self or not any(references_in(value)):
            return value
        if type(value) is list:
            return [self.restore(item) for item in value]
        if type(value) is dict:
            return {key: self.restore(item) for key, item in value.items()}
        reference = REFERENCE.fullmatch(value) if type(value) is str else None
        if reference is None or reference["optional"]:
            return value
        return self.find(reference) or value


current_attachments: ContextVar[AttachmentTable[Any] | None] = ContextVar("coterie_attachments", default=None)


@contextmanager
def using_attachments(table: AttachmentTable[A]) -> Iterator[AttachmentTable[A]]:
    """Make a table the current one within a block."""
    earlier = current_attachments.get()
    current_attachments.set(table)
    try:
        yield table
    finally:
        current_attachments.set(earlier)


def reference_to(name: str, id: str) -> str:
    return f"[attachment: {name} #{id}]"


def optional_reference(attachment: Referenced) -> str:
    return f"[optional {str(attachment)[1:]}"


def may_have_references(text: str) -> bool:
    """This is a quick test, for the many texts that have none."""
    return _IN_EVERY_REFERENCE in text


def count_references(text: str) -> int:
    return len(REFERENCE.findall(text)) if _IN_EVERY_REFERENCE in text else 0


def is_reference(value: Any) -> bool:
    return type(value) is str and value.startswith("[") and bool(REFERENCE.fullmatch(value))


def is_message(value: Any) -> bool:
    """Return whether a JSON value is a list with attachments, which is one message and not data."""
    return type(value) is list and any(map(is_reference, value))


def references_in(value: Any) -> Iterator[re.Match[str]]:
    """Yield each reference within a JSON value."""
    if isinstance(value, str):
        if may_have_references(value):
            yield from REFERENCE.finditer(value)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from references_in(key)
            yield from references_in(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from references_in(item)


def restore_attachments(value: Any) -> Any:
    """Do as `AttachmentTable.restore` does, with the current table."""
    table = current_attachments.get()
    return table.restore(value) if table else value


def find_attachment(text: str) -> Any:
    """Return the attachment in the current table that a text is the reference of, or raise ValueError."""
    reference = REFERENCE.fullmatch(text)
    table = current_attachments.get()
    found = table.find(reference) if reference and table else None
    if found is None:
        raise ValueError(f"there is no attachment {reference['name'] if reference else text!r:.80} here")
    return found


def with_names_only(text: str) -> str:
    """Return a text in which each reference only names its attachment, as a person would read it."""
    if not may_have_references(text):
        return text
    return REFERENCE.sub(lambda reference: f"[{reference['name']}]", text)
