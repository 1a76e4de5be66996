"""`Folder`: reading the text files under one folder, for a caller that must not get beyond it."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.textfile import MIB, decode_text, is_unicode

# A misspelt path is compared with this many files, to suggest the right one.
_MAX_CANDIDATES = 500

# No platform has all of these flags.
_OPEN_FLAGS = (
    os.O_RDONLY
    | getattr(os, "O_NONBLOCK", 0)  # Opening a pipe must not block.
    | getattr(os, "O_NOFOLLOW", 0)  # A link that has just taken the file's place must not be followed.
    | getattr(os, "O_BINARY", 0)
)


@dataclass(frozen=True, slots=True)
class Folder:
    """A folder whose files are named by relative paths, which may come from a model.

    No path leads out of it, even through a link, and none leads to a hidden file. A refusal is a ValueError,
    whose message is written for the model.

    Attributes:
        root: The folder's real path, with no link in it.
        max_file_bytes: The size of the largest file that may be read.
    """

    root: Path
    max_file_bytes: int

    def list_files(self, subfolder: str, limit: int) -> list[str]:
        """Return the paths of the first `limit` files under a subfolder."""
        try:
            top = self._resolve(subfolder)
            os.scandir(top).close()  # A walk would take a folder that it cannot read for an empty one.
        except OSError as error:
            raise ValueError(f"Cannot read the folder {subfolder!r}: {error.strerror}.") from None
        return list(islice(self._walk(top), limit))

    def first_files(self, limit: int) -> list[str]:
        """Return the paths of the first `limit` files in the whole folder, or none if it cannot be read."""
        return list(islice(self._walk(self.root), limit))

    def read_text(self, path: str, *, warn: bool = True) -> str:
        """Return the text of a file. With `warn`, log a warning if its encoding had to be guessed."""
        data = self._read_bytes(path)
        binary_file = f"{path} is a binary file, and only text can be read."
        # These are refused before decoding, which would take time to guess an encoding and then warn of it.
        # A zero byte alone proves nothing, since UTF-16 is full of them.
        if data.startswith(b"%PDF") or (b"\0" in data and not is_unicode(data)):
            raise ValueError(binary_file)
        try:
            text = decode_text(data, path, warn=warn)
        except ConfigError as error:
            raise ValueError(error.message) from None
        if "\0" in text or text.startswith("%PDF"):
            raise ValueError(binary_file)
        return text

    def _read_bytes(self, path: str) -> bytes:
        try:
            descriptor = os.open(self._resolve(path), _OPEN_FLAGS)
        except (FileNotFoundError, NotADirectoryError):
            hint = did_you_mean(path, self.first_files(_MAX_CANDIDATES))
            raise ValueError(f"There is no file {path!r}. {hint}") from None
        except OSError as error:
            raise ValueError(f"Cannot read {path!r}: {error.strerror}.") from None
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise ValueError(f"{path!r} is not a file.")
        with os.fdopen(descriptor, "rb") as file:
            data = file.read(self.max_file_bytes + 1)
        if len(data) > self.max_file_bytes:
            raise ValueError(f"{path} is over the limit of {self.max_file_bytes // MIB} MiB.")
        return data

    def _resolve(self, path: str) -> Path:
        """Return where a path really leads, once every link is followed.

        Raises:
            ValueError: If it leads out of the folder, or to something hidden.
            OSError: If it leads nowhere.
        """
        full_path = Path(self.root, path.replace("\\", "/"))
        try:
            # Without `strict`, a circle of links ends the resolving, and the links after it stay unseen.
            real_path = Path(os.path.realpath(full_path, strict=True))
        except OSError:
            # A path that is out of reach gets the same answer whether or not anything is there.
            self._check_reach(path, Path(os.path.realpath(full_path)))
            raise
        self._check_reach(path, real_path)
        return real_path

    def _check_reach(self, path: str, real_path: Path) -> None:
        """Raise ValueError if `real_path`, to which `path` leads, is outside the folder or is hidden."""
        if not real_path.is_relative_to(self.root):
            raise ValueError(f"{path!r} is outside the folder. Give a path within it.")
        if any(_is_hidden(name) for name in real_path.relative_to(self.root).parts):
            raise ValueError(f"{path!r} is hidden, and hidden files cannot be read.")

    def _walk(self, top: Path) -> Iterator[str]:
        """Yield the paths of the files under `top` that are within reach, in a fixed order."""
        # `os.walk` enters no link to a folder, and only the subfolders that are left in its list.
        for parent, subfolders, file_names in os.walk(top):
            subfolders[:] = _sorted_visible(subfolders)
            for file_name in _sorted_visible(file_names):
                path = Path(parent, file_name).relative_to(self.root).as_posix()
                if self._is_file_within_reach(path):
                    yield path

    def _is_file_within_reach(self, path: str) -> bool:
        try:
            return self._resolve(path).is_file()
        except (ValueError, OSError):
            return False


def _is_hidden(name: str) -> bool:
    return name.startswith(".")


def _sorted_visible(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not _is_hidden(name))
