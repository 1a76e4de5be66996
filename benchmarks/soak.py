"""Ten thousand runs through kills, outages, edits and deploys. The tests run the same audit, smaller."""

import random
import sys
from contextlib import chdir

from benchmarks.promises import scratch
from tests.runtime.soak_audit import Soak

RUNS = 10_000

if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else RUNS
    with scratch() as folder, chdir(folder):
        counts = Soak(runs, random.Random(1), longest_life=5).run()
    for fault in ("kills", "outages", "edits", "deploys", "questions", "stopped by dollars"):
        assert counts[fault], f"The soak had no {fault}, so it shows too little. Give it more runs."
    assert counts["done"] > 0.8 * runs
    print(
        f"{runs:,} runs kept every promise:", ", ".join(f"{count:,} {what}" for what, count in counts.items())
    )
