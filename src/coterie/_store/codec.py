"""Turning events into the rows of a store, and back.

A row is a JSON object of the event's fields, without those that are at their default. Anything bulky is moved
into a blob, which is keyed by its hash and shared by all runs, and the row holds a reference to it:

- "@HASH" stands for a blob's text. Any space around the text follows as "BEFORE|AFTER", so that a reply and
  the answer that was trimmed from it share one blob.
- "&HASH" stands for the JSON in a blob.
- "&HASH+" stands for a text that quotes others, and the blob lists its pieces. A piece that is itself in a
  list is escaped as it would be in a JSON string.

A real string that begins with either mark is always made a blob, so no value can be taken for a reference.

"%HASH" names the files of a workspace, whose blobs of JSON refer to further ones. It is read back as it is,
and counts as a reference only in that those blobs are kept.

An attachment is a list of its name, its media type, and a reference to its bytes as base64.

A conversation is a chain of blobs, each of which holds one message and names the blob before it. A request
with a long history therefore costs one reference. A conversation of one message stands in its row, as a list.
"""

from __future__ import annotations

import json
import re
from base64 import b64decode
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import MISSING, fields, replace
from typing import Any, NamedTuple, get_args

from pydantic_core import from_json, to_json

from coterie._documents.attachment import Attachment, content_in, stored_attachment
from coterie._foundation.jsonvalue import digest
from coterie._foundation.redaction import redact
from coterie._foundation.usage import Usage
from coterie._store.quoted_texts import Quote, escaped, split_at_quotes
from coterie._types.events import Event, Failure
from coterie._types.messages import Message, Part, ToolCall, ToolResult
from coterie._types.provider import Reply, Request, ToolSchema

# A blob of JSON may refer to further blobs.
JSON_MARK = "&"
TEXT_MARK = "@"
TREE_MARK = "%"
_JOINED = "+"
_MARKS = (TEXT_MARK, JSON_MARK)
_HASH_LENGTH = 22
_REFERENCE = re.compile(r'"([@&%])([A-Za-z0-9+/]{22})')
# A text or a container of at least this many characters is moved into a blob.
_MIN_BLOB_LENGTH = 128
_TEXT_TO_PACK = re.compile(f'"(?:[@&]|[^"]{{{_MIN_BLOB_LENGTH}}})')
# A packer's caches grow no larger than this.
_MAX_CACHED_LINKS = 50_000
_MAX_CACHED_TEXTS = 64


def _defaults_of(cls: type[Any]) -> list[tuple[str, Any]]:
    """Return the name and the default of each stored field of a dataclass."""
    defaults = []
    for field in fields(cls):
        if field.compare:  # A field that is left out of comparisons exists only in a live stream.
            default = field.default if field.default_factory is MISSING else field.default_factory()
            defaults.append((field.name, default))
    return defaults


_EVENT_CLASSES = {cls.type: cls for cls in get_args(Event)}
_DEFAULTS = {cls: _defaults_of(cls) for cls in (*_EVENT_CLASSES.values(), Usage, Failure)}


def _fields_not_at_default(instance: Any) -> dict[str, Any]:
    found = {}
    for name, default in _DEFAULTS[type(instance)]:
        value = getattr(instance, name)
        if default is MISSING or value != default:
            found[name] = value
    return found


class _Chain(Sequence[Message]):
    """A conversation that shares its beginning with others, so that a long run takes linear memory."""

    __slots__ = ("_before", "_last", "_length")

    def __init__(self, before: _Chain | None, last: Message) -> None:
        self._before = before
        self._last = last
        self._length: int = len(before or ()) + 1

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Message]:
        return reversed(list(reversed(self)))

    def __reversed__(self) -> Iterator[Message]:
        link: _Chain | None = self
        while link:
            yield link._last
            link = link._before

    def __getitem__(self, index: Any) -> Any:
        return self._last if index == -1 else tuple(self)[index]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and tuple(self) == tuple(other)

    def __repr__(self) -> str:
        return repr(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)  # Copying it link by link would overflow the stack.


class _PackedChain(NamedTuple):
    reference: str | None  # It names the blob of the last message. Both are None if there are no messages.
    messages: _Chain | None


_EMPTY_CHAIN = _PackedChain(None, None)


class Packer:
    """Packs the events of one run into rows, and collects the blobs that they refer to."""

    def __init__(self) -> None:
        self._new_blobs: list[tuple[str, str]] = []
        self._known_hashes: set[str] = set()
        # These caches avoid hashing the same thing again. One text is stored in turn as a reply, an output,
        # the next member's input and its prompt. An agent's requests share their setup and first messages.
        self._texts: dict[str, str] = {}
        self._joined_texts: dict[str, str] = {}
        self._setups: dict[str, tuple[tuple[Any, ...], Any]] = {}
        self._links: dict[tuple[str | None, Message], _PackedChain] = {}
        self._files: dict[str, str] = {}

    def take_blobs(self) -> list[tuple[str, str]]:
        """Return the blobs that have been made since this was last called, each as its hash and its text."""
        blobs = self._new_blobs
        self._new_blobs = []
        return blobs

    def add_blobs(self, blobs: Mapping[str, str]) -> None:
        """Add blobs that were made elsewhere, by their hashes."""
        self._new_blobs += [blob for blob in blobs.items() if blob[0] not in self._known_hashes]
        self._known_hashes.update(blobs)

    def pack(self, event: Event) -> str:
        """Return an event's row.

        If the event has a request, that is changed to share its messages with earlier requests, so that a
        run's memory grows linearly too.
        """
        row = _fields_not_at_default(event)
        for name, value in row.items():
            kind = type(value)
            if kind is str:
                # Most fields are short texts, which stand in the row as they are.
                if name != "path" and (len(value) >= _MIN_BLOB_LENGTH or value.startswith(_MARKS)):
                    row[name] = self._pack_quoting_text(value)
            elif kind is Usage:
                row[name] = _fields_not_at_default(value)
            elif kind is Failure:
                row[name] = self._pack_value(_fields_not_at_default(value))
            elif kind is Request:
                row[name], shared = self._pack_request(value)
                setattr(event, name, shared)
            elif kind is Reply:
                row[name] = [self._pack_message(value.message), value.cut]
            elif name == "history":
                row[name] = self._pack_chain(value).reference
            elif name == "attachments":
                row[name] = [self._pack_attachment(attachment) for attachment in value]
            elif kind is dict or kind is list:
                row[name] = self._pack_container(value)
        return to_json(row).decode()

    def _add_blob(self, text: str) -> str:
        hash = digest(text.encode())
        if hash not in self._known_hashes:
            self._known_hashes.add(hash)
            self._new_blobs.append((hash, text))
        return hash

    def _pack_text(self, text: str) -> str:
        if len(text) < _MIN_BLOB_LENGTH and not text.startswith(_MARKS):
            return text
        if text in self._texts:
            return self._texts[text]
        stripped = text.strip()
        before, _, after = text.partition(stripped) if stripped else (text, "", "")
        reference = TEXT_MARK + self._add_blob(stripped)
        if before or after:
            reference += f"{before}|{after}"
        return _remember(self._texts, text, reference)

    def _pack_quoting_text(self, text: str) -> str:
        """Like `_pack_text`, for a text that may hold recent ones, as a prompt made from a list does."""
        if text in self._joined_texts:
            return self._joined_texts[text]
        if len(text) < _MIN_BLOB_LENGTH or self._has_stored(text):
            return self._pack_text(text)
        recent = [known for known in reversed(self._texts) if len(known) >= _MIN_BLOB_LENGTH]
        pieces = split_at_quotes(text, recent, _MIN_BLOB_LENGTH)
        quoted = [piece.text for piece in pieces if isinstance(piece, Quote)]
        if not quoted or quoted == [text.strip()]:
            return self._pack_text(text)
        blob = to_json([self._pack_piece(piece) for piece in pieces]).decode()
        return _remember(self._joined_texts, text, JSON_MARK + self._add_blob(blob) + _JOINED)

    def _has_stored(self, text: str) -> bool:
        return text in self._texts or digest(text.strip().encode()) in self._known_hashes

    def _pack_piece(self, piece: str | Quote) -> str | list[str]:
        if isinstance(piece, str):
            return self._pack_text(piece)
        return [self._pack_text(piece.text)] if piece.is_escaped else self._pack_text(piece.text)

    def _pack_attachment(self, attachment: Attachment) -> list[str]:
        content = content_in(attachment)
        if content.id not in self._files:
            self._files[content.id] = TEXT_MARK + self._add_blob(content.base64())
        return [self._pack_text(redact(attachment.name)), attachment.media_type, self._files[content.id]]

    def _pack_value(self, value: Any) -> Any:
        """Return a JSON value with each of its long texts replaced by a reference."""
        if isinstance(value, str):
            return self._pack_text(value)
        if isinstance(value, dict):
            return {name: self._pack_value(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._pack_value(item) for item in value]
        return value

    def _pack_container(self, value: Any) -> Any:
        """Like `_pack_value`, but return a reference to the whole if that is still long."""
        packed = value
        text = to_json(value).decode()
        # This search is far quicker than a walk through many records.
        if '\\"' in text or _TEXT_TO_PACK.search(text):
            packed = self._pack_value(value)
            text = to_json(packed).decode()
        if len(text) < _MIN_BLOB_LENGTH:
            return packed
        return JSON_MARK + self._add_blob(text)

    def _pack_request(self, request: Request) -> tuple[list[Any], Request]:
        """Return a request's stored form, and an equal request that shares its messages with earlier ones."""
        setup = self._pack_setup(request)
        if len(request.messages) == 1:
            return [setup, self._pack_message(request.messages[0]), request.tools_off], request
        chain = self._pack_chain(request.messages)
        return [setup, chain.reference, request.tools_off], replace(request, messages=chain.messages or ())

    def _pack_setup(self, request: Request) -> Any:
        """Pack the part of a request that is usually the same in all of an agent's requests."""
        tools = [(tool.name, tool.description, tool.parameters) for tool in request.tools]
        setup = (request.agent, request.system, tools, request.output, request.max_tokens, request.settings)
        last_setup, packed = self._setups.get(request.agent, (None, None))
        if setup != last_setup:
            packed = self._pack_container(setup)
            self._setups[request.agent] = (setup, packed)
        return packed

    def _pack_chain(self, messages: Sequence[Message]) -> _PackedChain:
        if len(self._links) > _MAX_CACHED_LINKS:
            self._links.clear()
        chain = _EMPTY_CHAIN
        for message in messages:
            key = (chain.reference, message)
            longer = self._links.get(key)
            if longer is None:
                blob = to_json([chain.reference, self._pack_message(message)]).decode()
                longer = _PackedChain(JSON_MARK + self._add_blob(blob), _Chain(chain.messages, message))
                self._links[key] = longer
            chain = longer
        return chain

    def _pack_message(self, message: Message) -> list[Any]:
        # A model seldom repeats a whole text, so its replies are not searched for any.
        pack_text = self._pack_text if message.role == "assistant" else self._pack_quoting_text
        parts = [
            pack_text(part) if isinstance(part, str) else self._pack_part(part) for part in message.parts
        ]
        packed: list[Any] = [message.role, parts]
        if message.opaque:
            packed += [self._pack_text(text) for text in message.opaque]
        return packed

    def _pack_part(self, part: Part) -> Any:
        if isinstance(part, ToolCall):
            return self._pack_value(["call", part.id, part.name, part.arguments])
        assert isinstance(part, ToolResult)  # A stored request has an attachment only as its reference.
        return ["result", self._pack_text(part.id), self._pack_quoting_text(part.text), part.error]


def _remember(references: dict[str, str], text: str, reference: str) -> str:
    if len(references) >= _MAX_CACHED_TEXTS:
        del references[next(iter(references))]
    references[text] = reference
    return reference


class Unpacker:
    """Turns rows back into events. It builds only Coterie's own plain data, whatever a row holds."""

    def __init__(self, fetch_blob: Callable[[str], str]) -> None:
        self._fetch_unchecked_blob = fetch_blob
        self._blobs: dict[str, str] = {}
        self._setups: dict[str, Any] = {}
        self._chains: dict[str, _Chain] = {}

    def unpack(self, event_type: str, data: str) -> Event:
        row = _parse_json(data)
        for name, value in row.items():
            if name == "request":
                row[name] = self._unpack_request(*value)
            elif name == "reply":
                message, cut = value
                row[name] = Reply(self._unpack_message(message), cut)
            elif name == "history":
                row[name] = tuple(self._unpack_chain(value))
            elif name == "attachments":
                row[name] = tuple(self._unpack_attachment(*packed) for packed in value)
            elif name == "usage":
                row[name] = Usage(**value)
            elif name == "error":
                row[name] = Failure(**self.unpack_value(value))
            elif name != "path" and type(value) is not float:
                row[name] = self.unpack_value(value)
        event: Event = _EVENT_CLASSES[event_type](**row)
        return event

    def _fetch_blob(self, hash: str) -> str:
        text = self._fetch_unchecked_blob(hash)
        if digest(text.encode()) != hash:
            raise ValueError("one of its texts is not as it was written")
        return text

    def _unpack_attachment(self, name: str, media_type: str, reference: str) -> Attachment:
        data = b64decode(self._fetch_blob(reference[1:]))
        return stored_attachment(self.unpack_value(name), media_type, data)

    def unpack_value(self, value: Any) -> Any:
        """Return a JSON value with each of its references replaced by what that stands for."""
        if isinstance(value, str):
            return self._follow(value) if value.startswith(_MARKS) else value
        if isinstance(value, dict):
            return {name: self.unpack_value(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.unpack_value(item) for item in value]
        return value

    def _follow(self, reference: str) -> Any:
        hash = reference[1 : 1 + _HASH_LENGTH]
        if hash not in self._blobs:
            self._blobs[hash] = self._fetch_blob(hash)
        if reference.startswith(JSON_MARK):
            value = self.unpack_value(_parse_json(self._blobs[hash]))
            if reference[1 + _HASH_LENGTH :] == _JOINED:
                return "".join(piece if isinstance(piece, str) else escaped(piece[0]) for piece in value)
            return value
        before, _, after = reference[1 + _HASH_LENGTH :].partition("|")
        return before + self._blobs[hash] + after

    def _unpack_request(self, setup: Any, conversation: Any, tools_off: bool) -> Request:
        key = repr(setup)
        if key not in self._setups:
            self._setups[key] = self.unpack_value(setup)
        agent, system, tools, output, max_tokens, settings = self._setups[key]
        schemas = tuple(ToolSchema(*tool) for tool in tools)
        if isinstance(conversation, list):
            messages: Sequence[Message] = (self._unpack_message(conversation),)
        else:
            messages = self._unpack_chain(conversation)
        return Request(agent, system, messages, schemas, tools_off, output, max_tokens, settings)

    def _unpack_chain(self, reference: str | None) -> Sequence[Message]:
        """Follow a chain back as far as a link that is already known, and then build the rest on that."""
        new_links = []
        while reference is not None and reference not in self._chains:
            before, message = _parse_json(self._fetch_blob(reference[1:]))
            new_links.append((reference, self._unpack_message(message)))
            reference = before
        chain = None if reference is None else self._chains[reference]
        for link, message in reversed(new_links):
            chain = _Chain(chain, message)
            self._chains[link] = chain
        return chain or ()

    def _unpack_message(self, packed: Any) -> Message:
        role, parts, *opaque = self.unpack_value(packed)
        return Message(role, tuple(map(_as_part, parts)), (opaque[0], opaque[1]) if opaque else None)


def _as_part(part: Any) -> Part:
    if isinstance(part, str):
        return part
    kind, *values = part
    return ToolCall(*values) if kind == "call" else ToolResult(*values)


def _parse_json(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:  # The quicker parser stops at 200 levels, and an event adds a few to its values.
        return json.loads(text)


def references(text: str) -> list[tuple[str, str]]:
    """Return the mark and the hash of each reference in a row or a blob."""
    return _REFERENCE.findall(text)
