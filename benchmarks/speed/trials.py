"""Starts each measurement in a fresh process, and checks it against what the mock saw."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.server import mock

from .environments import python
from .lineup import ROOT, Contender
from .worker import REPLIES

# Not in the system's temporary folder, which may be in memory, where a sync costs nothing.
SCRATCH = ROOT / "benchmarks" / "tmp-speed"
SLOW_SECONDS = 10  # A measurement that takes longer than this is not repeated.
COLD_TRIALS = 7


class Job(NamedTuple):
    contender: Contender
    workload: str
    size: int
    stream: bool
    watches_loop: bool = False


def ask_mock(url, plan=None):
    request = f"{url}/tally"
    if plan is not None:
        request = urllib.request.Request(f"{url}/plan", json.dumps(plan).encode(), method="PUT")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as reply:
        return json.load(reply)


def launch(url, contender, order):
    """Run a worker. Return its result, with the seconds until it came and the bytes left in its store."""
    SCRATCH.mkdir(exist_ok=True)
    home = SCRATCH / f"home-{contender.name}"
    home.mkdir(exist_ok=True)
    # Nothing else is inherited: no real key, proxy or tracing setting.
    variables = {"PATH": os.defpath, "HOME": str(home), "PYTHONPATH": str(ROOT), "VARIANT": contender.variant}
    variables |= {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "mock", **contender.variables}
    variables["WORKLOAD"] = order.get("workload", "")
    command = [python(contender), "-m", "benchmarks.speed.worker", contender.name, json.dumps(order)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        result = None
        began = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, env=variables, **pipes) as process:
            for line in process.stdout:
                if line.startswith(b"RESULT "):
                    result = {
                        "elapsed": time.perf_counter() - began,
                        **json.loads(line.removeprefix(b"RESULT ")),
                    }
        if process.returncode or not result:
            sys.exit(f"{contender.label} failed: {order or 'rehearsal'}")
        files = [path for path in Path(folder, "store").rglob("*") if path.is_file()]
        return result | {"bytes": sum(path.stat().st_size for path in files)}


def rehearse(url, contender):
    """Run every workload tiny and unmeasured, and fail if the contender turns to any host but the mock."""
    ask_mock(url, {})
    launch(url, contender, {})


def check(job, count, replies, tally):
    """Assert that a contender did the work, going by the replies that it returned and the mock's tally."""
    if job.workload == "result":
        assert replies == ["Done."]
        return
    warm_ups = 0 if job.workload == "cold" else 1
    calls = count + warm_ups
    if job.workload == "chat":  # It also buys its summaries.
        assert calls <= tally["served"] <= 1.15 * calls, f"{tally['served']} requests for {calls} turns"
        return
    assert tally["served"] == calls, f"{tally['served']} requests, not {calls}"
    if job.workload not in ("cold", "disk"):  # In those two, each contender keeps its default.
        streamed = calls if job.stream else 0
        assert tally["streamed"] == streamed, f"{tally['streamed']} requests were streamed"
    if job.workload == "chunk":
        assert all(len(pieces) > job.size / 2 for pieces in replies), "the text did not come in chunks"
        replies = ["".join(pieces) for pieces in replies]
    assert tally["last"] in replies, "the last reply did not arrive whole"
    assert {len(reply) for reply in replies} == {len(tally["last"])}, "a reply did not arrive whole"
    if job.workload in ("fan", "runs", "appends", "rows"):
        assert len(set(replies)) == count, "replies are missing"
    if job.workload in ("step", "disk"):
        assert tally["chained"] == count - 1, "a prompt lacks the reply before it"
    if job.workload == "disk" and job.contender.variant not in ("list", "object"):
        assert tally["longest"] > (count - 1) * 1024, "the conversation did not grow"


def trial(url, job, profile=None):
    plans = {
        "fan": {"delay": 0.2},
        "runs": {"delay": 0.2},
        "chat": {"chunks": 4},
        "chunk": {"chunks": job.size, "chunk_size": 4},
    }
    # The mock bills no more input tokens than the shortest prompt has.
    ask_mock(url, {"prompt_tokens": 16, **plans.get(job.workload, {})})
    count = REPLIES if job.workload == "chunk" else job.size
    order = {"workload": job.workload, "count": count, "stream": job.stream, "profile": profile}
    order["watches_loop"] = job.watches_loop
    result = launch(url, job.contender, order)
    tally = ask_mock(url)
    print(f"{job.contender.key} {job.workload} {job.size}: {result['elapsed']:.1f} s", file=sys.stderr)
    check(job, count, result.pop("replies"), tally)
    return result | {"at_once": tally["most_active"]}


def side_by_side(jobs):
    """Run jobs in parallel. That suits bytes on disk, which are slow to write and unchanged by load."""

    def alone(job):
        with mock() as url:
            return trial(url, job)

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return dict(zip(jobs, pool.map(alone, jobs), strict=True))


def medians(url, jobs, trials):
    """Return each job's median figures. The jobs take turns, so that a busy spell falls on all of them."""
    taken = {job: [] for job in jobs}
    wanted = {"cold": max(trials, COLD_TRIALS), "disk": 1}
    for number in range(max(trials, COLD_TRIALS)):
        for job, results in taken.items():
            is_slow = bool(results) and results[0]["elapsed"] > SLOW_SECONDS
            if number < wanted.get(job.workload, trials) and not is_slow:
                results.append(trial(url, job))
    return {
        job: {name: statistics.median(result[name] for result in results) for name in results[0]}
        for job, results in taken.items()
    }
