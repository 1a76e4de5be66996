"""Calls of `run_sync` share one event loop, so that tools can share an async client."""

import asyncio
import contextvars
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from coterie import run_sync
from coterie._foundation.blocking import block_on


async def running_loop():
    return asyncio.get_running_loop()


def test_a_connection_serves_later_calls_from_any_thread_and_from_a_notebook():
    ours, theirs = socket.socketpair()
    streams = []

    async def read(task: str) -> str:
        if not streams:
            streams.extend(await asyncio.open_connection(sock=ours))
        theirs.sendall(f"{task}\n".encode())
        line = await streams[0].readline()
        if task == "last":
            streams[1].close()
            await streams[1].wait_closed()
        return line.decode().strip()

    async def notebook_cell():
        return run_sync(read, "notebook").output

    with theirs, ThreadPoolExecutor(1) as pool:
        assert run_sync(read, "first").output == "first"
        assert pool.submit(run_sync, read, "thread").result().output == "thread"
        assert pool.submit(asyncio.run, notebook_cell()).result() == "notebook"
        assert run_sync(read, "last").output == "last"


def test_a_call_within_a_call_gets_a_loop_of_its_own():
    def outer(task: str) -> str:
        return run_sync(lambda task: task.upper(), task).output

    assert run_sync(outer, "hi").output == "HI"


def test_each_call_sees_its_callers_context():
    user = contextvars.ContextVar("user")

    async def read():
        return user.get()

    for name in ("ann", "bo"):
        user.set(name)
        assert block_on(read, keep_loop=True) == name


def test_an_interrupted_call_never_goes_on_in_the_next():
    ended = []

    async def interrupted(times):
        try:
            for _ in range(times):
                asyncio.get_running_loop().call_soon(signal.raise_signal, signal.SIGINT)
            await asyncio.sleep(600)
        finally:
            ended.append(times)

    loop = block_on(running_loop, keep_loop=True)
    for times, is_kept in [(1, True), (2, False)]:
        with pytest.raises(KeyboardInterrupt):
            block_on(lambda: interrupted(times), keep_loop=True)  # noqa: B023
        assert ended[-1] == times
        assert (block_on(running_loop, keep_loop=True) is loop) == is_kept


def test_work_that_a_run_leaves_behind_ends_with_it():
    log = []
    left = []

    async def linger(generation):
        try:
            await asyncio.sleep(600)
        finally:
            await asyncio.sleep(0)
            log.append(generation)
            if generation == "parent":
                left.append(asyncio.create_task(linger("child")))

    def in_thread():
        time.sleep(0.02)
        log.append("thread")

    async def start(task: str) -> None:
        loop = asyncio.get_running_loop()
        left.append(loop.call_later(600, log.append, "timer"))
        left.append(asyncio.create_task(linger("parent")))
        left.append(loop.run_in_executor(None, in_thread))

    loop = block_on(running_loop, keep_loop=True)
    run_sync(start, "x")
    assert sorted(log) == ["child", "parent", "thread"]
    assert left[0].cancelled()
    assert block_on(running_loop, keep_loop=True) is loop


def test_a_connection_pools_own_tasks_go_on(monkeypatch):
    monkeypatch.setattr("coterie._foundation.leftovers._UPKEEP_PACKAGES", [__name__.partition(".")[0]])
    jobs = asyncio.Queue()

    async def worker():
        return await asyncio.wait_for(jobs.get(), 600)

    async def finish():
        jobs.put_nowait("job")
        return await task

    async def start():
        return [asyncio.create_task(worker())]

    [task] = block_on(start, keep_loop=True)
    assert block_on(finish, keep_loop=True) == "job"


FORKS = """
import asyncio, multiprocessing, os, sys
from concurrent.futures import ProcessPoolExecutor
from coterie import Agent, ConfigError, run_sync

left = []

async def linger():
    try:
        await asyncio.sleep(600)
    finally:
        print("tidied", flush=True)

async def start(task: str) -> str:
    left.append(asyncio.create_task(linger()))
    return task

def shout(task: str) -> str:
    return task.upper()

run_sync(start, "x")
with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
    print(pool.submit(run_sync, shout, "pool").result().output)
    print(isinstance(pool.submit(Agent, "a", max_turns=0).exception(), ConfigError), flush=True)
if os.fork() == 0:
    sys.exit()
os.wait()
print(run_sync(shout, "parent").output)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_leaves_the_parents_loop_working():
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORKS]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.stderr == ""
    assert done.stdout.split() == ["tidied", "POOL", "True", "PARENT"]
