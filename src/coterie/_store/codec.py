"""Events as rows, in format 1.

A row is a JSON object of the event's fields, less those at their default. Bulk lives in blobs that are keyed
by their hash and shared by all runs: the string "@HASH" stands for a blob's text, and "&HASH" for the JSON in
it. Space around a text follows its reference as "BEFORE|AFTER", so that a reply and the answer trimmed from
it share a blob. Any real string that begins with either mark is itself made a blob, so no value can be taken
for a reference. A conversation is a chain of blobs, each naming the one before, so a request that holds a
long history costs one reference. A conversation of one message stands in its row, as a list.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import MISSING, Field, fields, replace
from typing import Any, get_args

from pydantic_core import from_json, to_json

from coterie._foundation.jsonvalue import digest
from coterie._foundation.usage import Usage
from coterie._types.events import Event, Failure
from coterie._types.messages import Message, Part, ToolCall, ToolResult
from coterie._types.provider import Reply, Request, ToolSchema

_REFERENCE = re.compile(r'"([@&])([A-Za-z0-9+/]{22})')
_MARKS = ("@", "&")
_LONG = 128
_REMEMBERED_LINKS, _REMEMBERED_TEXTS = 50_000, 64


def _default(field: Field[Any]) -> Any:
    return field.default if field.default_factory is MISSING else field.default_factory()


_EVENTS = {kind.type: kind for kind in get_args(Event)}
_FIELDS = {
    kind: [(field.name, _default(field)) for field in fields(kind) if field.compare]
    for kind in (*_EVENTS.values(), Usage, Failure)
}


def _set_fields(value: Any) -> dict[str, Any]:
    return {name: item for name, default in _FIELDS[type(value)] if (item := getattr(value, name)) != default}


class Packer:
    """Packs the events of one run. `blobs` collects those that it has not handed out before."""

    def __init__(self) -> None:
        self._new_blobs: list[tuple[str, str]] = []
        self._written: set[str] = set()
        self._links: dict[tuple[str | None, Message], tuple[str, _Chain]] = {}
        # A reply is next an output, an input and a prompt, and an agent's requests share their set-up.
        self._texts: dict[str, str] = {}
        self._setups: dict[str, tuple[tuple[Any, ...], Any]] = {}

    def take_blobs(self) -> list[tuple[str, str]]:
        """Return the blobs that have been made since this was last called, each as its hash and its text."""
        blobs = self._new_blobs
        self._new_blobs = []
        return blobs

    def pack(self, event: Event) -> str:
        """Its request is left sharing its messages with earlier ones, so that memory too grows linearly."""
        row = _set_fields(event)
        for name, value in row.items():
            kind = type(value)
            if kind is str:
                if name != "path":
                    row[name] = self._text(value)
            elif kind is Usage:
                row[name] = _set_fields(value)
            elif kind is Failure:
                row[name] = self._value(_set_fields(value))
            elif kind is Request:
                row[name], kept = self._request(value)
                setattr(event, name, kept)
            elif kind is Reply:
                row[name] = [self._message(value.message), value.cut]
            elif name == "history":
                row[name] = self._chain(value)[0]
            elif kind is dict or kind is list:
                row[name] = self._container(value)
        return to_json(row).decode()

    def _blob(self, text: str) -> str:
        key = digest(text.encode())
        if key not in self._written:
            self._written.add(key)
            self._new_blobs.append((key, text))
        return key

    def _text(self, text: str) -> str:
        if len(text) < _LONG and not text.startswith(_MARKS):
            return text
        if (packed := self._texts.get(text)) is None:
            if len(self._texts) >= _REMEMBERED_TEXTS:
                self._texts.clear()
            core = text.strip()
            before, _, after = text.partition(core) if core else (text, "", "")
            space = f"{before}|{after}" if before or after else ""
            packed = self._texts[text] = f"@{self._blob(core)}{space}"
        return packed

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value)
        if isinstance(value, dict):
            return {name: self._value(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._value(item) for item in value]
        return value

    def _container(self, value: Any) -> Any:
        packed = self._value(value)
        text = to_json(packed).decode()
        return "&" + self._blob(text) if len(text) >= _LONG else packed

    def _request(self, request: Request) -> tuple[list[Any], Request]:
        tools = [(each.name, each.description, each.parameters) for each in request.tools]
        setup = request.agent, request.system, tools, request.output, request.max_tokens, request.settings
        if (last := self._setups.get(request.agent)) is None or last[0] != setup:
            last = self._setups[request.agent] = setup, self._container(setup)
        if len(request.messages) == 1:
            return [last[1], self._message(request.messages[0]), request.tools_off], request
        head, chain = self._chain(request.messages)
        return [last[1], head, request.tools_off], replace(request, messages=chain or ())

    def _chain(self, messages: Sequence[Message]) -> tuple[str | None, _Chain | None]:
        if len(self._links) > _REMEMBERED_LINKS:
            self._links.clear()
        head, chain = None, None
        for message in messages:
            if (link := self._links.get((head, message))) is None:
                name = "&" + self._blob(to_json([head, self._message(message)]).decode())
                link = self._links[head, message] = name, _Chain(chain, message)
            head, chain = link
        return head, chain

    def _message(self, message: Message) -> Any:
        parts = [
            self._text(part) if isinstance(part, str) else self._value(_tool_part(part))
            for part in message.parts
        ]
        return [message.role, parts, *map(self._text, message.opaque or ())]


def _tool_part(part: ToolCall | ToolResult) -> list[Any]:
    if isinstance(part, ToolCall):
        return ["call", part.id, part.name, part.arguments]
    return ["result", part.id, part.text, part.error]


def references(text: str) -> list[tuple[str, str]]:
    """The mark and the hash of each that it holds."""
    return _REFERENCE.findall(text)


def reachable(rows: Iterable[str], fetch: Callable[[str], str]) -> set[str]:
    """The hashes of the blobs that rows need. A key that only looks like a reference keeps one too many."""
    seen: set[tuple[str, str]] = set()
    for row in rows:
        unread = [row]
        while unread:
            for mark, key in set(references(unread.pop())) - seen:
                seen.add((mark, key))
                if mark == "&":
                    with suppress(LookupError):
                        unread.append(fetch(key))
    return {key for _, key in seen}


class Unpacker:
    """Turns rows back into events. It builds only Coterie's own plain data, whatever a row holds."""

    def __init__(self, fetch: Callable[[str], str]) -> None:
        self._fetch = fetch
        self._texts: dict[str, str] = {}
        self._setups: dict[str, Any] = {}
        self._chains: dict[str, _Chain] = {}

    def unpack(self, kind: str, data: str) -> Event:
        row = _load(data)
        for name, value in row.items():
            if name == "request":
                row[name] = self._request(*value)
            elif name == "reply":
                row[name] = Reply(self._message(value[0]), value[1])
            elif name == "history":
                row[name] = tuple(self._chain(value))
            elif name == "usage":
                row[name] = Usage(**value)
            elif name == "error":
                row[name] = Failure(**self._value(value))
            elif name != "path" and type(value) is not float:
                row[name] = self._value(value)
        event: Event = _EVENTS[kind](**row)
        return event

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            if not value.startswith(_MARKS):
                return value
            key, (before, _, after) = value[1:23], value[23:].partition("|")
            if key not in self._texts:
                self._texts[key] = self._fetch(key)
            text = self._texts[key]
            return before + text + after if value[0] == "@" else self._value(_load(text))
        if isinstance(value, dict):
            return {name: self._value(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self._value(item) for item in value]
        return value

    def _request(self, setup: Any, said: Any, tools_off: bool) -> Request:
        key = repr(setup)
        if key not in self._setups:
            self._setups[key] = self._value(setup)
        agent, system, tools, output, max_tokens, settings = self._setups[key]
        schemas = tuple(ToolSchema(*each) for each in tools)
        messages = (self._message(said),) if isinstance(said, list) else self._chain(said)
        return Request(agent, system, messages, schemas, tools_off, output, max_tokens, settings)

    def _chain(self, head: str | None) -> Sequence[Message]:
        unread = []
        while head is not None and head not in self._chains:
            before, message = _load(self._fetch(head[1:]))
            unread.append((head, self._message(message)))
            head = before
        chain = None if head is None else self._chains[head]
        for link, message in reversed(unread):
            chain = self._chains[link] = _Chain(chain, message)
        return chain or ()

    def _message(self, packed: Any) -> Message:
        role, parts, *opaque = self._value(packed)
        return Message(role, tuple(map(_part, parts)), (opaque[0], opaque[1]) if opaque else None)


def _load(text: str) -> Any:
    try:
        return from_json(text)
    except ValueError:  # the quicker parser stops at 200 levels, and an event adds a few to its values
        return json.loads(text)


def _part(part: Any) -> Part:
    if isinstance(part, str):
        return part
    return ToolCall(*part[1:]) if part[0] == "call" else ToolResult(*part[1:])


class _Chain(Sequence[Message]):
    """A conversation that shares its beginning with others, so that reading a long run stays linear."""

    __slots__ = ("_before", "_last", "_length")

    def __init__(self, before: _Chain | None, last: Message) -> None:
        self._before, self._last = before, last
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
        return tuple, (tuple(self),)  # copying link by link would overflow the stack
