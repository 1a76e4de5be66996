"""Many processes can write to one store at once."""

import json
import subprocess
import sys

from tests.support.journals import recorded

# A worker makes six runs. It waits for its input to close, so that all workers can be started together.
WORKER = """
import asyncio, sys
from coterie import Agent, Pipeline, run

async def main():
    team = Pipeline(*[Agent("a")] * 10)
    for wave in range(2):
        await asyncio.gather(*(run(team, "Go.", model="openai-chat:mock") for _ in range(3)))

print("ready", flush=True)
sys.stdin.read()
asyncio.run(main())
"""


def test_eight_processes_share_one_new_store_and_lose_no_row(server, coterie):
    server.says(lambda body: "word " * 50)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    workers = [subprocess.Popen([sys.executable, "-c", WORKER], text=True, **pipes) for _ in range(8)]
    assert [worker.stdout.readline() for worker in workers] == ["ready\n"] * 8
    for worker in workers:
        worker.stdin.close()
        # `communicate` would try to flush the closed pipe.
        worker.stdin = None
    assert [worker.communicate() for worker in workers] == [("", "")] * 8
    listed = json.loads(coterie("runs", "--json", "--limit", "99").stdout)
    assert [summary["status"] for summary in listed] == ["done"] * 48
    assert sum(len(recorded(summary["id"], "reply")) for summary in listed) == len(server.requests)
