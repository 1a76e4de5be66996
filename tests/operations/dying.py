"""`dying STEP ARGUMENT...` runs a command, and kills it after its STEP-th kind of statement that writes."""

import os
import signal
import sys

from coterie._cli.app import main
from coterie._store.sqlite import SQLite

WRITES = ("INSERT", "UPDATE", "DELETE", "VACUUM", "CLUSTER")


def die_after(step, cls):
    seen = set()

    def watch(method):
        def watched(database, statement, *values):
            result = method(database, statement, *values)
            kind = tuple(statement.split()[:3])
            if kind[0] in WRITES and "locks" not in kind:
                seen.add(kind)
            if len(seen) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return watched

    for name in ("execute", "update", "execute_many"):
        setattr(cls, name, watch(getattr(cls, name)))


if __name__ == "__main__":
    step = int(sys.argv.pop(1))
    die_after(step, SQLite)
    if "COTERIE_STORE" in os.environ:
        from coterie._store.postgres import Postgres

        die_after(step, Postgres)
    main()
