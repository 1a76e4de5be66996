"""What the tests of workspaces share."""

import shutil
from pathlib import Path

import pytest

from coterie import Agent, run
from coterie._store import open_store
from coterie._types.run import record_of
from coterie._workspace.changes import load_copies
from coterie._workspace.tree import load_contents
from coterie.testing import ScriptedModel

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="bubblewrap is not installed")

# Each command is cut off easily, and running one twice on the same files would show.
BUILDER = """
from coterie import Workspace

workspace = Workspace("project")

async def NAME(ctx, rounds):
    for number in range(int(rounds)):
        await ctx.step(workspace.write, f"notes/{number % 7}.txt", f"round {number}\\n")
        command = (
            f"echo begun {number} >> log; cat notes/* > sum{number % 3}; rm -f sum{(number + 1) % 3}; sleep "
            "0.02; "
            f"cksum log >> log; printf '\\\\0{number}' >> binary; chmod +x binary; ln -sf sum{number % 3} "
            "latest"
        )
        assert (await ctx.step(workspace.run, command)).exit_code == 0
    return await ctx.step(workspace.read, "log")
"""


def project(files=(), folder="project"):
    """Write files, given by path, into a folder, and return it."""
    Path(folder).mkdir(exist_ok=True)
    for path, content in dict(files).items():
        file = Path(folder, path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Path(folder)


def on_disk(folder):
    """Return all that is under a folder: a link's target, or a file's bytes and whether it can be run."""
    return {
        path.relative_to(folder).as_posix(): (
            path.readlink() if path.is_symlink() else (path.read_bytes(), bool(path.stat().st_mode & 0o100))
        )
        for path in Path(folder).rglob("*")
        if path.is_symlink() or path.is_file()
    }


async def files_of(finished):
    """Return the bytes of each file in a run's one workspace."""
    async with open_store(None) as store:
        [copy] = await load_copies(store, record_of(finished))
        return await load_contents(store, copy.tree.entries)


async def use(tools, *calls, task="Work.", **options):
    """Have an agent make calls, one to a reply. Return the run, and what the model was told of each."""
    model = ScriptedModel(*calls, "Done.")
    agent = Agent("worker", tools=tools if isinstance(tools, list) else [tools], max_turns=50)
    finished = await run(agent, task, model=model, **options)
    messages = model.requests[-1].messages if model.requests else ()
    return finished, [result.text for message in messages for result in message.results]


async def shell(workspace, *commands):
    """Run commands from team code, and return their results."""

    async def team(ctx, task):
        return [await ctx.step(workspace.run, command) for command in commands]

    return (await run(team, "Work.")).output
