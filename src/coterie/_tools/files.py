"""`Files`: tools that list, read and search one folder, and cannot leave it."""

from __future__ import annotations

import asyncio
import builtins
import logging
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from coterie._documents.attachment import unchecked_attachment
from coterie._documents.folder import NOT_DOCUMENTS, Folder, real_folder
from coterie._documents.kinds import kind_by_name
from coterie._documents.passages import Passage
from coterie._foundation.counts import check_count
from coterie._foundation.errors import ConfigError
from coterie._foundation.extras import require_extra
from coterie._foundation.names import did_you_mean
from coterie._foundation.references import optional_reference
from coterie._foundation.terminal import escape_for_terminal
from coterie._team.frame import current_frame
from coterie._team.step_resources import current_step
from coterie._team.toolset import Toolset
from coterie._tools.file_pages import page_of
from coterie._tools.file_search import Found, contents_hash, describe_search, describe_unread, search_folder
from coterie._types.builtin_steps import builtin_step, reads_folder
from coterie._types.function import inspect_function
from coterie._types.model import Model
from coterie._types.tool import Tool, tool

if TYPE_CHECKING:
    from coterie._providers.embeddings import Embedder

T = TypeVar("T")

# A listing shows this many files.
MAX_LISTED = 500
# `search_files` returns this many passages, and `passages` at most the second number.
PASSAGES = 5
MAX_PASSAGES = 1000
# The first search of a large folder indexes it, so these tools get more seconds than others.
TIMEOUT = 3600.0

# What a model is told about each tool. Stored runs hold hashes of these texts, so they are fixed.
DESCRIPTIONS = {
    "list_files": "List the files, or those in one subfolder.",
    "read_file": "Read a text file by its path.",
    "search_files": "Find the lines in the files that best match some words.",
}


class Passages(list[Passage]):
    """What `Files.passages` returns: a list of `Passage`, the best first.

    Attributes:
        unread: Why each file that could not be searched was not, by its path.
    """

    unread: dict[str, str]


class Files(Toolset):
    """Read-only tools for the text files, PDFs, and Word and PowerPoint files under a folder.

    An agent gets `list_files`, `read_file` and `search_files`. Team code calls the same three as steps, as in
    `await ctx.step(files.read, "notes.md")`. No path leads out of the folder, even through a link, and hidden
    files, such as `.env`, are out of reach.

    Args:
        folder: The folder. In a team file, it is relative to that file.
        allow: The names of the only tools to offer. By default all three are offered.
        untrusted: Whether the files count as untrusted text. If so, once a run has used one of these tools,
            its sensitive calls need approval. This is true by default.
        embeddings: "local" or an OpenAI-compatible model, to search by meaning as well as by words.
        prefix: A text to put before the tools' names, so that one agent can have two folders.

    Raises:
        ConfigError: If there is no such folder, or `embeddings` names a model that cannot embed.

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
    embeddings: str | Model | None = Field(
        default=None, description='"local" or an OpenAI-compatible model, to search by meaning too.'
    )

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

        It returns a file's text, 12,000 characters to a page. For a PDF or a slide deck, `page` is the number
        of one of its own pages, and as many follow as fit. A picture is shown to a model that takes pictures.
        The call fails for a file that is missing, out of reach, of another kind or too large.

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

        It returns the five passages that match best, each after its place, as in `leave.md:3-8: text` or
        `contract.pdf, page 2: text`. It then names the files that could not be read.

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

    async def passages(self, query: str, k: int = PASSAGES) -> Passages:
        """Find the passages that best match a query. In team code this is a recorded step.

        Args:
            query: A question, or some words.
            k: The most passages to return.

        Returns:
            The passages, the best first, each with its `file`, `text`, `lines` and `page`. The list's
            `unread`
                names the files that could not be searched.

        Raises:
            ConfigError: If `query` is not text, or `k` is not from 1 to 1,000.

        Example:
            ```python
            import asyncio
            from pathlib import Path

            from coterie import Files

            Path("leave.md").write_text("Staff get 25 days of holiday.")
            for hit in asyncio.run(Files(".").passages("How long are the holidays?", k=3)):
                print(hit.file, hit.lines, hit.text)
            ```
        """
        if not isinstance(query, str):
            raise ConfigError(f"query is text, not {type(query).__name__}.")
        check_count("k", k, MAX_PASSAGES)
        search = self._with_flags(self._passages, "passages")
        frame = current_frame.get()
        found: Found
        if frame:
            step = inspect_function(search)
            found = await frame.step(step, [query, k], partial(search, query, k), returns=Found)
        else:
            found = await asyncio.to_thread(search, query, k)

        # A picture or a program in a folder is no surprise, and a document that cannot be read is.
        unexpected = [problem for problem in found["unread"].values() if not problem.endswith(NOT_DOCUMENTS)]
        if unexpected and frame:
            frame.note(f"Not searched: {describe_unread(unexpected)}", "warning", {})
        elif unexpected and unexpected != self._warned:
            self._warned[:] = unexpected
            logging.getLogger("coterie").warning(
                "Not searched: %s", escape_for_terminal(describe_unread(unexpected))
            )
        passages = Passages(found["passages"])
        passages.unread = found["unread"]
        return passages

    # The steps. A model is sent their parameters, and stored runs hold hashes of those, so they are
    # fixed. They stay methods so that a rerun tells one folder's steps from another's, by `_step_identity`.

    @reads_folder
    @builtin_step("9EwiKlV0kOLH")
    def _list(self, folder: str = "") -> str:
        paths = self._open_folder().list_files(folder, MAX_LISTED + 1)
        if not paths:
            return "There are no files."
        listing = "\n".join(paths[:MAX_LISTED])
        if len(paths) > MAX_LISTED:
            listing += f"\n[Only the first {MAX_LISTED} are shown. Name a subfolder.]"
        return listing

    @reads_folder
    @builtin_step("7dieBSw5CoF6")
    def _read(self, path: str, page: int = 1) -> str:
        folder = self._open_folder()
        kind = kind_by_name(path)
        if kind and kind.is_picture:
            picture = unchecked_attachment(folder.read_bytes(path), folder.plain_path(path))
            return optional_reference(picture)
        return page_of(folder.read_text(path), path, page)

    @reads_folder
    @builtin_step("Fz1wERhzagss")
    def _search(self, words: str) -> str:
        return describe_search(self._passages(words, PASSAGES))

    @reads_folder
    @builtin_step("passages 1")
    def _passages(self, query: str, k: int) -> Found:
        return search_folder(self._open_folder(), query, k, self._embedder)

    def _open_folder(self) -> Folder:
        """Return the folder. If a user's step is reading it, the run's citations may name its files."""
        step = current_step.get()
        if step and str(self.folder) not in step.folders:
            step.folders.append(str(self.folder))
        return Folder(Path(self.folder))

    def _search_basis(self, step_name: str, *, update: bool) -> str | None:
        """Return a hash of all that decides a search by meaning, which costs too much to make again.

        For any other step, return None. Without `update`, it is of the folder as it was last searched.
        """
        if not self._embedder or step_name not in ("_search", "_passages"):
            return None
        return f"{self._embedder.source} {contents_hash(Folder(Path(self.folder)), update=update)}"

    @cached_property
    def _embedder(self) -> Embedder | None:
        if not self.embeddings:
            return None
        from coterie._providers.embeddings import Embedder  # Most folders have no use for it.

        return Embedder(self.embeddings)

    @cached_property
    def _warned(self) -> builtins.list[str]:
        return []

    def _step_identity(self) -> Any:
        # Stored steps hold a hash of this mapping. Add a new field only when it is not at its default.
        return {
            "prefix": self.prefix,
            "folder": self.folder,
            "allow": self.allow,
            "untrusted": self.untrusted,
        } | ({"embeddings": self._embedder.source} if self._embedder else {})

    # The steps as tools

    @property
    def _only_reads(self) -> bool:
        return True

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
        return self._with_flags(method, name)

    def _with_flags(self, method: Callable[..., T], name: str) -> Tool[..., T]:
        return tool(
            method,
            name=self.prefix + name,
            description=DESCRIPTIONS.get(name, ""),
            idempotent=True,
            untrusted=self.untrusted,
            timeout=TIMEOUT,
        )

    def _allows(self, name: str) -> bool:
        return self.allow is None or name in self.allow

    @model_validator(mode="after")
    def _check_embeddings(self) -> Self:
        """Make the embedder now, so that a model that cannot embed is refused where it is written."""
        try:
            if self._embedder:
                require_extra("memory", "A search with embeddings", "numpy")
        except ConfigError as error:
            raise ValueError(f"embeddings: {error.message}") from None
        return self

    @field_validator("folder")
    @classmethod
    def _resolve_folder(cls, folder: str | Path) -> Path:
        return real_folder(folder)
