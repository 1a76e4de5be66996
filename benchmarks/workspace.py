"""What recording a workspace adds to a command: python -m benchmarks.workspace."""

import asyncio
import random
import sqlite3
import statistics
import tempfile
import time
from contextlib import chdir, closing
from itertools import pairwise
from pathlib import Path

from coterie import Workspace, stream

FILES = 1000
FILE_BYTES = 4000
CHANGED = 10
COMMANDS = 30


def command(number):
    names = " ".join(f"{n % 20}/{n}.txt" for n in range(number * CHANGED, (number + 1) * CHANGED))
    return f"for name in {names}; do echo {number} >> $name; done"


def write_project():
    for number in range(FILES):
        file = Path(f"project/{number % 20}/{number}.txt")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(random.Random(number).randbytes(FILE_BYTES // 2).hex(), encoding="utf-8")


async def time_steps(commands, store):
    """Return the seconds from the end of each command's step to the end of the next, which has its commit."""
    workspace = Workspace("project")

    async def team(ctx, task):
        for each in commands:
            await ctx.step(workspace.run, each)

    ends = [
        time.perf_counter() async for event in stream(team, "", store=store) if event.type == "step_ended"
    ]
    return [later - earlier for earlier, later in pairwise(ends[1:])]


async def time_bare_commands():
    seconds = []
    for number in range(COMMANDS):
        start = time.perf_counter()
        process = await asyncio.create_subprocess_exec("bash", "-c", command(number), cwd="project")
        await process.wait()
        seconds.append(time.perf_counter() - start)
    return seconds


def stored_bytes(store):
    with closing(sqlite3.connect(store)) as database:
        return database.execute("SELECT sum(length(text)) FROM blobs").fetchone()[0]


async def main():
    write_project()
    await time_steps(["true"], "runs.db")
    before = stored_bytes("runs.db")
    steps = await time_steps([command(number) for number in range(COMMANDS)], "runs.db")
    grown = (stored_bytes("runs.db") - before) / COMMANDS
    bare = statistics.median(await time_bare_commands())
    print(f"The command alone: {bare * 1000:.0f} ms")
    print(
        f"Added as a step: median {(statistics.median(steps) - bare) * 1000:.0f} ms, at most "
        f"{(max(steps) - bare) * 1000:.0f} ms"
    )
    print(
        f"The store grew by {grown:,.0f} bytes a command, for {CHANGED * FILE_BYTES:,} bytes of changed files"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        asyncio.run(main())
