"""The time and memory that indexing 10,000 pages takes, and the time of a search after that.

python -m benchmarks.indexing FOLDER, where FOLDER holds XQuAD's files. Each page is about 3,000 bytes of
their sentences, drawn at random.
"""

import json
import os
import random
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from coterie import Files

PAGES = 10_000
PAGE_BYTES = 3000
# Each case has its language, its suffix and the pages in each file.
CASES = [("en", ".pdf", 50), ("en", ".pdf", 1), ("en", ".txt", 1), ("zh", ".txt", 50)]


def paragraphs_of(data, language):
    articles = json.loads(Path(data, f"xquad.{language}.json").read_bytes())["data"]
    return [paragraph for article in articles for paragraph in article["paragraphs"]]


def write_files(folder, paragraphs, suffix, pages_per_file):
    from tests.support.documents import pdf

    sentences = [part for each in paragraphs for part in re.split(r"(?<=[.\u3002])", each["context"])]
    choose = random.Random(1).choice

    def page():
        text = ""
        while len(text.encode()) < PAGE_BYTES:
            text += choose(sentences)
        return text

    for number in range(PAGES // pages_per_file):
        pages = [page() for _ in range(pages_per_file)]
        (folder / f"{number}{suffix}").write_bytes(
            pdf(*pages) if suffix == ".pdf" else "\n\n".join(pages).encode()
        )


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def measure(data, language, folder):
    """This runs in a process of its own, so that its peak of memory is that of indexing."""
    from coterie._documents import reading

    files = Files(folder)
    indexing = seconds(lambda: files.search("first"))
    readers = len(reading._pool._idle)
    reading._pool.close()
    own, largest_reader = (
        resource.getrusage(who).ru_maxrss / 1e3 for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    questions = [each["question"] for paragraph in paragraphs_of(data, language) for each in paragraph["qas"]]
    times = sorted(seconds(lambda text=text: files.search(text)) for text in questions[::6])
    Path(folder, "new.txt").write_text("An edit.", encoding="utf-8")
    after_edit = seconds(lambda: files.search("edit"))
    print(
        f"indexed in {indexing:.1f} s and {own + readers * largest_reader:.0f} MB; a search takes "
        f"{statistics.median(times) * 1e3:.0f} ms, or {times[len(times) * 95 // 100] * 1e3:.0f} ms at the "
        f"95th percentile, and {after_edit * 1e3:.0f} ms after an edit"
    )


def main(data):
    for language, suffix, pages_per_file in CASES:
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
            write_files(Path(folder), paragraphs_of(data, language), suffix, pages_per_file)
            print(f"{PAGES // pages_per_file:,} {suffix} files, {language}: ", end="", flush=True)
            command = [sys.executable, "-m", "benchmarks.indexing", data, language, folder]
            subprocess.run(command, check=True, env=os.environ | {"COTERIE_CACHE": cache})


if __name__ == "__main__":
    (main if len(sys.argv) == 2 else measure)(*sys.argv[1:])
