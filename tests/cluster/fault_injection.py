"""A batch on three workers through every fault, audited at the mock. The benchmark runs it at full size."""

import json
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from tests.support.journals import until
from tests.support.model_server import Say, prompt

CALLS_PER_RUN = 3

TEAM = """
model: openai-chat:mock
agents: {a: &own {prompt: '{input}'}, b: *own, c: *own}
team: {pipeline: [a, b, c]}
"""


def write_team(name):
    Path(f"{name}.yaml").write_text(TEAM, encoding="utf-8")


def batch_command(name, rows, workers, *options):
    """Write a file of this many rows, and return the command that has the workers run a team on them."""
    lines = ["text", *(f"row{n}" for n in range(rows))]
    Path(f"{name}.csv").write_text("\n".join(lines), encoding="utf-8")
    files = [f"{name}.yaml", f"{name}.csv", "--task", "text", "--out", f"{name}.jsonl"]
    return [sys.executable, "-m", "coterie", "batch", *files, "-q", *options, *workers.options]


def read_results(name):
    return [json.loads(line) for line in Path(f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]


class Call(NamedTuple):
    at: float
    worker: str


def run_batch_through_faults(server, postgres, temporal, workers, rows, slots):
    """Kill one worker, freeze another and restart both servers during a batch. Return what that cost."""
    # The cap is what the runs need, and one call for each slot that a fault can hit.
    cap = CALLS_PER_RUN * rows + 8 * slots
    calls_by_prompt = defaultdict(list)

    def reply(body):
        calls_by_prompt[prompt(body)].append(Call(time.time(), _latest_worker(server)))
        return Say(prompt(body) + "+", delay=0.3)

    def wait_for_progress(share):
        until(lambda: len(calls_by_prompt) >= share * CALLS_PER_RUN * rows or batch.poll() is not None, 600)
        return time.time()

    server.says(reply)
    write_team("faults")
    to_kill, to_freeze, _ = workers.start("faults.yaml", "--concurrency", str(slots), count=3)
    options = ["--budget", f"{cap} calls", "--concurrency", str(3 * slots)]
    with subprocess.Popen(batch_command("faults", rows, workers, *options)) as batch:
        try:
            killed_at = wait_for_progress(0.1)
            to_kill.kill()
            workers.start("faults.yaml", "--concurrency", str(slots))

            wait_for_progress(0.25)
            until(lambda: _latest_worker(server) == "1")
            frozen_at, stranded_lengths = _freeze_until_taken_over(to_freeze, postgres)

            postgres_down_at = wait_for_progress(0.6)
            postgres.restart()

            temporal_down_at = wait_for_progress(0.75)
            temporal.restart()
            temporal_up_at = time.time()
            assert batch.wait(900) == 0
        finally:
            batch.kill()

    results = [(row["status"], row["output"]) for row in read_results("faults")]
    assert results == [("done", f"row{n}+++") for n in range(rows)]
    assert len(server.requests) <= cap

    # Once it woke, the frozen worker wrote nothing to the runs that it had lost.
    assert stranded_lengths
    assert stranded_lengths.items() <= _journal_lengths(postgres).items()

    # Only a call that was in flight at a fault is repeated. A call is in flight from its request until its
    # reply is committed, and the effects of Temporal's absence last a while.
    fault_spans = [(at - 1.5, at + 0.5) for at in (killed_at, frozen_at, postgres_down_at)]
    fault_spans.append((temporal_down_at - 1.5, temporal_up_at + 15))
    repeats = [calls for calls in calls_by_prompt.values() if len(calls) > 1]
    for calls in repeats:
        for lost_call in calls[:-1]:
            assert any(start <= lost_call.at <= end for start, end in fault_spans), (repeats, fault_spans)

    takeovers = [calls[1].at - killed_at for calls in repeats if calls[0].worker == "0"]
    return {
        "requests": len(server.requests),
        "cap": cap,
        "repeated": len(repeats),
        "stranded": len(stranded_lengths),
        "takeover": max(takeovers, default=None),
    }


def _freeze_until_taken_over(worker, postgres):
    """Freeze a worker until others have finished its runs. Return when it froze, and those runs' lengths."""

    def unfinished_runs(condition="true"):
        rows = postgres.sql(f"SELECT number FROM coterie.runs WHERE status <> 'done' AND {condition}")
        return {number for (number,) in rows}

    worker.send_signal(signal.SIGSTOP)
    frozen_at = time.time()
    time.sleep(3)  # By then the other workers have finished the runs that they had begun.
    stranded = unfinished_runs(f"ticket < {frozen_at}")
    until(lambda: unfinished_runs().isdisjoint(stranded), 60, 0.5)
    time.sleep(max(frozen_at + 12 - time.time(), 0))  # The worker is to wake to tasks that have lapsed.
    lengths = _journal_lengths(postgres)
    worker.send_signal(signal.SIGCONT)
    return frozen_at, {number: lengths[number] for number in stranded}


def _latest_worker(server):
    """Return the number of the worker that made the latest call, which it sends as its API key."""
    return server.headers[-1]["Authorization"][-1]


def _journal_lengths(postgres):
    return dict(postgres.sql("SELECT run, count(*) FROM coterie.events GROUP BY run"))
