"""Real PostgreSQL and Temporal on loopback: 1,000 runs through every fault, and how workers add up."""

import os
import subprocess
import tempfile
import time
from contextlib import chdir

from tests.cluster.fault_injection import batch_command, ordeal, write_team
from tests.cluster.servers import Postgres, Temporal, Workers
from tests.support.model_server import Say, Server


def rate(server, servers, name, count, slots, latency, rows):
    """Runs a second, from the first request to the last reply."""
    times = []
    server.says(lambda body: times.append(time.monotonic()) or Say("Done.", delay=latency))
    write_team(name)
    with Workers(*servers) as workers:
        workers.start(f"{name}.yaml", "--concurrency", str(slots), count=count)
        command = batch_command(
            name, rows, workers, "--concurrency", str(2 * count * slots), "--budget", f"{3 * rows} calls"
        )
        subprocess.run(command, check=True, capture_output=True)
    return rows / (times[-1] + latency - times[0])


def main():
    with Server() as server, Postgres() as postgres, Temporal() as temporal:
        os.environ["OPENAI_BASE_URL"], servers = server.url, (postgres, temporal)
        with Workers(*servers) as workers:
            print("1,000 runs through the faults:", ordeal(server, *servers, workers, rows=1000, slots=10))
        one, three = (rate(server, servers, f"slow{count}", count, 5, 1.0, 30 * count) for count in (1, 3))
        print(
            f"At 1 s a call: {one:.2f} runs a second on one worker, {three:.2f} on three: x{three / one:.2f}"
        )
        print(f"With instant replies: {rate(server, servers, 'quick', 3, 10, 0, 300):.1f} runs a second")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        main()
