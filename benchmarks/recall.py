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

EPISODES = 100_000
QUERIES = 200
EPISODES_PER_WRITE = 5000


def read(path):
    """Return each row of a Banking77 file as an episode: its text and its fields."""
    with path.open(encoding="utf-8", newline="") as file:
        return [(row["text"], {"intent": row["category"]}) for row in csv.DictReader(file)]


async def accuracy(folder, store):
    await Memory(store, embeddings="local").remember_all(read(folder / "train.csv"))
    tests = read(folder / "test.csv")
    for embeddings in (None, "local"):
        memory = Memory(store, embeddings=embeddings)
        right = 0
        for text, fields in tests:
            hits = await memory.recall(text, 1)
            if hits[0].fields == fields:
                right += 1
        print(f"{embeddings or 'full text'}: the top hit has the right intent for {right / len(tests):.1%}")


async def fill(folder, store):
    """Add training texts, each with one word of another put in, so that all of them have to be embedded."""
    train = read(folder / "train.csv")
    rng = random.Random(0)
    memory = Memory(store, embeddings="local")
    for start in range(len(train), EPISODES, EPISODES_PER_WRITE):
        episodes = []
        for text, fields in rng.choices(train, k=min(EPISODES_PER_WRITE, EPISODES - start)):
            other_text, _ = rng.choice(train)
            episodes.append((f"{text} {rng.choice(other_text.split())}", fields))
        await memory.remember_all(episodes)


async def speed(folder, store, embeddings):
    memory = Memory(store, embeddings=embeddings or None)
    times = []
    for text, _ in random.Random(0).sample(read(folder / "test.csv"), QUERIES):
        began = time.perf_counter()
        await memory.recall(text)
        times.append(1000 * (time.perf_counter() - began))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"{embeddings or 'full text'}: median {statistics.median(times):.0f} ms, 95th percentile "
        f"{statistics.quantiles(times, n=20)[-1]:.0f} ms, first {times[0]:.0f} ms, peak {peak:.0f} MB"
    )


STAGES = {"accuracy": accuracy, "fill": fill, "speed": speed}


def main(folder, stage=None, *arguments):
    """Run one stage, or every stage in a process of its own, so that each has its own peak of memory."""
    if stage:
        asyncio.run(STAGES[stage](Path(folder), *arguments))
        return
    command = [sys.executable, "-m", "benchmarks.recall", folder]
    with tempfile.TemporaryDirectory() as scratch:
        store = f"{scratch}/memory.db"
        subprocess.run([*command, "accuracy", store], check=True)
        subprocess.run([*command, "fill", store], check=True)
        subprocess.run([*command, "speed", store, ""], check=True)
        subprocess.run([*command, "speed", store, "local"], check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
