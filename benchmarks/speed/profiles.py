"""Where a job's CPU goes: among threads as measured, and within the main one by a profile's shares."""

import pstats
import re
from collections import Counter

from .report import number, table
from .trials import SCRATCH, medians, trial

# The first pattern that matches a file decides its part. The patterns also cover the packages of release 1,
# so that the two can be compared.
PARTS = {
    "aiohttp, asyncio and sockets": r"/(aiohttp|yarl|multidict|asyncio)/|/(socket|selectors)\.py",
    "Writing requests and reading streams": r"coterie/(_providers|models)/|/json/",
    "Packing events": r"coterie/(_store/|_journal/writer|store/|runtime/journal)",
    "The driver and the budget": r"coterie/(_runtime|_executors|_budget|_journal|runtime)/",
    "The kernel and the agent loop": r"/coterie/",
}


def part_of(function):
    """Return the part that a profiled function is in, or None if it is in none of them."""
    file = re.sub(r".*/(lib|src)/", "/", function[0])
    for name, pattern in PARTS.items():
        if re.search(pattern, file):
            return name
    return None


def shares(stats):
    """Time in a built-in or another library goes to the part that called it. Waiting is left out."""
    spent = Counter()
    for function, (_, _, own, _, callers) in stats.stats.items():
        part = part_of(function)
        if part:
            spent[part] += own
        elif "select.epoll" not in function[2]:
            for caller, (_, _, seconds, _) in callers.items():
                spent[part_of(caller) or "The rest"] += seconds
    return {part: seconds / spent.total() for part, seconds in spent.most_common()}


def profile(url, job, trials):
    suffix = "" if job.stream else "-unstreamed"
    path = SCRATCH / f"{job.contender.key}-{job.workload}{suffix}.prof"
    unprofiled = medians(url, [job], trials)[job]
    trial(url, job, str(path))
    stats = pstats.Stats(str(path))
    seconds = {part: share * unprofiled["main"] for part, share in shares(stats).items()}
    seconds["Other threads"] = max(unprofiled["cpu"] - unprofiled["main"], 0)
    rows = [(part, number(spent / job.size * 1e3)) for part, spent in seconds.items()]
    print(table([f"{job.contender.label}: {job.workload}", "ms each"], rows))
    stats.strip_dirs().sort_stats("tottime").print_stats(25)
