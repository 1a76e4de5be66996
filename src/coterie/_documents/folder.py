"""`Folder`: reading the files under one folder, for a caller that must not get beyond it."""

from __future__ import annotations

import os
import stat
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from pathlib import Path

from coterie._documents.content import Content, content_of
from coterie._documents.kinds import kind_by_content, kind_by_name, require_kind
from coterie._documents.limits import MAX_BYTES, MAX_TEXT_BYTES
from coterie._documents.readers import Text, Unreadable
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import fix_surrogates
from coterie._foundation.names import did_you_mean
from coterie._foundation.textfile import MIB, decode_text, is_unicode

# The refusal of a file that was never meant to be read ends in one of these.
NOT_DOCUMENTS = ("is a picture.", "is a binary file.")
# A misspelt path is compared with this many files, to suggest the right one.
_MAX_CANDIDATES = 500

# No platform has all of these flags.
_OPEN_FLAGS = (
    os.O_RDONLY
    | getattr(os, "O_NONBLOCK", 0)  # Opening a pipe must not block.
    | getattr(os, "O_NOFOLLOW", 0)  # A link that has just taken the file's place must not be followed.
    | getattr(os, "O_BINARY", 0)
)

# A file's size, the times of its last write and its last change, and its inode.
Stamp = tuple[int, int, int, int]

# Holding the last few documents keeps their text, for the next page or the next citation.
_lately_read: deque[Content] = deque(maxlen=2)


class NoSuchFile(ValueError):
    """A path leads to no file that is within reach."""


class NotReadableYet(ValueError):
    """A file cannot be read for a reason that may pass though the file stays the same."""


@dataclass(frozen=True, slots=True)
class Folder:
    """A folder whose files are named by relative paths, which may come from a model.

    No path leads out of it, even through a link, and none leads to a hidden file. A refusal is a ValueError,
    whose message is written for the model.

    Attributes:
        root: The folder's real path, with no link in it.
    """

    root: Path

    def list_files(self, subfolder: str, limit: int) -> list[str]:
        """Return the paths of the first `limit` files under a subfolder."""
        try:
            top = self._resolve(subfolder)
            os.scandir(top).close()  # A walk would take a folder that it cannot read for an empty one.
        except OSError as error:
            raise ValueError(f"Cannot read the folder {subfolder!r}: {error.strerror}.") from None
        return [path for path, _ in islice(self._walk(top), limit)]

    def first_files(self, limit: int) -> list[str]:
        """Return the paths of the first `limit` files in the whole folder, or none if it cannot be read."""
        return list(self.stamps(limit))

    def stamps(self, limit: int) -> dict[str, Stamp]:
        """Return the stamps of those files, by path."""
        return dict(islice(self._walk(self.root), limit))

    def plain_path(self, path: str) -> str:
        """Return a path as a listing has it, as far as that needs no link to be followed."""
        full_path = Path(os.path.normpath(Path(self.root, path.replace("\\", "/"))))
        return full_path.relative_to(self.root).as_posix() if full_path.is_relative_to(self.root) else path

    def read_text(self, path: str, *, warn: bool = True) -> Text:
        """Return the text of a file. With `warn`, log a warning if its encoding had to be guessed."""
        return self.text_in(path, self.read_bytes(path), warn=warn)

    def text_in(self, path: str, data: bytes, *, warn: bool = True) -> Text:
        """Do as `read_text` does, given the file's bytes."""
        if not kind_by_name(path) and (Path(path).suffix or not kind_by_content(data)):
            return Text([self._decode(path, data, warn)])
        try:
            content = content_of(data, require_kind(data, path, None))
            if content.kind.is_picture:
                raise Unreadable("is a picture.")
            _lately_read.append(content)
            return content.text()
        except ConfigError as error:  # A library is missing.
            raise NotReadableYet(f"{path}: {error.message}") from None
        except (ValueError, Unreadable) as error:
            raise ValueError(f"{path} {error}") from None

    def _decode(self, path: str, data: bytes, warn: bool) -> str:
        binary_file = f"{path} is a binary file."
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

    def read_bytes(self, path: str) -> bytes:
        limit = MAX_BYTES if kind_by_name(path) else MAX_TEXT_BYTES
        try:
            descriptor = os.open(self._resolve(path), _OPEN_FLAGS)
        except (FileNotFoundError, NotADirectoryError):
            hint = did_you_mean(path, self.first_files(_MAX_CANDIDATES))
            raise NoSuchFile(f"There is no file {path!r}. {hint}") from None
        except OSError as error:
            raise NotReadableYet(f"Cannot read {path!r}: {error.strerror}.") from None
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            os.close(descriptor)
            raise NoSuchFile(f"{path!r} is not a file.")
        with os.fdopen(descriptor, "rb") as file:
            data = file.read(limit + 1) if status.st_size <= limit else b""
        if max(status.st_size, len(data)) > limit:
            raise ValueError(f"{path} is over the limit of {limit // MIB} MiB.")
        return data

    def _resolve(self, path: str) -> Path:
        """Return where a path really leads, once every link is followed.

        Raises:
            ValueError: If it leads out of the folder, or to something hidden.
            OSError: If it leads nowhere.
        """
        if "\0" in path:
            raise NoSuchFile(f"There is no file {path!r}.")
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
            raise NoSuchFile(f"{path!r} is outside the folder. Give a path within it.")
        if any(_is_hidden(name) for name in real_path.relative_to(self.root).parts):
            raise NoSuchFile(f"{path!r} is hidden, and hidden files cannot be read.")

    def _walk(self, top: Path) -> Iterator[tuple[str, Stamp]]:
        """Yield the files under `top` that are within reach, in a fixed order. Each search does this."""
        top_prefix = "".join(f"{part}/" for part in top.relative_to(self.root).parts)
        folders = [(os.fspath(top), top_prefix)]
        while folders:
            folder, prefix = folders.pop()
            try:
                with os.scandir(folder) as listing:
                    entries = sorted(listing, key=attrgetter("name"))
            except OSError:
                continue
            subfolders = []
            for entry in entries:
                name = entry.name
                if name[0] == "." or not (name.isascii() or _is_valid_unicode(name)):
                    continue
                path = prefix + name
                try:
                    if entry.is_dir(follow_symlinks=False):
                        subfolders.append((entry.path, f"{path}/"))
                    elif entry.is_file() and (not entry.is_symlink() or self._resolve(path)):
                        status = entry.stat()
                        yield path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
                except (ValueError, OSError):  # It is a link that leads out of reach, or it has just gone.
                    continue
            folders += reversed(subfolders)


def real_folder(folder: str | Path) -> Path:
    """Return the folder's real path, or raise ValueError if there is no such folder."""
    if not str(folder).strip():
        raise ValueError(f"there is no folder {folder!r}.")
    # Unlike pathlib's, these functions do not raise for an unknown user or a circle of links.
    path = Path(os.path.realpath(os.path.expanduser(folder)))  # noqa: PTH111
    if not os.path.isdir(path):  # noqa: PTH112
        raise ValueError(f"there is no folder {path}.")
    return path


def _is_hidden(name: str) -> bool:
    return name.startswith(".")


def _is_valid_unicode(name: str) -> bool:
    """No model could name a file whose name is in another encoding, and no index could hold it."""
    return fix_surrogates(name) == name
