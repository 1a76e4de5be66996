"""`Workspace`: tools that change a run's own copy of a folder, and run commands in it."""

from __future__ import annotations

import asyncio
import os
import sys
from collections.abc import Callable, Coroutine, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import ByteSize, Field, TypeAdapter, field_validator

from coterie._documents.folder import real_folder
from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.redaction import redact
from coterie._store import Store
from coterie._team.frame import Frame
from coterie._team.toolset import Toolset
from coterie._types.builtin_steps import builtin_step
from coterie._types.effects import Step
from coterie._types.events import StepEnded
from coterie._types.tool import Tool, tool
from coterie._workspace import file_tools
from coterie._workspace.commands import CommandResult, Confinement
from coterie._workspace.open_copy import open_copy
from coterie._workspace.opening import store_path
from coterie._workspace.paths import ROOT
from coterie._workspace.sandbox import find_bubblewrap
from coterie._workspace.source import list_folder
from coterie._workspace.turns import perform_in_turn

T = TypeVar("T")
ToolName = Literal["list_files", "read_file", "search_files", "write_file", "edit_file", "run_command"]
_AsyncTool = Tool[..., Coroutine[Any, Any, T]]

# What a model is told about each tool. Stored runs hold hashes of these texts, so they are fixed.
DESCRIPTIONS: dict[ToolName, str] = {
    "list_files": "List the workspace's files, or those in one folder.",
    "read_file": "Read a text file in the workspace.",
    "search_files": "Find the lines in the workspace's files that hold some text, in any letter case.",
    "write_file": "Create a file in the workspace, or replace all of it.",
    "edit_file": "Replace the text `old`, which must stand exactly once in the file, with `new`.",
    "run_command": (
        "Run a shell command at the top of the workspace. Only the workspace's files last from one command "
        "to the next."
    ),
}
# A step has this many seconds to write the files out and to read them back, beside any command's own time.
_TIME_FOR_FILES = 600.0
_MIN_MEMORY = 10**7


class Workspace(Toolset):
    """Tools that read and change a run's own copy of a folder, and run commands in a sandbox there.

    An agent gets `list_files`, `read_file`, `search_files`, `write_file`, `edit_file` and `run_command`. Team
    code calls them as steps. The files are recorded with each step, so they outlast a crash. The folder
    itself is written only by `coterie apply`.

    Args:
        folder: The folder to copy, without its `.env` files, `.git` and what git ignores. In a team file, it
            is relative to that file. By default the workspace begins empty.
        network: Whether commands can reach the network, and with it every service on this machine.
        mounts: Further files and folders that commands may read, at the paths that they have here.
        timeout: The most seconds that a command may take.
        memory: The most memory that a command may use, as a text such as "500 MB", or in bytes.
        sandbox: With False, commands run without bubblewrap, and can do whatever you can.
        allow: The names of the only tools to offer. By default all six are offered.
        untrusted: Whether the files and the commands' output count as untrusted text. If so, once a run has
            read any, its sensitive calls need approval. A command with the network or no sandbox is one.
        prefix: A text to put before the tools' names, so that one agent can have two workspaces.

    Raises:
        ConfigError: If there is no such folder or mount. A run raises it if the folder is too large, or if
            there is no sandbox.

    Example:
        ```python
        from pathlib import Path

        from coterie import Context, Workspace, run_sync

        Path("project").mkdir()
        workspace = Workspace("project")


        async def take_note(ctx: Context, text: str) -> str:
            await ctx.step(workspace.write, "notes.md", text)
            return await ctx.step(workspace.read, "notes.md")


        print(run_sync(take_note, "Buy tea.").output)
        ```
    """

    _positional = ("folder",)

    folder: str | Path | None = Field(
        default=None, kw_only=False, description="The folder to copy; by default it begins empty."
    )
    network: bool = Field(default=False, description="Whether commands can reach the network.")
    mounts: Sequence[str | Path] = Field(default=(), description="Files and folders that commands may read.")
    timeout: float = Field(default=60, gt=0, description="The most seconds that a command may take.")
    memory: str | int = Field(default="2 GB", description="The most memory that a command may use.")
    sandbox: bool = Field(default=True, description="With false, commands can do whatever you can.")
    allow: Sequence[ToolName] | None = Field(
        default=None, description="The only tools to offer; by default all."
    )
    untrusted: bool = Field(default=True, description="Whether its text makes sensitive calls need approval.")

    @property
    def read(self) -> _AsyncTool[str]:
        """The step `read(path)`, which returns the whole text of a file, with plain newlines."""
        return self._as_tool("read_file", self._read_whole)

    @property
    def write(self) -> _AsyncTool[str]:
        """The tool `write_file`, which is called as `write(path, text)`. It makes any missing folders."""
        return self._as_tool("write_file", self._write)

    @property
    def edit(self) -> _AsyncTool[str]:
        """The tool `edit_file`, which is called as `edit(path, old, new)`. `old` must match just once."""
        return self._as_tool("edit_file", self._edit)

    @property
    def run(self) -> _AsyncTool[CommandResult]:
        """The tool `run_command`, which is called as `run(command)`, and returns a `CommandResult`."""
        return self._as_tool("run_command", self._run)

    @property
    def list(self) -> _AsyncTool[str]:
        """The tool `list_files`, which is called as `list(folder="")`. It returns up to 500 paths."""
        return self._as_tool("list_files", self._list)

    @property
    def search(self) -> _AsyncTool[str]:
        """The tool `search_files`, which is called as `search(text, folder="")`. It returns lines."""
        return self._as_tool("search_files", self._search)

    # The steps. A model is sent their parameters, and stored runs hold hashes of those, so they are fixed.

    @builtin_step("workspace list 1")
    async def _list(self, folder: str = "") -> str:
        return file_tools.list_files(await open_copy(), folder)

    @builtin_step("workspace read 1")
    async def _read(self, path: str, page: int = 1) -> str:
        return await file_tools.read_page(await open_copy(), path, page)

    @builtin_step("workspace read whole 1")
    async def _read_whole(self, path: str) -> str:
        return await file_tools.read_text(await open_copy(), path)

    @builtin_step("workspace search 1")
    async def _search(self, text: str, folder: str = "") -> str:
        return await file_tools.search_files(await open_copy(), text, folder)

    @builtin_step("workspace write 1")
    async def _write(self, path: str, text: str) -> str:
        return await file_tools.write_file(await open_copy(), path, text)

    @builtin_step("workspace edit 1")
    async def _edit(self, path: str, old: str, new: str) -> str:
        return await file_tools.edit_file(await open_copy(), path, old, new)

    @builtin_step("workspace run 1")
    async def _run(self, command: str) -> CommandResult:
        copy = await open_copy()
        skills = {name: skill.folder for name, skill in copy.files.skills.items()}
        mounts = [Path(mount) for mount in self.mounts]
        memory = _in_bytes(self.memory)
        confinement = Confinement(
            self.sandbox, self.network, mounts, skills, self.timeout, memory, self._import_paths()
        )
        if redact(command) != command:
            raise ValueError("That command holds a key, so it was not run.")
        return await copy.run(command, confinement)

    def _import_paths(self) -> Sequence[str]:
        """Return the parts of the folder that Python imports from, as after `pip install -e`."""
        paths = [Path(path) for path in sys.path if path and not Path(path).is_relative_to(sys.prefix)]
        return [
            str(path.relative_to(self.folder))
            for path in paths
            if self.folder and path.is_relative_to(self.folder)
        ]

    def _step_identity(self) -> Any:
        # Stored steps hold a hash of this. The folder is left out, since each step's hash covers its files.
        return [self.network, self.sandbox, self.timeout, _in_bytes(self.memory), self.mounts]

    # The steps as tools

    @property
    def _only_reads(self) -> bool:
        return not any(map(self._allows, ("write_file", "edit_file", "run_command")))

    def _tools(self) -> Sequence[Callable[..., Any]]:
        by_name: dict[ToolName, Callable[..., Any]] = {
            "list_files": self._list,
            "read_file": self._read,
            "search_files": self._search,
            "write_file": self._write,
            "edit_file": self._edit,
            "run_command": self._run,
        }
        return [self._as_tool(name, method) for name, method in by_name.items() if self._allows(name)]

    def _as_tool(self, name: ToolName, method: Callable[..., T]) -> Tool[..., T]:
        if not self._allows(name):
            raise ConfigError(
                f"{name!r} is not among the allowed tools. {did_you_mean(name, self.allow or ())}"
            )
        reaches_outside = name == "run_command" and (self.network or not self.sandbox)
        return tool(
            method,
            name=self.prefix + name,
            description=DESCRIPTIONS[name],
            idempotent=not reaches_outside,
            sensitive=reaches_outside,
            untrusted=self.untrusted and name not in ("write_file", "edit_file"),
            timeout=self.timeout + _TIME_FOR_FILES,
        )

    def _allows(self, name: str) -> bool:
        return self.allow is None or name in self.allow

    async def _perform_step(self, frame: Frame, step: Step) -> StepEnded:
        return await perform_in_turn(frame, step, Path(self.folder) if self.folder else None, self.prefix)

    async def _check_before_run(self, store: Store) -> None:
        if self.sandbox and self._allows("run_command"):
            await asyncio.to_thread(find_bubblewrap)
        if self.folder:
            await asyncio.to_thread(list_folder, Path(self.folder), store_path(store))

    # Checking the fields

    @field_validator("folder")
    @classmethod
    def _resolve_folder(cls, folder: str | Path | None) -> Path | None:
        return None if folder is None else real_folder(folder)

    @field_validator("mounts", mode="before")
    @classmethod
    def _one_mount_as_list(cls, mounts: Any) -> Any:
        return [mounts] if isinstance(mounts, str | Path) else mounts

    @field_validator("mounts")
    @classmethod
    def _resolve_mounts(cls, mounts: Sequence[str | Path]) -> tuple[Path, ...]:
        paths = tuple(Path(os.path.abspath(os.path.expanduser(mount))) for mount in mounts)  # noqa: PTH100, PTH111
        for path in paths:
            if not path.exists():
                raise ValueError(f"there is no {path}.")
            if path == path.parent or path.is_relative_to(ROOT):
                raise ValueError(f"{path} cannot be mounted, since commands see the workspace as {ROOT}.")
        return paths

    @field_validator("memory")
    @classmethod
    def _check_memory(cls, memory: str | int) -> str | int:
        try:
            is_valid = _in_bytes(memory) >= _MIN_MEMORY
        except ValueError:
            is_valid = False
        if not is_valid:
            raise ValueError(f'should be 10 MB or more, written like "2 GB", not {memory!r:.40}.')
        return memory


@cache
def _in_bytes(memory: str | int) -> int:
    return int(TypeAdapter(ByteSize).validate_python(memory))
