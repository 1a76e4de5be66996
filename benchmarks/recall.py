"""Recall's accuracy on Banking77, and its speed and memory over 100,000 episodes.

python -m benchmarks.recall FOLDER, where FOLDER holds Banking77's train.csv and test.csv.
"""

import asyncio
import csv
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from coterie import Memory

EPISODES, QUERIES = 100_000, 200


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return [(row["text"], {"intent": row["category"]}) for row in csv.DictReader(file)]


async def accuracy(folder, store):
    await Memory(store, embeddings="local").remember_all(read(folder / "train.csv"))
    for embeddings in (None, "local"):
        memory, tests = Memory(store, embeddings=embeddings), read(folder / "test.csv")
        right = sum([(await memory.recall(text, 1))[0].fields == intent for text, intent in tests])
        print(f"{embeddings or 'full text'}: the top hit has the right intent for {right / len(tests):.1%}")


async def fill(folder, store):
    """Each further episode is a training text with one word of another put in, so that all are embedded."""
    train, chance = read(folder / "train.csv"), random.Random(0)
    memory = Memory(store, embeddings="local")
    for start in range(len(train), EPISODES, 5000):
        some = chance.choices(train, k=min(5000, EPISODES - start))
        await memory.remember_all(
            [(f"{text} {chance.choice(chance.choice(train)[0].split())}", fields) for text, fields in some]
        )


async def speed(folder, store, embeddings):
    memory, times = Memory(store, embeddings=embeddings or None), []
    for text, _ in random.Random(0).sample(read(folder / "test.csv"), QUERIES):
        began = time.perf_counter()
        await memory.recall(text)
        times.append(1000 * (time.perf_counter() - began))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{embeddings or 'full text'}: median {statistics.median(times):.0f} ms, 95th percentile "
        f"{statistics.quantiles(times, n=20)[-1]:.0f} ms, first {times[0]:.0f} ms, peak {peak:.0f} MB"
    )


def main(folder, *stage):
    if stage:
        asyncio.run(globals()[stage[0]](Path(folder), *stage[1:]))
        return
    with tempfile.TemporaryDirectory() as scratch:
        store = f"{scratch}/memory.db"
        for name, *more in (["accuracy"], ["fill"], ["speed", ""], ["speed", "local"]):
            subprocess.run(
                [sys.executable, "-m", "benchmarks.recall", folder, name, store, *more], check=True
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
