"""Hearing from Python which files a step uses. Nothing is installed until a step of the user's first runs.

An audit hook hears of each file that is opened, listed, moved or removed. Asking whether a file exists
raises no audit event, so the `stat` behind `os.path.exists` and `Path.exists` is wrapped.
"""

from __future__ import annotations

import genericpath
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from coterie._fingerprint.file_watch import FileWatch
from coterie._fingerprint.project import COTERIE_FOLDER, is_installed_file, is_standard_file, is_users_file

_IGNORED_PATH = re.compile(r"^/(proc|sys|dev)/|(^|[\\/])(__pycache__|\.coterie|\.cache)([\\/]|$)")
# These parts of Coterie call a step, or read files for it. Any other is using the store or a model.
_COTERIE_CALLERS = (f"{COTERIE_FOLDER}_executors", f"{COTERIE_FOLDER}_tools")
# These read code, for an import or a traceback.
_CODE_READERS = ("importlib._bootstrap", "importlib._bootstrap_external", "zipimport", "linecache")
_PATTERN_SEARCHERS = ("glob", "pathlib")
_MAX_FRAMES = 200

# A step that starts a run encloses that run's steps, so there may be several.
_current: ContextVar[tuple[FileWatch, ...]] = ContextVar("coterie_file_watches", default=())
_running: set[FileWatch] = set()
_in_hook = threading.local()


class _Caller(NamedTuple):
    """The code that is using a file."""

    codes: list[CodeType]
    """The user's functions that are running."""
    is_direct: bool
    """Whether no library stands between them and the file."""
    searches_by_pattern: bool


@contextmanager
def reporting_to(watch: FileWatch) -> Iterator[None]:
    """Tell a watch of the files that this task uses, and that the threads which it starts do."""
    _install()
    enclosing = _current.get()
    _current.set((*enclosing, watch))
    _running.add(watch)
    try:
        yield
    finally:
        _running.discard(watch)
        _current.set(enclosing)


@contextmanager
def unreported() -> Iterator[None]:
    """Keep the files that this thread uses from counting as a step's."""
    was_active = getattr(_in_hook, "is_active", False)
    _in_hook.is_active = True
    try:
        yield
    finally:
        _in_hook.is_active = was_active


@cache
def _install() -> None:
    sys.addaudithook(_audit)
    # The functions of `os.path` stay the same objects, since programs import, compare and pickle them.
    vars(genericpath)["os"] = _OsWithReportedStat()
    original_stat = Path.stat

    @wraps(original_stat)
    def stat(self: Path, **options: Any) -> os.stat_result:
        _audit("stat", (self,))
        return original_stat(self, **options)

    Path.stat = stat  # type: ignore[method-assign]


class _OsWithReportedStat:
    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)

    def stat(self, path: Any, **options: Any) -> os.stat_result:
        _audit("stat", (path,))
        return os.stat(path, **options)  # noqa: PTH116


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    # Python calls this for every audit event in the process, so the first test is the cheapest.
    if event not in _HANDLERS or not _running or getattr(_in_hook, "is_active", False):
        return
    watches = [watch for watch in _current.get() if watch in _running]
    if not watches and threading.current_thread() is threading.main_thread():
        return
    with unreported(), suppress(Exception):  # An error here would become the error of the user's own call.
        caller = _find_caller(sys._getframe(1))
        if caller is None:
            return
        if not _current.get():
            # A thread of a pool does not get its starter's context, so it is known by the code that it runs.
            watches = [watch for watch in list(_running) if any(code in watch.codes for code in caller.codes)]
        for watch in watches:
            _HANDLERS[event](watch, arguments, caller)


def _find_caller(frame: FrameType | None) -> _Caller | None:
    """Return who is using a file, or None if it is Python's importer or Coterie itself."""
    codes: list[CodeType] = []
    first_outside = ""  # The innermost file of code that is not of the standard library.
    searches_by_pattern = False
    for _ in range(_MAX_FRAMES):
        if frame is None:
            break
        file = frame.f_code.co_filename
        module = str(frame.f_globals.get("__name__"))
        if module in _CODE_READERS and not codes:
            return None
        if is_users_file(file):
            codes.append(frame.f_code)
        elif file.startswith(_COTERIE_CALLERS[0]):
            break
        elif not first_outside and _is_coteries_own_use(file):
            return None
        if not first_outside and is_standard_file(file):
            is_search = module.startswith(_PATTERN_SEARCHERS) and frame.f_code.co_name not in (
                "iterdir",
                "walk",
            )
            searches_by_pattern = searches_by_pattern or is_search
        elif not first_outside and file != __file__:
            first_outside = file
        frame = frame.f_back
    return _Caller(codes, not first_outside or is_users_file(first_outside), searches_by_pattern)


def _is_coteries_own_use(file: str) -> bool:
    return file.startswith(COTERIE_FOLDER) and not file.startswith(_COTERIE_CALLERS) and file != __file__


def _path_of(given: Any, watch: FileWatch, caller: _Caller) -> str | None:
    """Return the path of a file that counts. A library's own files do not."""
    if isinstance(given, int):
        return None
    path = os.fsdecode("." if given is None else given)
    if _IGNORED_PATH.search(path):
        return None
    if caller.is_direct:
        return path
    is_librarys = is_installed_file(path) or is_standard_file(path)
    is_setting = path.startswith(("/etc/", "/usr/", f"{Path.home()}{os.sep}."))
    return None if is_librarys or (is_setting and not path.startswith(watch.project.folder)) else path


def _on_open(watch: FileWatch, arguments: tuple[Any, ...], caller: _Caller) -> None:
    path = _path_of(arguments[0], watch, caller)
    if path is None:
        return
    flags = arguments[2]
    replaces = bool(flags & (os.O_TRUNC | os.O_EXCL))
    if not flags & os.O_WRONLY and not replaces:
        watch.read(path, caller.codes)
    if flags & (os.O_WRONLY | os.O_RDWR):
        watch.write(path, replaces=replaces)


def _on_stat(watch: FileWatch, arguments: tuple[Any, ...], caller: _Caller) -> None:
    path = _path_of(arguments[0], watch, caller)
    if path is not None and (caller.is_direct or not Path(path).is_absolute()):
        watch.test(path, caller.codes)


def _on_list(watch: FileWatch, arguments: tuple[Any, ...], caller: _Caller) -> None:
    path = _path_of(arguments[0], watch, caller)
    if path is not None:
        watch.list(path, by_pattern=caller.searches_by_pattern)


def _on_glob(watch: FileWatch, arguments: tuple[Any, ...], caller: _Caller) -> None:
    folders, _, name = os.fsdecode(arguments[0]).replace(os.sep, "/").rpartition("/")
    watch.patterns.append(f"*/{name}" if re.search(r"[*?\[]", folders) else name)


def _on_path_glob(watch: FileWatch, arguments: tuple[Any, ...], caller: _Caller) -> None:
    _on_glob(watch, arguments[1:], caller)


def _on_recursive_glob(watch: FileWatch, arguments: tuple[Any, ...], caller: _Caller) -> None:
    _on_glob(watch, (f"**/{arguments[1]}",), caller)


def _on_change(watch: FileWatch, arguments: tuple[Any, ...], caller: _Caller) -> None:
    """Note a file or a folder that is made or removed, unless it is named relative to an open folder."""
    path = _path_of(arguments[0], watch, caller)
    if path is not None and arguments[-1] in (None, -1):
        watch.write(path, replaces=True)


def _on_rename(watch: FileWatch, arguments: tuple[Any, ...], caller: _Caller) -> None:
    source, target, source_folder, target_folder = arguments
    _on_change(watch, (source, source_folder), caller)
    _on_change(watch, (target, target_folder), caller)


def _on_connect(watch: FileWatch, arguments: tuple[Any, ...], caller: _Caller) -> None:
    name = os.fsdecode(arguments[0])
    if name in ("", ":memory:") or "mode=memory" in name or name.startswith("file::memory:"):
        return
    path = _path_of(unquote(urlsplit(name).path) if name.startswith("file:") else name, watch, caller)
    if path is not None:
        watch.open_database(path, caller.codes)


def _on_subprocess(watch: FileWatch, arguments: tuple[Any, ...], caller: _Caller) -> None:
    watch.has_subprocess = True


_HANDLERS: dict[str, Callable[[FileWatch, tuple[Any, ...], _Caller], None]] = {
    "open": _on_open,
    "stat": _on_stat,
    "os.listdir": _on_list,
    "os.scandir": _on_list,
    "glob.glob": _on_glob,
    "pathlib.Path.glob": _on_path_glob,
    "pathlib.Path.rglob": _on_recursive_glob,
    "os.mkdir": _on_change,
    "os.rmdir": _on_change,
    "os.remove": _on_change,
    "os.rename": _on_rename,
    "sqlite3.connect": _on_connect,
    "subprocess.Popen": _on_subprocess,
    "os.system": _on_subprocess,
}
