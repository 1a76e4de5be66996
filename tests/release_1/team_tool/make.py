"""How `runs.db` and `runs.sql.gz` were made: `python -m tests.release_1.team_tool.make`.

It only ever runs against the released commit, bc745a1, with that commit's `src` first on `PYTHONPATH`. What
it wrote stands for what users have stored, so it is never made again. The release cannot import
`tests.support.journals`, so a module with only its `until` stood in for that.

Each team of `shop.py.txt` has a run that has paid 3, and waits for leave to pay 8. The runs in PostgreSQL
were made by workers.
"""

import gzip
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from tests.cluster.servers import Postgres, Temporal, Workers
from tests.support.model_server import Say, Server

HERE = Path(__file__).parent
TEAMS = ("cashier", "till")


def paying(body):
    """Pay 3, then pay 8, and then answer."""
    results = sum(message["role"] == "tool" for message in body["messages"])
    if results == 2:
        return "Paid."
    return Say(calls=[("pay", {"dollars": (3, 8)[results]})])


def coterie(*arguments):
    return subprocess.run([sys.executable, "-m", "coterie", *arguments], capture_output=True, text=True)


def record(store, *options):
    for name in TEAMS:
        done = coterie("run", f"shop.py:{name}", "Pay.", "--id", name, "--store", store, *options)
        assert done.returncode == 3, done.stderr
        coterie("answer", name, "yes", "--store", store)
        done = coterie("resume", name, "--store", store, *options)
        assert done.returncode == 3, done.stderr
    assert Path("charges.txt").read_text(encoding="utf-8").split() == ["3", "3"]
    Path("charges.txt").unlink()


def main():
    with tempfile.TemporaryDirectory() as folder, chdir(folder), Server() as server:
        os.environ["OPENAI_BASE_URL"] = server.says(paying).url
        shutil.copyfile(HERE / "shop.py.txt", "shop.py")
        record("runs.db")
        shutil.copyfile("runs.db", HERE / "runs.db")
        with Postgres() as postgres, Temporal() as temporal, Workers(postgres, temporal) as workers:
            workers.start(*(f"shop.py:{name}" for name in TEAMS))
            record(postgres.url, "--temporal", temporal.address)
            dump = subprocess.check_output(["pg_dump", "--inserts", "--no-owner", postgres.url], text=True)
    statements = re.sub(r"(?m)^(\\(un)?restrict|-- Dumped) .*\n", "", dump)
    (HERE / "runs.sql.gz").write_bytes(gzip.compress(statements.encode()))


if __name__ == "__main__":
    main()
