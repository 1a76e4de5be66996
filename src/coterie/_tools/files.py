"""`Files`: tools that list, read and search one folder, and cannot leave it."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, field_validator

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.textfile import MIB
from coterie._team.toolset import Toolset
from coterie._tools.folder import Folder
from coterie._tools.line_search import search_lines
from coterie._types.builtin_steps import builtin_step, reads_folder
from coterie._types.tool import Tool, tool

# A larger file than this is neither read nor searched.
MAX_BYTES = 8 * MIB
# A listing shows this many files.
MAX_LISTED = 500
# A search reads this many files.
MAX_SEARCHED = 10_000
# One call of `read_file` returns this many characters.
PAGE_CHARS = 12_000

# What a model is told about each tool. Stored runs hold hashes of these texts, so they are fixed.
DESCRIPTIONS = {
    "list_files": "List the files, or those in one subfolder.",
    "read_file": "Read a text file by its path.",
    "search_files": "Find the lines in the files that best match some words.",
}


class Files(Toolset):
    """Read-only tools for the text files under a folder.

    An agent gets `list_files`, `read_file` and `search_files`. Team code calls the same three as steps, as in
    `await ctx.step(files.read, "notes.md")`. No path leads out of the folder, even through a link, and hidden
    files, such as `.env`, are out of reach.

    Args:
        folder: The folder. In a team file, it is relative to that file.
        allow: The names of the only tools to offer. By default all three are offered.
        untrusted: Whether the files count as untrusted text. If so, once a run has used one of these tools,
            its sensitive calls need approval. This is true by default.
        prefix: A text to put before the tools' names, so that one agent can have two folders.

    Raises:
        ConfigError: If there is no such folder.

    Example:
        ```python
        from pathlib import Path

        from coterie import Agent, Files, run_sync

        Path("handbook").mkdir()
        Path("handbook/leave.md").write_text("Staff get 25 days of holiday.")

        agent = Agent("helpdesk", "Answer from the handbook.", tools=[Files("handbook")])
        print(run_sync(agent, "How much holiday do I get?").output)
        ```
    """

    _positional = ("folder",)

    folder: str | Path = Field(kw_only=False, description="In a team file, relative to that file.")
    allow: Sequence[Literal["list_files", "read_file", "search_files"]] | None = Field(
        default=None, description="The only tools to offer; by default all."
    )
    untrusted: bool = Field(default=True, description="Whether its text makes sensitive calls need approval.")

    @property
    def list(self) -> Tool[..., str]:
        """The tool `list_files`, which is called as `list(folder="")`.

        It returns the paths of the first 500 files under the folder, or under a subfolder, one to a line.

        Raises:
            ConfigError: If `allow` leaves this tool out.

        Example:
            ```python
            from pathlib import Path

            from coterie import Files

            Path("notes.md").write_text("Buy tea.")
            print(Files(".").list())
            ```
        """
        return self._as_tool("list_files", self._list)

    @property
    def read(self) -> Tool[..., str]:
        """The tool `read_file`, which is called as `read(path, page=1)`.

        It returns a file's text, 12,000 characters to a page. The call fails for a file that is missing, out
        of reach, binary or over 8 MiB.

        Raises:
            ConfigError: If `allow` leaves this tool out.

        Example:
            ```python
            from pathlib import Path

            from coterie import Context, Files, run_sync

            Path("notes.md").write_text("Buy tea.")
            files = Files(".")


            async def show(ctx: Context, path: str) -> str:
                return await ctx.step(files.read, path)


            print(run_sync(show, "notes.md").output)
            ```
        """
        return self._as_tool("read_file", self._read)

    @property
    def search(self) -> Tool[..., str]:
        """The tool `search_files`, which is called as `search(words)`.

        It returns the ten lines that match best, each as `path:line: text`, from the first 10,000 files.

        Raises:
            ConfigError: If `allow` leaves this tool out.

        Example:
            ```python
            from pathlib import Path

            from coterie import Files

            Path("leave.md").write_text("Staff get 25 days of holiday.")
            print(Files(".").search("holidays"))
            ```
        """
        return self._as_tool("search_files", self._search)

    # The three steps. A model is sent their parameters, and stored runs hold hashes of those, so they are
    # fixed. They stay methods so that a rerun tells one folder's steps from another's, by `_step_identity`.

    @reads_folder
    @builtin_step("9EwiKlV0kOLH")
    def _list(self, folder: str = "") -> str:
        paths = self._folder.list_files(folder, MAX_LISTED + 1)
        if not paths:
            return "There are no files."
        listing = "\n".join(paths[:MAX_LISTED])
        if len(paths) > MAX_LISTED:
            listing += f"\n[Only the first {MAX_LISTED} are shown. Name a subfolder.]"
        return listing

    @reads_folder
    @builtin_step("7dieBSw5CoF6")
    def _read(self, path: str, page: int = 1) -> str:
        text = self._folder.read_text(path)
        last_page = max(math.ceil(len(text) / PAGE_CHARS), 1)
        if not 1 <= page <= last_page:
            raise ValueError(f"{path} has no page {page}. Its last is {last_page}.")
        start = (page - 1) * PAGE_CHARS
        page_text = text[start : start + PAGE_CHARS]
        if last_page > 1:
            page_text += f"\n[Page {page} of {last_page}. Ask for another with `page`.]"
        return page_text or "[The file is empty.]"

    @reads_folder
    @builtin_step("Fz1wERhzagss")
    def _search(self, words: str) -> str:
        return search_lines(self._folder, words, MAX_SEARCHED)

    @property
    def _folder(self) -> Folder:
        return Folder(Path(self.folder), MAX_BYTES)

    def _step_identity(self) -> Any:
        # Stored steps hold a hash of this mapping. Add a new field only when it is not at its default.
        return {
            "prefix": self.prefix,
            "folder": self.folder,
            "allow": self.allow,
            "untrusted": self.untrusted,
        }

    # The steps as tools

    def _tools(self) -> Sequence[Callable[..., Any]]:
        methods: dict[str, Callable[..., str]] = {
            "list_files": self._list,
            "read_file": self._read,
            "search_files": self._search,
        }
        return [self._as_tool(name, method) for name, method in methods.items() if self._allows(name)]

    def _as_tool(self, name: str, method: Callable[..., str]) -> Tool[..., str]:
        if not self._allows(name):
            hint = did_you_mean(name, self.allow or ())
            raise ConfigError(f"{name!r} is not among the allowed tools. {hint}")
        return tool(
            method,
            name=self.prefix + name,
            description=DESCRIPTIONS[name],
            idempotent=True,
            untrusted=self.untrusted,
        )

    def _allows(self, name: str) -> bool:
        return self.allow is None or name in self.allow

    @field_validator("folder")
    @classmethod
    def _resolve_folder(cls, folder: str | Path) -> Path:
        """Return the folder's real path, or raise ValueError if there is no such folder."""
        if not str(folder).strip():
            raise ValueError(f"there is no folder {folder!r}.")
        # Unlike pathlib's, these functions do not raise for an unknown user or a circle of links.
        path = Path(os.path.realpath(os.path.expanduser(folder)))  # noqa: PTH111
        if not os.path.isdir(path):  # noqa: PTH112
            raise ValueError(f"there is no folder {path}.")
        return path
