"""How much time and memory `coterie batch` takes to refuse a data file that is over a limit."""

import gzip
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TRIALS = 3
BLOCK = 10_000
TEAM = "def echo(task):\n    return task\n"


def blocks(row, count):
    """Yield `count` numbered rows, a block at a time, so that this process stays small."""
    for start in range(0, count, BLOCK):
        yield "".join(row % number for number in range(start, start + BLOCK)).encode()


def json_list(count):
    yield b"["
    yield from blocks('{"text": "Topic number %d"}, ', count)
    yield b'{"text": "The last"}]'


def csv_file(count):
    yield b"id,text\n"
    yield from blocks("%d,A short topic\n", count)


def bomb(gibibytes):
    """Yield a gzip file of nothing but line breaks."""
    member = gzip.compress(b"\n" * 2**24)
    for _ in range(64 * gibibytes):
        yield member


FILES = [
    ("A JSON list of 12 million rows", "rows.json", lambda: json_list(12_000_000)),
    ("A CSV of 5 million rows", "rows.csv", lambda: csv_file(5_000_000)),
    ("JSON Lines of 5 million rows", "rows.jsonl", lambda: blocks('{"text": "Topic %d"}\n', 5_000_000)),
    ("That CSV, gzipped", "rows.csv.gz", lambda: map(gzip.compress, csv_file(5_000_000))),
    ("That CSV, through a pipe", "piped.csv", lambda: csv_file(5_000_000)),
    ("A gzip file that unpacks to 8 GiB", "bomb.csv.gz", lambda: bomb(8)),
]


def refuse(path):
    """Run the command on a file, and return the seconds of CPU and the peak megabytes that it used."""
    feeder = subprocess.Popen(["cat", path], stdout=subprocess.PIPE) if path.stem == "piped" else None
    command = [
        sys.executable,
        "-m",
        "coterie",
        "batch",
        "team.py:echo",
        "/dev/stdin" if feeder else path.name,
    ]
    command += ["--task", "text", "--out", "out.csv"]
    stdin = feeder.stdout if feeder else subprocess.DEVNULL
    with subprocess.Popen(
        command, cwd=path.parent, stdin=stdin, stderr=subprocess.PIPE, text=True
    ) as process:
        message = process.stderr.read()
        _, process.returncode, resources = os.wait4(process.pid, 0)
    if feeder:
        feeder.stdout.close()
        feeder.wait()
    assert "over the limit" in message, message
    return resources.ru_utime + resources.ru_stime, resources.ru_maxrss * 1024 / 1e6


def measure(title, path, content):
    with path.open("wb") as file:
        file.writelines(content)
    seconds, megabytes = zip(*(refuse(path) for _ in range(TRIALS)), strict=True)
    size = path.stat().st_size / 1e6
    print(f"{title} ({size:.0f} MB): {statistics.median(seconds):.1f} s of CPU, peak {max(megabytes):.0f} MB")
    path.unlink()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "team.py").write_text(TEAM, encoding="utf-8")
        for title, name, make in FILES:
            measure(title, Path(scratch, name), make())
