"""Put the fragments of streamed tool calls together, so that each call that the model made is there once.

Servers and gateways repeat a call, send `{}` before its arguments, send all the arguments so far in each
piece, and leave out or reuse ids and indexes. Arguments that can be read in two ways are kept as they came,
so that the tool does not run and the model is told that they are not valid.
"""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from coterie._foundation.jsonvalue import to_jsonable

# Models write raw line breaks inside strings, which can mean only one thing.
_DECODER = json.JSONDecoder(strict=False)


@dataclass(frozen=True, slots=True)
class Fragment:
    """What one event says of a tool call. A field that the server left out is None or empty.

    Attributes:
        index: The call's place in the reply.
        id: The server's name for the call.
        name: The name of the tool.
        arguments: A piece of the arguments.
        extra: Whatever else the format must send back with the call.
    """

    index: int | None
    id: str = ""
    name: str = ""
    arguments: str = ""
    extra: Any = None


def read_fragment(index: Any, call_id: Any, name: Any, arguments: Any, extra: Any = None) -> Fragment:
    """Return a fragment from a server's fields, which may be missing or of the wrong type."""
    arguments = arguments or ""
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments)
    position = None if index is None else int(index)
    return Fragment(position, str(call_id or ""), str(name or ""), arguments, extra)


@dataclass(slots=True, eq=False)
class StreamedCall:
    """A tool call as far as it has arrived. Its fields are those of `Fragment`."""

    index: int | None
    id: str = ""
    name: str = ""
    extra: Any = None
    pieces: list[str] = field(default_factory=list)

    def add(self, fragment: Fragment) -> None:
        self.id = self.id or fragment.id
        self.name = self.name or fragment.name
        self.extra = self.extra or fragment.extra
        if fragment.arguments:
            self.pieces.append(fragment.arguments)

    @property
    def arguments(self) -> str:
        """The text of the one object that the pieces stand for, or else the pieces as they came."""
        joined = "".join(self.pieces)
        return _single_object_in(joined) or _single_object_in(_join_cumulative(self.pieces)) or joined

    def has_whole_arguments(self) -> bool:
        last_piece = next(filter(str.strip, reversed(self.pieces)), "")
        if not last_piece.rstrip().endswith("}"):
            return False
        return parse_arguments(self.arguments) is not None

    def has_no_arguments(self) -> bool:
        arguments = self.arguments
        return not arguments.strip() or parse_arguments(arguments) == {}


class CallCollector:
    """Collects the tool calls of one reply.

    Args:
        tool_names: The tools that the model was offered. They tell a name in pieces from two names.
    """

    def __init__(self, tool_names: Collection[str]) -> None:
        self.received: list[StreamedCall] = []
        """Every call so far, repeats included."""
        self._tool_names = tool_names
        # The latest call with each pair of an index and an id. None and "" stand for any.
        self._latest: dict[tuple[int | None, str], StreamedCall] = {}

    def add(self, fragment: Fragment) -> None:
        """Add a fragment to the call that it continues, or begin a call with it."""
        if not (fragment.id or fragment.name or fragment.arguments or fragment.extra):
            return
        call = self._likeliest_call(fragment)
        if call and self._continues_name(call, fragment):
            call.name += fragment.name.removeprefix(call.name)
        elif call is None or _begins_another_call(call, fragment):
            if call and not fragment.id and fragment.index in (None, call.index):
                fragment = replace(fragment, id=call.id)  # A repeat may leave out the id.
            self.begin(fragment)
            return
        call.add(fragment)
        self._remember(call)

    def begin(self, fragment: Fragment) -> None:
        """Begin a call with a fragment that cannot be the rest of another."""
        call = StreamedCall(fragment.index)
        call.add(fragment)
        self.received.append(call)
        self._remember(call)

    def calls(self) -> list[StreamedCall]:
        """Return each call once, in the order in which they began."""
        return _without_repeats(_with_parts_joined(_without_placeholders(self.received)))

    def _remember(self, call: StreamedCall) -> None:
        for index in (call.index, None):
            for call_id in (call.id, ""):
                self._latest[index, call_id] = call

    def _likeliest_call(self, fragment: Fragment) -> StreamedCall | None:
        """Return the call that a fragment belongs to, if it belongs to any."""
        for key in ((fragment.index, fragment.id), (fragment.index, ""), (None, fragment.id)):
            if key in self._latest:
                return self._latest[key]
        return None

    def _continues_name(self, call: StreamedCall, fragment: Fragment) -> bool:
        if not call.name or not fragment.name or call.pieces or _is_marked_as_another(call, fragment):
            return False
        longer_name = call.name + fragment.name.removeprefix(call.name)
        return any(name.startswith(longer_name) for name in self._tool_names)


def _is_marked_as_another(call: StreamedCall, fragment: Fragment) -> bool:
    """Return whether a fragment has an index or an id that is not the call's."""
    has_other_index = None not in (call.index, fragment.index) and fragment.index != call.index
    has_other_id = bool(call.id and fragment.id) and fragment.id != call.id
    return has_other_index or has_other_id


def _begins_another_call(call: StreamedCall, fragment: Fragment) -> bool:
    """Return whether a fragment begins a call, or a repeat of one, and does not continue `call`."""
    if fragment.name and call.name and fragment.name != call.name:
        return True
    is_midway = fragment.arguments and not fragment.arguments.lstrip().startswith("{")
    if is_midway:
        return False
    is_marked = _is_marked_as_another(call, fragment)
    if fragment.name and call.name:
        return is_marked or call.has_whole_arguments()
    # Some servers give each piece of a call a new id or a new index. Others give the name after the id.
    return is_marked and (not call.name or call.has_whole_arguments())


def _without_placeholders(calls: list[StreamedCall]) -> list[StreamedCall]:
    """Leave out each call with no arguments that only announces or closes a call that has some."""
    filled: dict[tuple[str, str], list[StreamedCall]] = {}
    empty = []
    for call in calls:
        if call.has_no_arguments():
            empty.append(call)
        else:
            filled.setdefault(_identity(call), []).append(call)

    placeholders = set()
    for call in empty:
        for other in filled.get(_identity(call), ()):
            # A `{}` that has a place of its own in the reply is a call of its own.
            has_own_place = None not in (call.index, other.index) and call.index != other.index
            if not (call.pieces and has_own_place):
                placeholders.add(call)
                other.extra = other.extra or call.extra
                break
    return [call for call in calls if call not in placeholders]


def _with_parts_joined(calls: list[StreamedCall]) -> list[StreamedCall]:
    """Join the neighbours that are one call, whose pieces came with no id or with a new one each."""
    kept: list[StreamedCall] = []
    # The last few of `kept`, whose arguments are empty or unfinished.
    beginnings: list[StreamedCall] = []
    for call in calls:
        if kept and not _may_go_on_as(kept[-1], call):
            beginnings = []
        elif kept and not call.pieces and kept[-1].has_whole_arguments():
            # This only closes the call before it.
            kept[-1].extra = kept[-1].extra or call.extra
            continue

        joined = _finished_by(call, beginnings)
        if joined:
            kept[-len(beginnings) :] = [joined]
            beginnings = []
            continue
        kept.append(call)
        if call.has_whole_arguments() and not call.has_no_arguments():
            beginnings = []
        else:
            beginnings.append(call)
    return kept


def _finished_by(last: StreamedCall, beginnings: list[StreamedCall]) -> StreamedCall | None:
    """Return the one call that some beginnings and a last part make, or None if they make no whole call."""
    if not beginnings or not last.arguments.rstrip().endswith("}"):
        return None
    if last.has_no_arguments() and any(part.pieces for part in beginnings):
        return None  # Two calls that each have `{}` are two calls.
    joined = StreamedCall(beginnings[0].index)
    for part in [*beginnings, last]:
        joined.add(Fragment(part.index, part.id, part.name, extra=part.extra))
        joined.pieces += part.pieces
    return joined if joined.has_whole_arguments() else None


def _may_go_on_as(earlier: StreamedCall, later: StreamedCall) -> bool:
    """Return whether a later call may be the rest of an earlier one. One that names no tool always may."""
    if not later.name:
        return True
    if (earlier.name, earlier.index) != (later.name, later.index):
        return False
    # A server that gives no indexes tells whole calls apart by their ids.
    has_only_ids = earlier.index is None and earlier.id and later.id
    return not (has_only_ids and earlier.has_whole_arguments() and later.pieces)


def _without_repeats(calls: list[StreamedCall]) -> list[StreamedCall]:
    """Keep the first of the calls that have the same identity and the same arguments."""
    kept: dict[tuple[tuple[str, str], str], StreamedCall] = {}
    for call in calls:
        first = kept.setdefault((_identity(call), comparable_arguments(call.arguments)), call)
        first.extra = first.extra or call.extra
    return list(kept.values())


def _identity(call: StreamedCall) -> tuple[str, str]:
    """Return what a call shares with its repeats. One with neither an id nor an index is like no other."""
    if call.id:
        return call.name, f"id {call.id}"
    if call.index is not None:
        return call.name, f"index {call.index}"
    return call.name, f"object {id(call)}"


# Reading arguments.


def parse_arguments(arguments: str) -> dict[str, Any] | None:
    """Return a tool call's arguments as an object, or None if they are not a JSON object."""
    try:
        parsed = _DECODER.decode(arguments)
        return to_jsonable(parsed) if isinstance(parsed, dict) else None
    except (ValueError, RecursionError):
        return None


def comparable_arguments(arguments: str) -> str:
    """Return arguments in a form in which spacing and the order of keys make no difference."""
    parsed = parse_arguments(arguments.strip() or "{}")
    if parsed is None:
        return arguments
    return json.dumps(parsed, sort_keys=True)


def _join_cumulative(pieces: Iterable[str]) -> str:
    """Join pieces of which some may hold all that came before them."""
    text = ""
    for piece in pieces:
        if piece.startswith(text) or text == "{}":
            text = piece
        else:
            text += piece
    return text


def _single_object_in(text: str) -> str | None:
    """Return the last of a run of JSON objects, if each before it is empty, the same or a part of it."""
    objects: list[dict[str, Any]] = []
    last_text = None
    rest = text.strip()
    while rest:
        try:
            value, end = _DECODER.raw_decode(rest)
        except (ValueError, RecursionError):
            return None
        if not isinstance(value, dict):
            return None
        if value or not objects:
            objects.append(value)
            last_text = rest[:end]
        rest = rest[end:].lstrip()
    if all(earlier.items() <= later.items() for earlier, later in pairwise(objects)):
        return last_text
    return None
