"""The parent's side: one child for each model name, started on first use."""

import asyncio
import atexit
import io
import os
import re
import signal
import subprocess
import sys
import threading
from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coterie._foundation.errors import ConfigError, CoterieError, ModelError
from coterie._foundation.extras import require_extra
from coterie._providers.local import names, pipe
from coterie._providers.local.settings import Settings

if TYPE_CHECKING:
    from coterie._providers.local.progress import Display


@dataclass(frozen=True)
class Endpoint:
    """A running model. `url` ends in /v1, and `context` is the most tokens that a call may take."""

    url: str
    key: str = field(repr=False)
    supports_tools: bool
    context: int


def check(name: str) -> None:
    """Raise `ConfigError` for whatever is known to be wrong without the network or a process."""
    require_extra("local", "The local model", "xllamacpp", "gguf", "numpy", "huggingface_hub")
    Settings.read()
    names.parse(name)


async def start(name: str) -> Endpoint:
    """Return the address of the model, first fetching and starting it if it is not running.

    Any thread or event loop may call this. Cancelling stops the wait but not the start, which others may
    share. Raises `ConfigError` for a model that cannot be used, and `ModelError` when starting it fails.
    """
    with _lock:
        child = _children.get(name)
        if child is None or not child.is_alive():
            check(name)
            child = _children[name] = _Child(name)
    outcome = child.outcome.result() if child.outcome.done() else await asyncio.wrap_future(child.outcome)
    if isinstance(outcome, Endpoint):
        return outcome
    # A new error for each caller, since each writes its own path and run on it.
    raise type(outcome)(outcome.message)


class _Child:
    """A child process and the thread that listens to it, which belongs to no event loop."""

    def __init__(self, name: str) -> None:
        self.outcome: Future[Endpoint | CoterieError] = Future()
        self.outcome.set_running_or_notify_cancel()  # From here on, no waiter can cancel it for the rest.
        self.process = _spawn(name)
        self._name = name
        self._ended = False
        self._display: Display | None = None
        self._listener = threading.Thread(target=self._listen, name=f"coterie {name}", daemon=True)
        self._listener.start()

    def is_alive(self) -> bool:
        return not self._ended and self.process.poll() is None

    def stop(self) -> None:
        self.process.kill()
        self._listener.join(5)

    def disown(self) -> None:
        """Let go in a forked copy of the parent, where the open pipe would keep the child alive."""
        assert self.process.stdin and self.process.stdout
        self.process.stdin.close()
        self.process.stdout.close()
        self.process.returncode = 0

    def _listen(self) -> None:
        assert isinstance(self.process.stdout, io.RawIOBase)
        log: deque[str] = deque(maxlen=50)
        failure: dict[str, Any] = {}
        try:
            with self.process, io.BufferedReader(self.process.stdout) as lines:
                for message in map(pipe.receive, lines):
                    kind = message.pop("kind")
                    if kind == "log":
                        log.append(message["text"])
                    elif kind == "progress":
                        self._show(message)
                    elif kind == "ready":
                        self._show(None)
                        self.outcome.set_result(Endpoint(**message))
                    else:
                        failure = {"kind": kind, **message}
                self._ended = True
        finally:
            self._show(None)
            if not self.outcome.done():
                self.outcome.set_result(_explain(self._name, failure, list(log), self.process.returncode))

    def _show(self, progress: dict[str, Any] | None) -> None:
        with suppress(OSError, ValueError):  # A closed standard error is no reason to fail.
            if progress:
                from coterie._providers.local.progress import (
                    Display,  # A cached start need not pay for importing rich.
                )

                self._display = self._display or Display()
                self._display.show(**progress)
            elif self._display:
                self._display.close()


def _spawn(name: str) -> "subprocess.Popen[bytes]":
    # Its own session or console keeps the terminal's Ctrl-C away: the parent decides what that means.
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NO_WINDOW
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.server", name],
            stdin=subprocess.PIPE,  # Never written. It closes when this process ends, however it ends.
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,  # A buffered file has a lock, which a fork could copy while it is held.
            env=os.environ | {"PYTHONPATH": _import_path(), "HF_HUB_DISABLE_TELEMETRY": "1"},
            start_new_session=True,
            creationflags=flags,
        )
    except OSError as error:
        raise ModelError(f"Cannot start a process for the local model: {error}") from None


def _import_path() -> str:
    """The child finds packages where we do, except among the user's own files, which could shadow them."""
    own = {Path.cwd().resolve()}
    if sys.argv and sys.argv[0].endswith(".py"):
        own.add(Path(sys.argv[0]).resolve().parent)
    paths = map(Path, sys.path)
    return os.pathsep.join(str(path) for path in paths if path.is_absolute() and path.resolve() not in own)


def _explain(name: str, failure: dict[str, Any], log: list[str], status: int | None) -> CoterieError:
    """One sentence from what the child said last, what it logged and how it ended."""
    lines = [re.sub(r"\x1b\[[\d;]*m|^[\d.]+ [A-Z] ", "", line).strip()[:300] for line in log if line.strip()]
    if failure.get("kind") == "refused":
        return ConfigError(failure["text"])
    if failure.get("kind") == "failed":
        return ModelError(failure["text"])
    if status == -9:
        return ModelError(
            f"The process for {name} was killed while starting, perhaps for lack of memory. "
            "Try again, or choose a smaller model."
        )
    if failure.get("kind") == "loading":
        # llama.cpp logs the cause first, and then each caller's "failed to load".
        causes = [line for line in lines if re.search("error|failed|invalid|assert", line, re.IGNORECASE)]
        cause = causes[0] if causes else _ending(status)
        return ModelError(f"llama.cpp cannot load {failure['file']} ({cause}). {failure['advice']}")
    cause = f"{_ending(status)}: {lines[-1]}" if lines else _ending(status)
    return ModelError(
        f"The process for {name} ended while starting ({cause}). "
        "Try again, and if it recurs, reinstall the 'local' extra."
    )


def _ending(status: int | None) -> str:
    return (status and status < 0 and signal.strsignal(-status)) or f"exit status {status}"


def stop_all() -> None:
    """End every child. The next `start` begins a new one."""
    with _lock:
        children = list(_children.values())
        _children.clear()
    for child in children:
        child.stop()


def _after_fork() -> None:
    _lock.release()
    while _children:
        _children.popitem()[1].disown()


_lock = threading.Lock()
_children: dict[str, _Child] = {}
atexit.register(stop_all)
if sys.platform != "win32":
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_after_fork)
