"""`Attachment`: a picture or a document as a value of a run."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from pydantic_core import SchemaSerializer, core_schema

from coterie._documents.content import Content, content_of
from coterie._documents.kinds import KIND_OF_MEDIA_TYPE, Kind, require_kind
from coterie._documents.limits import MAX_BYTES
from coterie._documents.readers import Unreadable
from coterie._foundation.errors import BadAttachment, ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.references import Referenced, find_attachment, is_reference
from coterie._foundation.textfile import open_bytes, read_rest, too_large

if TYPE_CHECKING:
    from coterie._documents.readers import Text

# What a model is told of a parameter or a field of this type. Stored runs hold hashes of it.
SCHEMA = {"type": "string", "description": "The name of an attachment that you have been shown."}

_MAX_NAME_LENGTH = 200
# A name stands between brackets, within JSON, so it may hold nothing that ends those or must be escaped.
_REPLACEMENTS = str.maketrans('[]"\\', "()'/")
_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_AS_REFERENCE = core_schema.plain_serializer_function_ser_schema(
    str, info_arg=False, return_schema=core_schema.str_schema(), when_used="json"
)

# While an agent's reply is read, this returns the attachments that its model may give by name.
shown_attachments: ContextVar[Callable[[], Sequence[Attachment]]] = ContextVar("coterie_shown", default=tuple)


class Attachment(Referenced):
    """A picture, a PDF, or a Word or PowerPoint file. It needs the `documents` extra.

    It is a value like any other: a part of a task or a history, a field of a pydantic model, or the result of
    a tool or a step. An agent is shown the attachments in whatever it is shown. The file is read and checked
    when this is made, and is stored once however many runs hold it.

    Args:
        source: The file's path, or its bytes.
        media_type: Its type, such as "image/png", which its content must match. By default the suffix of
            its name says so, or else its content alone.
        name: What models and traces call it. By default it is the file's name.

    Raises:
        ConfigError: If it is of another kind, mislabelled, damaged, encrypted or past a limit.

    Example:
        ```python
        from PIL import Image

        from coterie import Agent, Attachment, run_sync
        from coterie.testing import ScriptedModel

        Image.new("RGB", (64, 64), "teal").save("swatch.png")

        task = ["Which colour is this?", Attachment("swatch.png")]
        print(run_sync(Agent("painter"), task, model=ScriptedModel("Teal.")).output)
        ```
    """

    __slots__ = ("_content",)
    _content: Content

    # This has pydantic write an attachment as its reference wherever no annotation says so.
    __pydantic_serializer__ = SchemaSerializer(core_schema.any_schema(serialization=_AS_REFERENCE))

    def __init__(
        self,
        source: str | os.PathLike[str] | bytes,
        *,
        media_type: str | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(source, bytes | bytearray | memoryview):
            data = bytes(source)
            label = name or "The attachment"
        elif isinstance(source, str | os.PathLike):
            data = _read_file(source)
            label = os.fspath(source)
            name = name or Path(source).name
        else:
            raise BadAttachment(f"An Attachment takes a path or bytes, not {type(source).__name__}.")
        kind = _kind_within_limit(data, label, media_type)
        self._fill(content_of(data, kind), name)
        with reading(label):
            self._content.facts()

    def _fill(self, content: Content, name: str | None) -> None:
        self._content = content
        self._id = content.id
        self._name = safe_name(name or "") or f"{content.id[:8]}{content.kind.suffixes[0]}"

    @property
    def name(self) -> str:
        """What models and traces call it."""
        return self._name

    @property
    def media_type(self) -> str:
        """Its type, such as "application/pdf"."""
        return self._content.kind.media_type

    @property
    def data(self) -> bytes:
        """Its bytes."""
        return self._content.data

    @property
    def text(self) -> str:
        """The text of a document, with a line such as "[Page 2]" before each page. A picture has none."""
        with reading(self._name):
            return with_page_marks(self._content.text())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Attachment) and (self._id, self._name) == (other._id, other._name)

    def __hash__(self) -> int:
        return hash(self._id)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return stored_attachment, (self._name, self.media_type, self.data)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: object) -> core_schema.CoreSchema:
        return core_schema.no_info_plain_validator_function(_validate, serialization=_AS_REFERENCE)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: object, handler: object) -> dict[str, Any]:
        return dict(SCHEMA)


def content_in(attachment: Attachment) -> Content:
    """Return the private side of an attachment."""
    return attachment._content


def stored_attachment(name: str | None, media_type: str, data: bytes) -> Attachment:
    """Return an attachment that has been checked before. This needs no library, and parses nothing."""
    attachment = object.__new__(Attachment)
    attachment._fill(content_of(data, KIND_OF_MEDIA_TYPE[media_type]), name)
    return attachment


def unchecked_attachment(data: bytes, name: str | None = None, media_type: str | None = None) -> Attachment:
    """Return an attachment without waiting for it to be parsed, which is done before it is shown.

    Raises:
        ConfigError: If it is too large, or is not of the kind that its label says.
    """
    kind = _kind_within_limit(data, safe_name(name or "") or "The attachment", media_type)
    return stored_attachment(name, kind.media_type, data)


def check_attachments(attachments: Sequence[Attachment]) -> None:
    """Raise `ConfigError` unless each is whole and within the limits. This blocks while they are parsed."""
    for attachment in attachments:
        with reading(attachment.name):
            content_in(attachment).facts()


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn an `Unreadable` into a `ConfigError` that names the file."""
    try:
        yield
    except Unreadable as error:
        raise BadAttachment(f"{name} {error}") from None


def safe_name(name: str) -> str:
    """Return a name as a reference can hold it. A long one keeps its end."""
    return _CONTROL_CHARACTER.sub("_", name.translate(_REPLACEMENTS))[-_MAX_NAME_LENGTH:].strip()


def by_shown_name(attachments: Sequence[Attachment]) -> dict[str, Attachment]:
    """Return the attachments of one conversation by what its model calls them. Namesakes are numbered."""
    named: dict[str, Attachment] = {}
    for attachment in attachments:
        name = attachment.name
        number = 1
        while name in named:
            number += 1
            name = f"{attachment.name} ({number})"
        named[name] = attachment
    return named


def with_page_marks(text: Text) -> str:
    if not text.is_paged:
        return "".join(text.parts)
    return "\n\n".join(f"[Page {number}]\n{page}" for number, page in enumerate(text.parts, start=1))


def _read_file(source: str | os.PathLike[str]) -> bytes:
    if isinstance(source, str) and source.lower().startswith(("http://", "https://", "data:")):
        raise BadAttachment("An Attachment takes a path or bytes, and no address. Give it the file's bytes.")
    path = Path(source).expanduser()
    with open_bytes(path, MAX_BYTES) as file:
        return read_rest(file, path, MAX_BYTES)


def _kind_within_limit(data: bytes, label: str, media_type: str | None) -> Kind:
    if len(data) > MAX_BYTES:
        raise BadAttachment(too_large(Path(label), MAX_BYTES).message)
    try:
        return require_kind(data, label, media_type)
    except ValueError as error:
        raise BadAttachment(f"{label} {error}") from None


def _validate(value: Any) -> Attachment:
    """Return the attachment that a value stands for. A text is never a path, since a model may write it."""
    from coterie._documents.content_parts import read_part  # That module needs this one.

    if isinstance(value, Attachment):
        return value
    if is_reference(value):
        found: Attachment = find_attachment(value)
        return found
    if isinstance(value, Mapping):
        try:
            attachment = read_part(value)
        except ConfigError as error:
            raise ValueError(error.message.rstrip(".")) from None
        if attachment:
            return attachment
    shown = by_shown_name(shown_attachments.get()())
    if isinstance(value, str) and shown:
        if value not in shown:
            raise ValueError(
                f"there is no attachment {value!r:.80}. {did_you_mean(value, shown)}".rstrip(".")
            )
        return shown[value]
    raise ValueError("should be an Attachment")
