"""The messages that the child sends to its parent.

They share one pipe with whatever llama.cpp and Python print. So nothing of the child's reaches the terminal,
and a single reader keeps the pipe from filling. A message is one line of JSON after a special mark.
"""

import json
import os
from dataclasses import asdict, dataclass, field
from typing import get_args

_MARK = "\x1ecoterie "
_STANDARD_OUTPUT = 1
_MAX_UPDATES_PER_STAGE = 500


@dataclass(frozen=True)
class ProgressUpdate:
    """A stage of the start has finished `done` of its `total` bytes. A total of zero is unknown."""

    stage: str
    done: int
    total: int


@dataclass(frozen=True)
class Loading:
    """llama.cpp is about to load a file. If the child then dies, the user is given this advice."""

    file: str
    advice: str


@dataclass(frozen=True)
class StartFailed:
    """The child is about to exit. The parent raises the text as a `ConfigError` or as a `ModelError`."""

    text: str
    is_config_error: bool


@dataclass(frozen=True)
class LocalServer:
    """A model that is running. The child sends this when it is ready.

    Attributes:
        url: The base URL, which ends in /v1.
        key: The key that every request must carry.
        supports_tools: Whether the model's chat template has tools.
        context: The most tokens that a call may take.
    """

    url: str
    key: str = field(repr=False)
    supports_tools: bool
    context: int


ChildMessage = ProgressUpdate | Loading | StartFailed | LocalServer
_MESSAGE_CLASSES: dict[str, type[ChildMessage]] = {cls.__name__: cls for cls in get_args(ChildMessage)}


def send(message: ChildMessage) -> None:
    """Send a message to the parent, or exit if the parent has gone."""
    payload = json.dumps({"kind": type(message).__name__, **asdict(message)})
    try:
        # The line is written in one call, so that one from another thread cannot land inside it.
        os.write(_STANDARD_OUTPUT, f"{_MARK}{payload}\n".encode())
    except BrokenPipeError:
        os._exit(0)


def parse_line(line: bytes) -> ChildMessage | str:
    """Return the message in a line of the child's output. Any other line is returned as text."""
    text = line.decode(errors="replace").rstrip()
    try:
        fields = json.loads(text.partition(_MARK)[2])
    except ValueError:
        return text
    message_class = _MESSAGE_CLASSES[fields.pop("kind")]
    return message_class(**fields)


class ProgressReporter:
    """Tells the parent how far one stage has come, in bytes, at most a few hundred times."""

    def __init__(self, stage: str, total: int) -> None:
        self._stage = stage
        self._total = total
        self._last_step: int | None = None
        self.report(0)

    def report(self, done: int) -> None:
        step = _MAX_UPDATES_PER_STAGE * done // self._total if self._total else 0
        if step != self._last_step:
            self._last_step = step
            send(ProgressUpdate(self._stage, done, self._total))
