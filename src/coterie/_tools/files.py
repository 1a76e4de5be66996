"""`Files`: tools that list, read and search one folder, and cannot leave it."""

from __future__ import annotations

import heapq
import math
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.textfile import decode_text
from coterie._team.toolset import Toolset
from coterie._types.builtin_steps import builtin_step
from coterie._types.tool import Tool, tool

MAX_BYTES = 8 * 2**20  # of one file
MAX_LISTED, MAX_SEARCHED, MAX_FOUND = 500, 10_000, 10
PAGE, EXCERPT = 12_000, 300  # characters

# What a model is told about each tool. Stored runs hold hashes of these texts, so they are fixed.
DESCRIPTIONS = {
    "list_files": "List the files, or those in one subfolder.",
    "read_file": "Read a text file by its path.",
    "search_files": "Find the lines in the files that best match some words.",
}


class Files(Toolset):
    """Read-only tools for the text files under a folder. Hidden files, such as `.env`, are out of reach.

    Team code calls them as steps: `await ctx.step(files.read, "notes.md")`. Raises `ConfigError` if there is
    no such folder.
    """

    _positional = ("folder",)

    folder: str | Path = Field(kw_only=False, description="In a team file, relative to that file.")
    allow: Sequence[Literal["list_files", "read_file", "search_files"]] | None = Field(
        default=None, description="The only tools to offer; by default all."
    )
    untrusted: bool = Field(default=True, description="Whether its text makes sensitive calls need approval.")

    @field_validator("folder")
    @classmethod
    def _exists(cls, folder: str | Path) -> Path:
        path = Path(os.path.realpath(os.path.expanduser(folder)))  # noqa: PTH111
        if not str(folder).strip() or not os.path.isdir(path):  # noqa: PTH112
            raise ValueError(f"there is no folder {path if str(folder).strip() else repr(folder)}.")
        return path

    @property
    def list(self) -> Tool[..., str]:
        """`list(folder="")`: the paths of the files, one to a line."""
        return self._tool(self._list, "list_files")

    @property
    def read(self) -> Tool[..., str]:
        """`read(path, page=1)`: a file's text, 12,000 characters at a time."""
        return self._tool(self._read, "read_file")

    @property
    def search(self) -> Tool[..., str]:
        """`search(words)`: the ten lines that match best, each as `path:line: text`."""
        return self._tool(self._search, "search_files")

    def _tools(self) -> Sequence[Callable[..., Any]]:
        methods: dict[str, Any] = {
            "list_files": self._list,
            "read_file": self._read,
            "search_files": self._search,
        }
        return [
            self._tool(each, name)
            for name, each in methods.items()
            if self.allow is None or name in self.allow
        ]

    def _tool(self, method: Callable[..., str], name: str) -> Tool[..., str]:
        if self.allow is not None and name not in self.allow:
            raise ConfigError(f"{name!r} is not among the allowed tools. {did_you_mean(name, self.allow)}")
        return tool(
            method,
            name=self.prefix + name,
            description=DESCRIPTIONS[name],
            idempotent=True,
            untrusted=self.untrusted,
        )

    def _step_identity(self) -> Any:
        # Stored steps hold a hash of this mapping. Add a new field only when it is not at its default.
        return {
            "prefix": self.prefix,
            "folder": self.folder,
            "allow": self.allow,
            "untrusted": self.untrusted,
        }

    @builtin_step("9EwiKlV0kOLH")
    def _list(self, folder: str = "") -> str:
        try:
            os.scandir(top := self._inside(folder)).close()
        except OSError as error:
            raise ValueError(f"Cannot read the folder {folder!r}: {error.strerror}.") from None
        names = [*islice(self._walk(top), MAX_LISTED + 1)]
        more = [f"[Only the first {MAX_LISTED} are shown. Name a subfolder.]"] * (len(names) > MAX_LISTED)
        return "\n".join(names[:MAX_LISTED] + more) or "There are no files."

    @builtin_step("7dieBSw5CoF6")
    def _read(self, path: str, page: int = 1) -> str:
        text = self._text(path)
        pages = max(math.ceil(len(text) / PAGE), 1)
        if not 1 <= page <= pages:
            raise ValueError(f"{path} has no page {page}. Its last is {pages}.")
        more = f"\n[Page {page} of {pages}. Ask for another with `page`.]" if pages > 1 else ""
        return text[(page - 1) * PAGE : page * PAGE] + more or "[The file is empty.]"

    @builtin_step("Fz1wERhzagss")
    def _search(self, words: str) -> str:
        # Without its ending, a word finds its other forms too.
        found = re.findall(r"\w+", words.casefold())[:32] or words.casefold().split()[:32]
        stems = {re.sub(r"(?<=\w{3})(ing|ed|es|s)$", "", word) for word in found}
        counts, lines, skipped = Counter[str](), 0, []
        alike: dict[frozenset[str], Any] = {}  # lines with the same stems score the same, so few are kept
        names = [*islice(self._walk(Path(self.folder)), MAX_SEARCHED + 1)]
        for name in names[:MAX_SEARCHED]:
            try:
                text = self._text(name)
            except (ValueError, OSError):
                skipped.append(name)
                continue
            for number, line in enumerate(text.split("\n"), 1):
                folded, lines = line.casefold(), lines + 1
                if held := frozenset([stem for stem in stems if stem in folded]):
                    counts.update(held)
                    if len(kept := alike.setdefault(held, [])) < MAX_FOUND:
                        at = max(folded.index(max(sorted(held), key=len)) - EXCERPT // 2, 0)
                        kept.append(f"{name}:{number}: {line[at:][:EXCERPT].strip()}")
        rarity = {stem: math.log(1 + lines / count) for stem, count in counts.items()}
        best = heapq.nlargest(MAX_FOUND, alike, key=lambda held: math.fsum(rarity[stem] for stem in held))
        shown = [line for held in best for line in alike[held]][:MAX_FOUND] or ["Nothing matches."]
        if skipped:
            some = ", ".join(skipped[:5]) + ", ..." * (len(skipped) > 5)
            shown.append(f"[Not searched, as too large or not Unicode text: {some}]")
        if len(names) > MAX_SEARCHED:
            shown.append(f"[Only the first {MAX_SEARCHED:,} files were searched.]")
        return "\n".join(shown)

    def _inside(self, path: str) -> Path:
        """Where a path really leads, once every link is followed."""
        given = Path(self.folder, path.replace("\\", "/"))
        try:
            # Without `strict`, a circle of links ends the resolving, and the links after it stay unseen.
            real, problem = Path(os.path.realpath(given, strict=True)), None
        except OSError as error:
            real, problem = Path(os.path.realpath(given)), error
        if not real.is_relative_to(self.folder):
            raise ValueError(f"{path!r} is outside the folder. Give a path within it.")
        if any(part.startswith(".") for part in real.relative_to(self.folder).parts):
            raise ValueError(f"{path!r} is hidden, and hidden files cannot be read.")
        if problem:
            raise problem
        return real

    def _walk(self, top: Path) -> Iterator[str]:
        for parent, folders, files in os.walk(top):  # which enters no link to a folder
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            for file in sorted(name for name in files if not name.startswith(".")):
                name = Path(parent, file).relative_to(self.folder).as_posix()
                try:
                    if self._inside(name).is_file():
                        yield name
                except (ValueError, OSError):
                    continue

    def _text(self, path: str) -> str:
        # A pipe must not block, and a link that has just taken the file's place must not be followed.
        flags = os.O_RDONLY | sum(getattr(os, name, 0) for name in ("O_NONBLOCK", "O_NOFOLLOW", "O_BINARY"))
        try:
            descriptor = os.open(self._inside(path), flags)
        except (FileNotFoundError, NotADirectoryError):
            hint = did_you_mean(path, islice(self._walk(Path(self.folder)), MAX_LISTED))
            raise ValueError(f"There is no file {path!r}. {hint}") from None
        except OSError as error:
            raise ValueError(f"Cannot read {path!r}: {error.strerror}.") from None
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise ValueError(f"{path!r} is not a file.")
        with os.fdopen(descriptor, "rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB.")
        try:
            text = decode_text(data, path)
        except ConfigError as error:
            if b"\0" not in data and not data.startswith(b"%PDF"):
                raise ValueError(error.message) from None
            text = "\0"
        if "\0" in text or text.startswith("%PDF"):
            raise ValueError(f"{path} is a binary file, and only text can be read.")
        return text
