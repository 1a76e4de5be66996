"""Split the body of a response into JSON events, whether it is a stream or one whole document."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pydantic_core import from_json

from coterie._foundation.errors import ModelError
from coterie._foundation.textfile import MIB
from coterie._providers.errors import BAD_SHAPE_ERRORS, error_from_event, quote_server

if TYPE_CHECKING:
    import aiohttp


OnEvent = Callable[[Any], None]

# White space and the bytes of a byte order mark, either of which may come before the body proper.
_LEADING_BLANKS = b" \r\n\t\xef\xbb\xbf"
# What a line of server-sent events can begin with.
_SSE_LINE_STARTS = (b"data:", b"event:", b"id:", b"retry:", b"error:", b":")
_END_MARK = b"[DONE]"
_KEEPALIVE_TYPES = ("ping", "keepalive")


async def read_events(
    content: aiohttp.StreamReader,
    on_event: OnEvent,
    *,
    max_bytes: int,
    idle_timeout: float,
    should_stop: Callable[[], bool] | None = None,
) -> bool:
    """Pass each event of a response to `on_event`, and return whether the server marked its end.

    Servers mislabel their responses, and some ignore the request for a stream, so the first bytes decide
    how the body is read. A whole document counts as one event, with its end marked. `should_stop` is asked
    before each wait for more of a stream.

    Raises:
        ModelError: If an event is an error or is malformed, or the body is over `max_bytes`.
        TimeoutError: If nothing but keep-alives comes for `idle_timeout` seconds.
    """
    parser = SseParser()
    unparsed = bytearray()
    is_stream: bool | None = None  # It is None until enough bytes have come to tell.
    saw_end_mark = False
    last_progress = time.monotonic()

    while True:
        chunk = await content.readany()
        now = time.monotonic()
        at_end = not chunk
        if is_stream is None:
            chunk = (bytes(unparsed) + chunk).lstrip(_LEADING_BLANKS)
            unparsed.clear()
            is_stream = _starts_a_stream(chunk)

        if is_stream:
            if at_end:
                chunk += b"\n\n"  # The last event may lack the blank line that ends it.
            for data in parser.feed(chunk):
                if data == _END_MARK:
                    saw_end_mark = True
                elif _deliver(data, on_event, streamed=True):
                    last_progress = now
        else:
            unparsed += chunk

        if at_end:
            break
        if should_stop and is_stream and not content.at_eof() and should_stop():
            break
        if content.total_bytes > max_bytes:
            raise ModelError(f"sent over {max_bytes // MIB} MiB without ending its reply.")
        if now - last_progress > idle_timeout:
            raise TimeoutError

    if is_stream is False:
        _deliver(bytes(unparsed), on_event, streamed=False)
        return True
    return saw_end_mark


def _starts_a_stream(first_bytes: bytes) -> bool | None:
    """Return whether a body that begins so is a stream of events, or None if it is too short to tell."""
    if any(line_start.startswith(first_bytes) for line_start in _SSE_LINE_STARTS):
        return None
    return first_bytes.startswith(_SSE_LINE_STARTS)


def _deliver(data: bytes, on_event: OnEvent, *, streamed: bool) -> bool:
    """Parse one event and pass it on. Return False if it only keeps the connection alive."""
    try:
        try:
            event = from_json(data)
        except ValueError:
            # The slower parser accepts half of a surrogate pair, whose other half is in the next event.
            event = json.loads(data.decode(errors="replace"))
        if type(event) is list:
            event = event[0]

        event_type = event.get("type")
        object_type = event.get("object")
        if event_type == "error" or object_type == "error":
            raise error_from_event(event)
        # A failed response of the Responses API is left to its format, which reads its usage first.
        if event.get("error") and object_type != "response":
            raise error_from_event(event)
        on_event(event)
    except BAD_SHAPE_ERRORS as problem:
        # What was cut off on the way may come whole next time. A web page will not.
        is_cut_document = data.startswith(b"{") and isinstance(problem, json.JSONDecodeError)
        raise ModelError(
            f"sent something that is not a model's reply: {quote_server(data)}",
            retryable=streamed or is_cut_document,
            status=200,
        ) from None
    return event_type not in _KEEPALIVE_TYPES


class SseParser:
    """Parses server-sent events from bytes that may be split anywhere.

    Only the data of an event is kept. Model APIs repeat an event's name inside its JSON, except that some
    mark an error by its name alone. The data of such an event is wrapped as `{"error": ...}`.
    """

    def __init__(self) -> None:
        self._partial_line: list[bytes] = []
        self._data_lines: list[bytes] = []
        self._event_is_error = False
        self._ended_in_carriage_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """Return the data of each event that this chunk completes."""
        if b"\r" in chunk or self._ended_in_carriage_return:
            chunk = self._normalise_line_endings(chunk)

        # Nearly every chunk is whole events of one line each, which need not be read line by line.
        is_within_event = self._data_lines or self._event_is_error or any(self._partial_line)
        if not is_within_event and chunk.startswith(b"data: ") and chunk.endswith(b"\n\n"):
            pieces = chunk.removeprefix(b"data: ").split(b"\n\ndata: ")
            if chunk.count(b"\n") == 2 * len(pieces):
                return list(filter(None, map(bytes.strip, pieces)))

        self._partial_line.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._partial_line).split(b"\n")
        self._partial_line = [rest]
        return self._read_lines(lines)

    def _normalise_line_endings(self, chunk: bytes) -> bytes:
        """Turn CRLF and CR into LF, allowing for a CRLF that is split between two chunks."""
        if self._ended_in_carriage_return:
            chunk = chunk.removeprefix(b"\n")
        self._ended_in_carriage_return = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _read_lines(self, lines: list[bytes]) -> list[bytes]:
        """Return the data of each event that these whole lines complete. A blank line ends an event."""
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data_lines.append(line.removeprefix(b"data:").strip())
            elif not line:
                data = b"\n".join(self._data_lines)
                if data:
                    events.append(_wrap_as_error(data) if self._event_is_error else data)
                self._data_lines.clear()
                self._event_is_error = False
            elif line.startswith(b"error:"):
                self._data_lines.append(line.removeprefix(b"error:").strip())
                self._event_is_error = True
            elif line.replace(b" ", b"") == b"event:error":
                self._event_is_error = True
        return events


def _wrap_as_error(data: bytes) -> bytes:
    """Return an error event's data as JSON with an "error" field, unless it has one already."""
    if b'"error"' in data:
        return data
    if not data.startswith(b"{"):
        data = json.dumps(data.decode(errors="replace")).encode()
    return b'{"error": %s}' % data
