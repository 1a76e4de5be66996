"""Server-sent events, from bytes that may be split anywhere."""

from __future__ import annotations


class EventStream:
    """Only data is kept: every model API repeats an event's name inside its JSON."""

    def __init__(self) -> None:
        self._unended: list[bytes] = []
        self._data: list[bytes] = []
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this chunk completes."""
        if b"\r" in chunk or self._after_return:
            joined = chunk.removeprefix(b"\n") if self._after_return else chunk
            self._after_return = chunk.endswith(b"\r")
            chunk = joined.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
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
                    events.append(event)
                data.clear()
        return events
