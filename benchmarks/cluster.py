"""Real PostgreSQL and Temporal on loopback: 1,000 runs through every fault, and how workers add up."""

import os
import subprocess
import tempfile
import time
from contextlib import chdir

from tests.cluster.fault_injection import batch_command, run_batch_through_faults, write_team
from tests.cluster.servers import Postgres, Temporal, Workers
from tests.support.model_server import Say, Server


def runs_per_second(server, daemons, name, *, worker_count, slots, latency, rows):
    """Return a batch's rate, from its first request to its last reply."""
    request_times = []

    def reply(body):
        request_times.append(time.monotonic())
        return Say("Done.", delay=latency)

    server.says(reply)
    write_team(name)
    with Workers(*daemons) as workers:
        workers.start(f"{name}.yaml", "--concurrency", str(slots), count=worker_count)
        options = ["--concurrency", str(2 * worker_count * slots), "--budget", f"{3 * rows} calls"]
        subprocess.run(batch_command(name, rows, workers, *options), check=True, capture_output=True)
    return rows / (request_times[-1] + latency - request_times[0])


def main():
    with Server() as server, Postgres() as postgres, Temporal() as temporal:
        os.environ["OPENAI_BASE_URL"] = server.url
        daemons = (postgres, temporal)
        with Workers(*daemons) as workers:
            print(
                "1,000 runs through the faults:",
                run_batch_through_faults(server, *daemons, workers, rows=1000, slots=10),
            )

        one = runs_per_second(server, daemons, "slow1", worker_count=1, slots=5, latency=1.0, rows=30)
        three = runs_per_second(server, daemons, "slow3", worker_count=3, slots=5, latency=1.0, rows=90)
        print(
            f"At 1 s a call: {one:.2f} runs a second on one worker, {three:.2f} on three: x{three / one:.2f}"
        )

        quick = runs_per_second(server, daemons, "quick", worker_count=3, slots=10, latency=0, rows=300)
        print(f"With instant replies: {quick:.1f} runs a second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main()
