"""Reading a picture or a document in another process.

Parsers are handed files from anywhere. In a process of their own they have a cap on memory and time, and a
crash of theirs ends nothing else. A few such processes are started as they are needed, and are used again.
"""

from __future__ import annotations

import atexit
import os
import pickle
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any, cast

from coterie._documents.kinds import PDF, POWERPOINT, WORD, Kind
from coterie._documents.limits import READER_TIMEOUT
from coterie._documents.readers import Facts, Picture, Text, Unreadable
from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra

MAX_PROCESSES = min(os.cpu_count() or 1, 4)

_READERS = {PDF: "pdf", WORD: "word", POWERPOINT: "powerpoint"}
# A reading process is given no other variables, and so no keys.
_VARIABLES = (
    "PATH",
    "HOME",
    "SYSTEMROOT",
    "WINDIR",
    "LD_LIBRARY_PATH",
    "PYTHONHOME",
    "PYTHONDONTWRITEBYTECODE",
)


def inspect(kind: Kind, data: bytes) -> Facts:
    """Return a file's facts. This and the next two raise `Unreadable`, or `ConfigError` for no library."""
    return cast(Facts, _read(kind, "inspect", data))


def read_text(kind: Kind, data: bytes) -> Text:
    return cast(Text, _read(kind, "read_text", data))


def read_pictures(kind: Kind, data: bytes) -> list[Picture]:
    """Return a picture upright, a PDF's pages, or the pictures within a Word or PowerPoint file."""
    return cast(list[Picture], _read(kind, "read_pictures", data))


def require_libraries(kind: Kind) -> None:
    require_extra("documents", f"Reading {kind.title}", kind.library, "PIL")


def _read(kind: Kind, function: str, data: bytes) -> Any:
    require_libraries(kind)
    answer = _pool.ask((_READERS.get(kind, "pictures"), function, data))
    if isinstance(answer, Unreadable):
        raise answer
    if isinstance(answer, ImportError):
        raise ConfigError(f"The library for {kind.title} cannot be loaded: {answer}.")
    return answer


class _Process:
    """One reading process."""

    def __init__(self) -> None:
        environment = {name: os.environ[name] for name in _VARIABLES if name in os.environ}
        # The caller's own folders are left out, since a file there could have the name of a library.
        package_folder = os.path.dirname(sys.modules["coterie"].__path__[0])  # noqa: PTH120
        folders = [folder for folder in sys.path[1:] if folder]
        environment["PYTHONPATH"] = os.pathsep.join([*folders, package_folder])
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "coterie._documents.readers"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment,
        )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def ask(self, job: tuple[str, str, bytes]) -> Any:
        process = self._process
        assert process.stdin and process.stdout
        timer = threading.Timer(READER_TIMEOUT, process.kill)
        timer.daemon = True
        timer.start()
        try:
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            raise Unreadable("is damaged, or needs more memory or time than a reader is given.") from None
        finally:
            timer.cancel()

    def close(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:  # Leaving the block closes its pipes and waits for it.
            pass


class _Pool:
    def __init__(self) -> None:
        self._idle: list[_Process] = []
        self._slots = threading.Semaphore(MAX_PROCESSES)
        self._parents_processes: list[_Process] = []

    def ask(self, job: tuple[str, str, bytes]) -> Any:
        with self._slots:
            process = self._take()
            try:
                answer = process.ask(job)
            except BaseException:
                process.close()
                raise
            self._idle.append(process)
            return answer

    def _take(self) -> _Process:
        with suppress(IndexError):
            while True:
                process = self._idle.pop()
                if process.is_alive:
                    return process
                process.close()
        return _Process()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def leave_to_parent(self) -> None:
        """After a fork, two processes must not share one reader's pipes."""
        self._parents_processes += self._idle
        self._idle = []
        self._slots = threading.Semaphore(MAX_PROCESSES)


_pool = _Pool()
atexit.register(_pool.close)
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_pool.leave_to_parent)
