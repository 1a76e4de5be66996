"""What one run costs PostgreSQL, Temporal and the workers, and how long its calls hold a shared account."""

import os
import re
import subprocess
import tempfile
from contextlib import chdir
from pathlib import Path

from tests.cluster.fault_injection import CALLS_PER_RUN, batch_command, write_team
from tests.cluster.servers import Postgres, Temporal, Workers
from tests.support.model_server import Server

ROWS = 300
LOGGED_ROWS = 40
LOG_LINE = re.compile(
    r"^(\d+\.\d+) (\d+) LOG:  duration: [\d.]+ ms  (?:statement|execute \S+): \s*(.*)", re.M
)


def cpu_seconds(pid):
    """Return the CPU time of a process and of its children, living or ended."""
    fields = Path(f"/proc/{pid}/stat").read_text(encoding="utf-8").rpartition(")")[2].split()
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text(encoding="utf-8").split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK") + sum(map(cpu_seconds, children))


def run_batch(name, rows, workers, concurrency):
    options = ["--concurrency", str(concurrency), "--budget", f"{100 * rows} calls"]
    subprocess.run(batch_command(name, rows, workers, *options), check=True, capture_output=True)


def measure_cpu(postgres, temporal):
    write_team("cpu")
    with Workers(postgres, temporal) as workers:
        processes = {"PostgreSQL": [postgres.process], "Temporal": [temporal.process]}
        processes["The workers"] = workers.start("cpu.yaml", "--concurrency", "10", count=3)

        def totals():
            return {name: sum(cpu_seconds(each.pid) for each in some) for name, some in processes.items()}

        before = totals()
        run_batch("cpu", ROWS, workers, concurrency=60)
        for name, seconds in totals().items():
            each = (seconds - before[name]) / ROWS
            print(f"{name}: {each * 1000:.1f} ms of CPU a run, or {1 / each:.0f} runs a second on one core")


def measure_account(postgres, temporal):
    """Read PostgreSQL's log of one run at a time, so that no commit is shared and none waits for a lock."""
    write_team("account")
    postgres.sql("ALTER SYSTEM SET log_line_prefix = '%n %p '")
    postgres.sql("ALTER SYSTEM SET log_min_duration_statement = 0")
    postgres.sql("SELECT pg_reload_conf()")
    with Workers(postgres, temporal) as workers:
        workers.start("account.yaml", "--concurrency", "1")
        run_batch("account", LOGGED_ROWS, workers, concurrency=1)

    locked_at = {}
    locks = statements = seconds = 0
    for at, session, statement in LOG_LINE.findall((postgres.folder / "log").read_text(encoding="utf-8")):
        if session in locked_at:
            statements += 1
            if statement.startswith("COMMIT"):
                locks += 1
                seconds += float(at) - locked_at.pop(session)
        elif re.search("FROM accounts .*FOR ", statement):
            locked_at[session] = float(at)
    calls = LOGGED_ROWS * CALLS_PER_RUN
    print(
        f"A call locks its account {locks / calls:.1f} times, for {statements / calls:.1f} statements and "
        f"{seconds / calls * 1000:.1f} ms in all, which allows {calls / seconds:.0f} calls a second"
    )


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as scratch,
        chdir(scratch),
        Server() as server,
        Postgres() as postgres,
        Temporal() as temporal,
    ):
        server.says(lambda body: "Done.")
        os.environ["OPENAI_BASE_URL"] = server.url
        measure_cpu(postgres, temporal)
        measure_account(postgres, temporal)
