"""One measurement, in the contender's own environment. It prints its result as a line of JSON."""

import asyncio
import json
import os
import sys
import time
from functools import cache
from importlib import import_module
from pathlib import Path

REPLIES = 10  # The chunk workload has this many, since one reply is over too soon to time.
TICK = 0.005


def peak_mib():
    # `ru_maxrss` would not do, since it starts at the parent's peak.
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(status.split("VmHWM:")[1].split()[0]) / 1024


def stay_on_loopback(event, arguments):
    """End the process if it turns to another host. A library that phones home would swallow an error."""
    if event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        print(f"Stopped before reaching {host}.", file=sys.stderr, flush=True)
        os._exit(1)


@cache
def records(kilobytes):
    """Return about this much JSON, as a query would: many small records."""
    return [
        {"id": number, "name": f"Customer {number}", "note": os.urandom(20).hex(), "total": number / 4}
        for number in range(10 * kilobytes)
    ]


async def watch_loop(stalls):
    """Note how late each turn of the event loop comes."""
    while True:
        began = time.perf_counter()
        await asyncio.sleep(TICK)
        stalls.append(time.perf_counter() - began - TICK)


async def perform(contender, workload, folder, count, stream):
    """Run a workload, and return the replies that it ends with."""
    folder = Path(folder).absolute()
    folder.mkdir()
    match workload:
        case "cold":
            return [await contender.cold(folder)]
        case "step":
            return [await contender.step(folder, count, stream)]
        case "fan" | "runs" | "chat" | "appends" | "rows":
            return await getattr(contender, workload)(folder, count, stream)
        case "result":
            return await contender.result(folder, records(count))
        case "disk":
            return [await contender.disk(folder, count)]
        case "chunk":
            return [await contender.chunk(folder) for _ in range(count)]


async def measure(contender, workload, count, stream, profile, watches_loop):
    if workload != "cold":
        await perform(contender, workload, "warm-up", 1, stream)
    if workload == "result":
        records(count)
    stalls = [0.0]
    watcher = asyncio.create_task(watch_loop(stalls)) if watches_loop else None
    if profile:
        profiler = import_module("cProfile").Profile()
        profiler.enable()
    wall_start = time.perf_counter()
    cpu_start = time.process_time()
    main_thread_start = time.thread_time()
    replies = await perform(contender, workload, "store", count, stream)
    figures = {
        "wall": time.perf_counter() - wall_start,
        "cpu": time.process_time() - cpu_start,
        "mib": peak_mib(),
        "main": time.thread_time() - main_thread_start,
        "stall": max(stalls),
    }
    if watcher:
        watcher.cancel()
    if profile:
        profiler.dump_stats(profile)
    print(f"\nRESULT {json.dumps(figures | {'replies': replies})}", flush=True)


async def rehearse(contender):
    for workload in ("cold", "step", "fan", "chunk", "disk"):
        await perform(contender, workload, workload, 2, True)
    print("\nRESULT {}", flush=True)


async def main(contender, job):
    async with import_module("benchmarks.speed.contenders").CLEANUP:
        if job:
            await measure(contender, **job)
        else:
            await rehearse(contender)


if __name__ == "__main__":
    job = json.loads(sys.argv[2])
    if not job:
        sys.addaudithook(stay_on_loopback)  # A hook slows everything, so only a rehearsal has it.
    asyncio.run(main(import_module(f"benchmarks.speed.contenders.{sys.argv[1]}"), job))
