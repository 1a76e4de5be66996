"""The parent's side of the embedded model: one child process for each model name, started on first use."""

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
from collections.abc import Iterable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from coterie._foundation.environment import dotenv_settings
from coterie._foundation.errors import ConfigError, CoterieError, ModelError
from coterie._foundation.extras import require_extra
from coterie._providers.local import names, pipe
from coterie._providers.local.pipe import Loading, LocalServer, ProgressUpdate, StartFailed
from coterie._providers.local.settings import LocalSettings

if TYPE_CHECKING:
    from coterie._providers.local.progress import ProgressDisplay

# The seconds to wait for the listening thread, once its child has been killed.
_STOP_TIMEOUT = 5
# How much of the child's log is kept to explain a failure.
_MAX_LOG_LINES = 50
_MAX_LOG_LINE_LENGTH = 300
# Colour codes, and the time and level with which llama.cpp begins a line.
_LOG_DECORATION = re.compile(r"\x1b\[[\d;]*m|^[\d.]+ [A-Z] ")
_LOG_ERROR = re.compile("error|failed|invalid|assert", re.IGNORECASE)
# The exit status after SIGKILL, which is what the system sends when memory runs out.
_KILLED = -9

_lock = threading.Lock()
_children: dict[str, "_Child"] = {}


def check(name: str) -> None:
    """Raise `ConfigError` for whatever is known to be wrong without the network or a process."""
    require_extra("local", "The local model", "xllamacpp", "gguf", "numpy", "huggingface_hub")
    LocalSettings.read()
    names.parse_name(name)


async def start(name: str) -> LocalServer:
    """Return the server of a model. If it is not running, the model is first fetched and started.

    Any thread or event loop may call this. Cancelling stops the wait but not the start, which other callers
    may be waiting for too.

    Raises:
        ConfigError: If the model cannot be used.
        ModelError: If starting it fails.
    """
    with _lock:
        child = _children.get(name)
        if child is None or not child.is_alive():
            check(name)
            child = _Child(name)
            _children[name] = child

    if child.outcome.done():
        outcome = child.outcome.result()
    else:
        outcome = await asyncio.wrap_future(child.outcome)
    if isinstance(outcome, LocalServer):
        return outcome
    # Each caller gets a new error, because each writes its own path and run on it.
    raise type(outcome)(outcome.message)


def stop_all() -> None:
    """End every child. The next `start` begins a new one."""
    with _lock:
        children = list(_children.values())
        _children.clear()
    for child in children:
        child.stop()


class _Child:
    """A child process and the thread that listens to it. Neither belongs to any event loop.

    Attributes:
        process: The child.
        outcome: The server once it is ready, or the error that says why it never was.
    """

    def __init__(self, name: str) -> None:
        self.outcome: Future[LocalServer | CoterieError] = Future()
        # A future that is running cannot be cancelled, so no one waiter can cancel it for the others.
        self.outcome.set_running_or_notify_cancel()
        self.process = _spawn(name)
        self._name = name
        self._output_has_ended = False
        self._display: ProgressDisplay | None = None
        self._listener = threading.Thread(target=self._listen, name=f"coterie {name}", daemon=True)
        self._listener.start()

    def is_alive(self) -> bool:
        return not self._output_has_ended and self.process.poll() is None

    def stop(self) -> None:
        self.process.kill()
        self._listener.join(_STOP_TIMEOUT)

    def disown(self) -> None:
        """Let go of the child in a forked copy of the parent, whose open pipe would keep it alive."""
        assert self.process.stdin and self.process.stdout
        self.process.stdin.close()
        self.process.stdout.close()
        self.process.returncode = 0

    def _listen(self) -> None:
        """Read the child's output until it ends, and set `outcome`."""
        assert isinstance(self.process.stdout, io.RawIOBase)
        log: deque[str] = deque(maxlen=_MAX_LOG_LINES)
        last_report: Loading | StartFailed | None = None
        try:
            with self.process, io.BufferedReader(self.process.stdout) as output:
                for line in output:
                    message = pipe.parse_line(line)
                    if isinstance(message, str):
                        log.append(message)
                    elif isinstance(message, ProgressUpdate):
                        self._show_progress(message)
                    elif isinstance(message, LocalServer):
                        self._hide_progress()
                        self.outcome.set_result(message)
                    else:
                        last_report = message
                self._output_has_ended = True
        finally:
            self._hide_progress()
            if not self.outcome.done():
                self.outcome.set_result(_start_error(self._name, last_report, log, self.process.returncode))

    def _show_progress(self, update: ProgressUpdate) -> None:
        # This is imported here so that starting a cached model does not pay for importing rich.
        from coterie._providers.local.progress import ProgressDisplay

        with suppress(OSError, ValueError):  # A closed standard error is no reason to fail.
            if self._display is None:
                self._display = ProgressDisplay()
            self._display.show(update.stage, update.done, update.total)

    def _hide_progress(self) -> None:
        if self._display:
            with suppress(OSError, ValueError):
                self._display.close()


def _spawn(name: str) -> "subprocess.Popen[bytes]":
    # The child has its own session or console, so Ctrl-C reaches only the parent, which decides what to do.
    creation_flags = 0
    if sys.platform == "win32":
        creation_flags = subprocess.CREATE_NO_WINDOW
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.server", name],
            stdin=subprocess.PIPE,  # Nothing is written. It closes when this process ends, however it ends.
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,  # A buffered file has a lock, which a fork could copy while it is held.
            env=dotenv_settings("LLAMA_", "GGML_")
            | os.environ
            | {"PYTHONPATH": _child_import_path(), "HF_HUB_DISABLE_TELEMETRY": "1"},
            start_new_session=True,
            creationflags=creation_flags,
        )
    except OSError as error:
        raise ModelError(f"Cannot start a process for the local model: {error}") from None


def _child_import_path() -> str:
    """Return our own import path without the user's folders, whose files could shadow a package."""
    user_folders = {Path.cwd().resolve()}
    if sys.argv and sys.argv[0].endswith(".py"):
        user_folders.add(Path(sys.argv[0]).resolve().parent)
    kept = []
    for entry in sys.path:
        path = Path(entry)
        if path.is_absolute() and path.resolve() not in user_folders:
            kept.append(str(path))
    return os.pathsep.join(kept)


def _start_error(
    name: str, last_report: Loading | StartFailed | None, log: Iterable[str], exit_status: int | None
) -> CoterieError:
    """Return why a child ended before it was ready, from its last report, its log and its exit status."""
    if isinstance(last_report, StartFailed):
        error_class = ConfigError if last_report.is_config_error else ModelError
        return error_class(last_report.text)
    if exit_status == _KILLED:
        return ModelError(
            f"The process for {name} was killed while starting, perhaps for lack of memory. "
            "Try again, or choose a smaller model."
        )

    lines = [_LOG_DECORATION.sub("", line).strip()[:_MAX_LOG_LINE_LENGTH] for line in log if line.strip()]
    cause = _describe_exit(exit_status)
    if isinstance(last_report, Loading):
        error_lines = [line for line in lines if _LOG_ERROR.search(line)]
        if error_lines:
            cause = error_lines[0]  # llama.cpp logs the cause first, and then each caller's "failed to load".
        return ModelError(f"llama.cpp cannot load {last_report.file} ({cause}). {last_report.advice}")

    if lines:
        cause += f": {lines[-1]}"
    return ModelError(
        f"The process for {name} ended while starting ({cause}). "
        "Try again, and if it recurs, reinstall the 'local' extra."
    )


def _describe_exit(status: int | None) -> str:
    """Return the name of the signal that ended a process, or else its exit status."""
    if status is not None and status < 0:
        signal_name = signal.strsignal(-status)
        if signal_name:
            return signal_name
    return f"exit status {status}"


def _forget_children_after_fork() -> None:
    _lock.release()
    for child in _children.values():
        child.disown()
    _children.clear()


atexit.register(stop_all)
if sys.platform != "win32":
    # The lock is held across a fork, so that the copy never sees a child that is half started.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_forget_children_after_fork
    )
