"""`coterie batch` against a loopback mock: killed twice, and at ten times the size."""

import json
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from benchmarks.server import mock

ROWS = 10_000
CONCURRENCY = 32
PRICE = 260 * 1 + 256 * 4  # Each of the mock's replies costs this many millionths of a dollar.
TEAM = """
model: mock
models: {mock: {name: mock, base_url: "URL", price: {input: 1, output: 4}, max_tokens: 300}}
agents: {writer: Write about it.}
"""


def served(url):
    """Return how many requests the mock has had."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{url}/served") as reply:
        return int(reply.read())


def trial(url, rows, kills=()):
    """Run a batch, killing it once at each share of the rows in `kills`. Return the seconds that it took."""
    served_before = served(url)
    budget = 1.02 * rows * PRICE / 1e6  # This is 2% over what the rows need.
    peak = 0
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        texts = [f"Topic number {number}" for number in range(rows)]
        (folder / "in.csv").write_text("\n".join(["text", *texts]), encoding="utf-8")
        (folder / "team.yaml").write_text(TEAM.replace("URL", url), encoding="utf-8")
        command = [sys.executable, "-m", "coterie", "batch", "team.yaml", "in.csv", "--task", "text", "-q"]
        command += ["--out", "out.jsonl", "--budget", f"{budget:.2f} usd", "--concurrency", str(CONCURRENCY)]
        began = time.perf_counter()
        for share in (*kills, None):
            process = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            if share:
                while served(url) - served_before < share * rows:
                    time.sleep(0.05)
                process.kill()
            _, process.returncode, resources = os.wait4(process.pid, 0)
            peak = max(peak, resources.ru_maxrss / 1024)
        seconds = time.perf_counter() - began
        with (folder / "out.jsonl").open(encoding="utf-8") as file:
            found = [(line["input"]["text"], line["status"]) for line in map(json.loads, file)]
    assert found == [(text, "done") for text in texts]
    requests = served(url) - served_before
    print(
        f"{rows:,} rows, {len(kills)} kills: every row once, {requests:,} requests, "
        f"${requests * PRICE / 1e6:.2f} of ${budget:.2f}, {seconds:.0f} s, peak {peak:.0f} MB"
    )
    return seconds


if __name__ == "__main__":
    with mock() as url:
        trial(url, ROWS, kills=(0.3, 0.7))
        small = trial(url, ROWS)
        large = trial(url, 10 * ROWS)
        print(f"Ten times the rows take {large / small:.1f} times as long.")
