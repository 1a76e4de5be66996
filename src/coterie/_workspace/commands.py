"""Running one command in a directory, and stopping it at its limits."""

from __future__ import annotations

import asyncio
import json
import os
import shutil
import signal
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from coterie._foundation.cancellation import uninterrupted
from coterie._foundation.errors import ConfigError
from coterie._foundation.textfile import MIB
from coterie._workspace import limits
from coterie._workspace.directory import Directory
from coterie._workspace.paths import ROOT
from coterie._workspace.sandbox import SKILLS, command_environment, find_bubblewrap, sandbox_options

# The `timeout` program gives the first of these, and a shell gives the second for a killed command.
TIMED_OUT = 124
KILLED = 137

_CHECK_INTERVAL = 0.2
_LAST_OUTPUT_WAIT = 1.0
_MAX_COMMAND_BYTES = 100_000
# `ulimit` counts memory in KiB, and a file's size in blocks of 512 bytes. A file may just pass the
# workspace's limit, so that the command is told of that and not only killed.
_SCRIPT = 'ulimit -c 0; ulimit -d {memory} 2>/dev/null; ulimit -f {file_size}; "$0" -c "$1"; exit $?'


@dataclass(frozen=True, slots=True)
class CommandResult:
    """How a command in a `Workspace` ended.

    Attributes:
        exit_code: 0 for success. It is 124 if the command ran out of time, and 137 if it passed another
            limit.
        output: What it wrote to standard output and standard error, with a last line on any limit that it
            met.

    Example:
        ```python
        from coterie import CommandResult

        result = CommandResult(exit_code=1, output="1 failed")
        if result.exit_code:
            print(result.output)
        ```
    """

    exit_code: int
    output: str


def stopped(result: CommandResult, exit_code: int, reason: str) -> CommandResult:
    """Return a result with another exit code, and a last line that gives the reason."""
    return CommandResult(exit_code, f"{result.output.rstrip()}\n[{reason}]".lstrip())


class Confinement(NamedTuple):
    """What a command may use. `memory` is in bytes, and `skills` has each skill's folder by its name."""

    sandbox: bool
    network: bool
    mounts: Sequence[Path]
    skills: Mapping[str, Path]
    timeout: float
    memory: int
    import_paths: Sequence[str]


class _Stop(NamedTuple):
    exit_code: int
    reason: str


async def run_command(command: str, directory: Directory, confinement: Confinement) -> CommandResult:
    """Run a command to its end or to a limit. In a sandbox, none of its processes outlives this."""
    if "\0" in command or len(command.encode()) > _MAX_COMMAND_BYTES:
        raise ValueError(
            "A command is at most 100,000 bytes of text. Write a longer one to a file, and run that."
        )
    running = _RunningCommand(directory, confinement)
    try:
        await uninterrupted(running.start(command))
        stop = await running.wait()
    finally:
        await uninterrupted(running.end())
    result = CommandResult(running.exit_code, running.output.text())
    return stopped(result, *stop) if stop else result


class _Output:
    """The start and the end of what a command has printed."""

    def __init__(self) -> None:
        self.size = 0
        self._start = b""
        self._end = b""

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = limits.KEPT_AT_START - len(self._start)
        self._start += data[:room]
        self._end = (self._end + data[room:])[-limits.KEPT_AT_END :]

    def text(self) -> str:
        left_out = self.size - len(self._start) - len(self._end)
        gap = f"\n[{left_out:,} bytes of output are left out here.]\n" if left_out else ""
        return (self._start + gap.encode() + self._end).decode(errors="replace").replace("\0", "\ufffd")


class _RunningCommand(asyncio.SubprocessProtocol):
    def __init__(self, directory: Directory, confinement: Confinement) -> None:
        self.output = _Output()
        self.exit_code = KILLED
        self._directory = directory
        self._confinement = confinement
        self._info_file = directory.scratch / "sandbox.json"
        self._transport: asyncio.SubprocessTransport | None = None
        self._has_exited = asyncio.Event()
        self._has_closed_output = asyncio.Event()
        self._needs_attention = asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        self.output.add(data)
        if self.output.size > limits.MAX_OUTPUT_BYTES:
            self._needs_attention.set()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._has_closed_output.set()

    def process_exited(self) -> None:
        self._has_exited.set()
        self._needs_attention.set()

    async def start(self, command: str) -> None:
        """The loop's thread starts the process, since a sandbox dies with the thread that started it."""
        confinement = self._confinement
        directory = self._directory
        script = _SCRIPT.format(memory=confinement.memory // 1024, file_size=limits.MAX_BYTES // 512 + 1)
        shell = shutil.which("bash", path=os.defpath) or "/bin/sh"
        arguments = ["/bin/sh", "-c", script, shell, command]
        with self._info_file.open("wb") as info:
            if confinement.sandbox:
                program = await asyncio.to_thread(find_bubblewrap)
                options = sandbox_options(
                    directory.files,
                    directory.scratch,
                    network=confinement.network,
                    mounts=confinement.mounts,
                    skills=confinement.skills,
                )
                arguments = [program, "--info-fd", str(info.fileno()), *options, *arguments]
                environment = command_environment("/tmp", SKILLS, confinement.mounts)
            else:
                environment = self._unconfined_environment()
            root = Path(ROOT) if confinement.sandbox else directory.files
            if confinement.import_paths:
                environment["PYTHONPATH"] = os.pathsep.join(
                    str(root / path) for path in confinement.import_paths
                )
            self._transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: self,
                *arguments,
                stdin=asyncio.subprocess.DEVNULL,
                stderr=asyncio.subprocess.STDOUT,
                cwd=directory.files,
                env=environment,
                pass_fds=[info.fileno()] if confinement.sandbox else [],
                start_new_session=True,
            )

    def _unconfined_environment(self) -> dict[str, str]:
        if sys.platform == "win32":
            raise ConfigError("A workspace's commands need a POSIX shell. On Windows, run Coterie in WSL2.")
        home = self._directory.scratch / "home"
        skills = self._directory.scratch / "skills"
        for folder in (home, skills):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(exist_ok=True)
        for name, folder in self._confinement.skills.items():
            (skills / name).symlink_to(folder)
        environment = command_environment(str(home), str(skills), self._confinement.mounts)
        environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        return environment

    async def wait(self) -> _Stop | None:
        """Wait until the command has ended, or return why it must be stopped."""
        timeout = self._confinement.timeout
        deadline = time.monotonic() + timeout
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(_CHECK_INTERVAL, deadline - time.monotonic())):
                    await self._needs_attention.wait()
            if self._has_exited.is_set():
                return None
            if self.output.size > limits.MAX_OUTPUT_BYTES:
                return _Stop(
                    KILLED, f"Stopped, since it printed more than {limits.MAX_OUTPUT_BYTES // MIB} MiB."
                )
            if time.monotonic() >= deadline:
                return _Stop(TIMED_OUT, f"Stopped, since it ran for longer than {timeout:g} s.")
            excess = await asyncio.to_thread(self._find_excess)
            if excess:
                return _Stop(KILLED, f"Stopped, since it {excess}.")

    def _find_excess(self) -> str | None:
        """A limit on each process is set as it starts. These are the limits on all of them together."""
        sizes = self._memory_of_processes()
        if len(sizes) > limits.MAX_PROCESSES:
            return f"had more than {limits.MAX_PROCESSES} processes"
        if sum(sizes) > self._confinement.memory:
            return f"used more than {self._confinement.memory / 1e6:,.0f} MB of memory"
        try:
            self._directory.check_size()
        except limits.TooLarge as error:
            return f"made {error}"
        return None

    def _memory_of_processes(self) -> list[int]:
        """Return the bytes that each process in the sandbox has to itself."""
        sizes = []
        first = self._first_process()
        with suppress(OSError):
            root = Path(f"/proc/{first}/root")
            # Until the sandbox has been set up, that is the host's root.
            if first and (root / ROOT[1:]).samefile(self._directory.files):
                for status in root.glob("proc/[0-9]*/statm"):
                    with suppress(OSError):  # It has just ended.
                        _, resident, shared, *_ = map(int, status.read_bytes().split())
                        sizes.append((resident - shared) * os.sysconf("SC_PAGE_SIZE"))
        return sizes

    def _first_process(self) -> int | None:
        with suppress(OSError, ValueError, KeyError):
            return int(json.loads(self._info_file.read_bytes())["child-pid"])
        return None

    async def end(self) -> None:
        """Kill whatever is left, and wait until it has gone."""
        if self._transport is None:
            return
        first = self._first_process()
        with suppress(ProcessLookupError, PermissionError):
            if first is None:
                os.killpg(self._transport.get_pid(), signal.SIGKILL)
            elif not self._has_exited.is_set():
                os.kill(first, signal.SIGKILL)
        await self._has_exited.wait()
        # With no sandbox, a process that has left its group may keep the output open.
        with suppress(TimeoutError):
            async with asyncio.timeout(_LAST_OUTPUT_WAIT):
                await self._has_closed_output.wait()
        code = self._transport.get_returncode() or 0
        self.exit_code = code if code >= 0 else 128 - code
        self._transport.close()
