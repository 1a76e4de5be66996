"""Reading a run through each command and the viewer, in a process to which files' modes apply.

Modes do not bind root, so that process gives up the capabilities by which root ignores them.
"""

import asyncio
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from importlib.util import find_spec

WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set=-dac_override,-dac_read_search", "--inh-caps=-all"]


def read_in_every_way(store, run):
    """Return what each way of reading a run gives, and what `coterie rm` says."""
    return read_stores([store], run)[store]


def read_stores(stores, run, before=()):
    """Do as `read_in_every_way` for several stores. `before` is a command that starts the reader."""
    command = [sys.executable, __file__, run, *stores]
    if os.geteuid() == 0:
        command = [*WITHOUT_PRIVILEGE, *command]
    done = subprocess.run([*before, *command], capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def _output_of(*arguments):
    """Return all that a command prints. It runs in a fork, which saves importing it again."""
    from coterie._cli import main

    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:

        def command():
            os.dup2(output.fileno(), 1)
            os.dup2(output.fileno(), 2)
            sys.argv = ["coterie", *arguments]
            main()

        process = multiprocessing.get_context("fork").Process(target=command)
        process.start()
        process.join()
        output.seek(0)
        return output.read()


async def _pages_of(store, run):
    """Return the viewer's page for a run, once its other pages have been shown."""
    from starlette.requests import Request

    from coterie._viewer import inbox, run_list, run_pages, spend
    from coterie._viewer.reader import Reader

    reader = Reader(store)
    request = Request({"type": "http", "path": "/", "query_string": f"id={run}&q=a".encode(), "headers": []})
    for page in (run_list.list_runs, inbox.show_inbox, spend.show_spend):
        assert (await page(reader, request)).status_code == 200
    return (await run_pages.show_run(reader, request)).body.decode()


def _read(store, run):
    seen = {"runs": _output_of("runs", "--json", "--limit", "999", "--store", store)}
    if find_spec("starlette"):
        seen["viewer"] = asyncio.run(_pages_of(store, run))
    for command in ("show", "replay", "rm"):
        seen[command] = _output_of(command, run, "--store", store)
    return seen


if __name__ == "__main__":
    for name in ("runs", "show", "replay", "rm"):
        import_module(f"coterie._cli.commands.{name}")
    run, *stores = sys.argv[1:]
    print(json.dumps({store: _read(store, run) for store in stores}))
