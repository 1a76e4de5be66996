"""Server-sent events, from bytes that may be split anywhere."""

from __future__ import annotations

import json


class EventStream:
    """Only data is kept: model APIs repeat an event's name inside its JSON, or else it is an error."""

    def __init__(self) -> None:
        self._unended: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = self._failed = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes."""
        if b"\r" in chunk or self._after_return:
            joined = chunk.removeprefix(b"\n") if self._after_return else chunk
            self._after_return = chunk.endswith(b"\r")
            chunk = joined.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if chunk.startswith(b"data: ") and not (self._data or self._failed or any(self._unended)):
            # Nearly every chunk is whole events of one line each.
            events = chunk[6:].split(b"\n\ndata: ")
            if chunk.endswith(b"\n\n") and chunk.count(b"\n") == 2 * len(events):
                return [*filter(None, map(bytes.strip, events))]
        self._unended.append(chunk)
        if b"\n" not in chunk:
            return []
        *lines, rest = b"".join(self._unended).split(b"\n")
        self._unended = [rest]
        events, data = [], self._data
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif not line:
                if event := b"\n".join(data):
                    events.append(_as_error(event) if self._failed else event)
                data.clear()
                self._failed = False
            elif line.startswith(b"error:") or line.replace(b" ", b"") == b"event:error":
                self._failed = True
                data += [line[6:].strip()] if line.startswith(b"error:") else []
        return events


def _as_error(data: bytes) -> bytes:
    if b'"error"' in data:
        return data
    return b'{"error": %s}' % (
        data if data.startswith(b"{") else json.dumps(data.decode(errors="replace")).encode()
    )
