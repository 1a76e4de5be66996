"""What the child tells its parent.

Messages share one pipe with whatever llama.cpp and Python print, so that nothing of the child's reaches the
terminal and a single reader keeps the pipe from filling.
"""

import json
import os
from typing import Any

_MARK = "\x1ecoterie "


def send(kind: str, **fields: object) -> None:
    # One write, so that a line from another thread cannot land inside it.
    try:
        os.write(1, f"{_MARK}{json.dumps({'kind': kind, **fields})}\n".encode())
    except BrokenPipeError:  # The parent has gone.
        os._exit(0)


def receive(line: bytes) -> dict[str, Any]:
    """The message in `line`. Anything else that the child printed has the kind "log"."""
    text = line.decode(errors="replace").rstrip()
    try:
        return dict(json.loads(text.partition(_MARK)[2]))
    except ValueError:
        return {"kind": "log", "text": text}


class Meter:
    """Reports the progress of one stage, in bytes, at most a few hundred times."""

    def __init__(self, stage: str, total: int) -> None:
        self._stage, self._total, self._sent = stage, total, -1
        self.reach(0)

    def reach(self, done: int) -> None:
        step = 500 * done // self._total if self._total else 0
        if step != self._sent:
            self._sent = step
            send("progress", stage=self._stage, done=done, total=self._total)
