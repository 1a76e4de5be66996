"""Where a job's CPU goes: among threads as measured, and within the main one by a profile's shares."""

import pstats
import re
from collections import Counter

from .report import number, table
from .trials import SCRATCH, medians, trial

PARTS = {
    "aiohttp, asyncio and sockets": r"/(aiohttp|yarl|multidict|asyncio)/|/(socket|selectors)\.py",
    "Writing requests and reading streams": r"coterie/models/|/json/",
    "Packing events": r"coterie/store/|coterie/runtime/journal",
    "The driver and the budget": r"coterie/runtime/",
    "The kernel and the agent loop": r"/coterie/",
}


def part_of(function):
    file = re.sub(r".*/(lib|src)/", "/", function[0])
    return next((name for name, pattern in PARTS.items() if re.search(pattern, file)), None)


def shares(stats):
    """Time in a built-in or another library goes to the part that called it. Waiting is left out."""
    spent = Counter()
    for function, (_, _, own, _, callers) in stats.stats.items():
        if part := part_of(function):
            spent[part] += own
        elif "select.epoll" not in function[2]:
            for caller, (_, _, seconds, _) in callers.items():
                spent[part_of(caller) or "The rest"] += seconds
    return {part: seconds / spent.total() for part, seconds in spent.most_common()}


def profile(url, job, trials):
    path = SCRATCH / f"{job.contender.key}-{job.workload}{'' if job.stream else '-unstreamed'}.prof"
    plain = medians(url, [job], trials)[job]
    trial(url, job, str(path))
    stats = pstats.Stats(str(path))
    seconds = {part: share * plain["main"] for part, share in shares(stats).items()}
    seconds["Other threads"] = max(plain["cpu"] - plain["main"], 0)
    rows = [(part, number(each / job.size * 1e3)) for part, each in seconds.items()]
    print(table([f"{job.contender.label}: {job.workload}", "ms each"], rows))
    stats.strip_dirs().sort_stats("tottime").print_stats(25)
