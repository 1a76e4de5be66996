"""`OpenCopy`: a workspace's files as one step finds them, and what that step does to them."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping

from coterie._foundation.errors import ConfigError
from coterie._team.step_resources import StepResources, current_resources, current_step
from coterie._types.effects import StepFiles
from coterie._workspace.commands import KILLED, CommandResult, Confinement, run_command, stopped
from coterie._workspace.directory import Directory
from coterie._workspace.limits import TooLarge, check_size
from coterie._workspace.tree import Blobs, Entry, Tree, load_contents, load_tree


class _Kept:
    """What one step leaves for the next in this process. The store can replace either."""

    def __init__(self) -> None:
        self.tree: Tree | None = None
        self.directory: Directory | None = None


class OpenCopy:
    """Get one from `open_copy`.

    Attributes:
        tree: The files before the step.
    """

    def __init__(self, tree: Tree, files: StepFiles, resources: StepResources, kept: _Kept) -> None:
        self.tree = tree
        self.files = files
        self._resources = resources
        self._kept = kept

    async def contents(self, entries: Mapping[str, Entry]) -> dict[str, bytes]:
        return await load_contents(self._resources.store, entries)

    def record(self, entries: Mapping[str, Entry], contents: Blobs) -> None:
        """Have these files stored with the step's result. `contents` has the new ones. Raises `TooLarge`."""
        check_size(len(entries), sum(entry.size for entry in entries.values()))
        after = self.tree.followed_by(entries)
        if after is not self.tree:
            self.files.blobs = after.blobs_beyond(self.tree, contents)
            self.files.after = after.id
            self._kept.tree = after

    async def run(self, command: str, confinement: Confinement) -> CommandResult:
        """Run a command, and record the files as it leaves them."""
        # If this is cut off, nobody knows what the directory holds, so the next command gets a new one.
        directory = self._kept.directory or await self._new_directory()
        self._kept.directory = None
        lacking = await self.contents(directory.lacks(self.tree))
        await asyncio.to_thread(directory.write, self.tree, lacking)
        result = await run_command(command, directory, confinement)
        contents: Blobs = {}
        try:
            self.record(await asyncio.to_thread(directory.read, contents), contents)
        except (TooLarge, OSError) as error:
            await asyncio.to_thread(directory.close)
            problem = (
                f"it left {error}"
                if isinstance(error, TooLarge)
                else f"they cannot be read: {error.strerror}"
            )
            return stopped(result, KILLED, f"Its changes to the files were undone, since {problem}.")
        self._kept.directory = directory
        if directory.has_removed_key:
            return stopped(
                result, result.exit_code, "It wrote a key to a file, which now has [key] in its place."
            )
        return result

    async def _new_directory(self) -> Directory:
        directory = await asyncio.to_thread(Directory)
        self._resources.cleanup.push_async_callback(asyncio.to_thread, directory.close)
        return directory


async def open_copy() -> OpenCopy:
    """Return the files of the workspace whose tool is the running step."""
    resources = current_resources.get()
    step = current_step.get()
    if resources is None or step is None or step.files is None:
        raise ConfigError(
            "A workspace's tool must be a step of its own. Give the workspace to an agent, or in team code "
            "write `await ctx.step(workspace.run, command)`."
        )
    kept = resources.opened.setdefault((_Kept, step.files.copy), _Kept())
    if kept.tree is None or kept.tree.id != step.files.before:
        kept.tree = await load_tree(resources.store, step.files.before)
    return OpenCopy(kept.tree, step.files, resources, kept)
