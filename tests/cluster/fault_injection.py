"""A batch on three workers through every fault, audited at the mock. The benchmark runs it at full size."""

import json
import signal
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from tests.support.journals import until
from tests.support.model_server import Say, prompt

CALLS = 3  # a run


def write_team(name):
    agents = "agents: {a: &own {prompt: '{input}'}, b: *own, c: *own}"
    Path(f"{name}.yaml").write_text(
        f"model: openai-chat:mock\n{agents}\nteam: {{pipeline: [a, b, c]}}", encoding="utf-8"
    )


def batch_command(name, rows, workers, *more):
    Path(f"{name}.csv").write_text("\n".join(["text", *(f"row{n}" for n in range(rows))]), encoding="utf-8")
    files = f"{name}.yaml", f"{name}.csv", "--task", "text", "--out", f"{name}.jsonl"
    return [sys.executable, "-m", "coterie", "batch", *files, "-q", *more, *workers.options]


def results(name):
    return [json.loads(line) for line in Path(f"{name}.jsonl").read_text(encoding="utf-8").splitlines()]


def ordeal(server, postgres, temporal, workers, rows, slots):
    """The cap is what the runs need, and one call for each slot that a fault can hit."""
    asked, cap = defaultdict(list), CALLS * rows + 8 * slots

    def reply(body):
        asked[prompt(body)].append((time.time(), server.headers[-1]["Authorization"][-1]))
        return Say(prompt(body) + "+", delay=0.3)

    def reached(share):
        until(lambda: len(asked) >= share * CALLS * rows or batch.poll() is not None, 600)
        return time.time()

    def lengths():
        return dict(postgres.sql("SELECT run, count(*) FROM coterie.events GROUP BY run"))

    server.says(reply)
    write_team("ordeal")
    killed, frozen, _ = workers.start("ordeal.yaml", "--concurrency", str(slots), count=3)
    command = batch_command(
        "ordeal", rows, workers, "--budget", f"{cap} calls", "--concurrency", str(3 * slots)
    )
    with subprocess.Popen(command) as batch:
        try:
            faults = [reached(0.1)]
            killed.kill()
            workers.start("ordeal.yaml", "--concurrency", str(slots))
            reached(0.25)
            until(lambda: server.headers[-1]["Authorization"][-1] == "1")
            frozen.send_signal(signal.SIGSTOP)
            faults.append(time.time())
            begun = f"SELECT number FROM coterie.runs WHERE status <> 'done' AND ticket < {faults[-1]}"
            time.sleep(3)  # by when the other workers have finished theirs
            stranded = [number for (number,) in postgres.sql(begun)]
            unfinished = "SELECT number FROM coterie.runs WHERE status <> 'done'"
            until(lambda: {number for (number,) in postgres.sql(unfinished)}.isdisjoint(stranded), 60, 0.5)
            time.sleep(max(faults[-1] + 12 - time.time(), 0))  # so that it wakes to tasks that have lapsed
            before = lengths()
            frozen.send_signal(signal.SIGCONT)
            faults.append(reached(0.6))
            postgres.restart()
            faults.append(reached(0.75))
            temporal.restart()
            back = time.time()
            assert batch.wait(900) == 0
        finally:
            batch.kill()
    assert [(each["status"], each["output"]) for each in results("ordeal")] == [
        ("done", f"row{n}+++") for n in range(rows)
    ]
    assert len(server.requests) <= cap
    after = lengths()
    assert stranded and all(after[number] == before[number] for number in stranded)
    repeats = [calls for calls in asked.values() if len(calls) > 1]
    # A call is in flight from its request until its reply is committed. Temporal's absence lasts a while.
    spans = [(at - 1.5, at + 0.5) for at in faults[:-1]] + [(faults[-1] - 1.5, back + 15)]
    assert all(
        any(start <= at <= end for start, end in spans) for calls in repeats for at, _ in calls[:-1]
    ), (repeats, faults)
    takeovers = [calls[1][0] - faults[0] for calls in repeats if calls[0][1] == "0"]
    return {
        "requests": len(server.requests),
        "cap": cap,
        "repeated": len(repeats),
        "stranded": len(stranded),
        "takeover": max(takeovers, default=None),
    }
