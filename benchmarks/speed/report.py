"""The figures as Markdown tables, and Coterie's against its targets."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

from .lineup import COTERIE, FLOOR, RESUMES, SIZES
from .worker import REPLIES

MAX_GROWTH = 12
MAX_STALL = 0.05
MAX_PACKAGES = 42


class Measure(NamedTuple):
    workload: str
    title: str
    read: Callable  # It works the figure out from a result and its size.
    most: float | None = None  # Coterie should take at most this many times the floor.
    lead: float | None = None  # It should take this many times less than the best peer that streams.


STEP_CPU = Measure("step", "CPU a durable step, ms", lambda result, size: result["cpu"] / size * 1e3, 1.7, 4)
FAN_CPU = Measure("fan", "CPU for 1,000 at once, s", lambda result, size: result["cpu"], 1.5, 4)
MEMORY = Measure("fan", "Memory for those, MiB", lambda result, size: result["mib"])
AT_ONCE = Measure("fan", "Most requests in flight", lambda result, size: result["at_once"])
CHUNK_CPU = Measure(
    "chunk", "CPU a chunk, μs", lambda result, size: result["cpu"] / size / REPLIES * 1e6, 2, 4
)
COLD_START = Measure("cold", "Cold start, s", lambda result, size: result["elapsed"], 1.8, 2)
DISK = Measure("disk", "Disk, MB", lambda result, size: result["bytes"] / 1e6, 2, 1)
RESULT_CPU = Measure("result", "CPU for a 5 MB result, ms", lambda result, size: result["cpu"] * 1e3, 4)
MEASURES = [STEP_CPU, FAN_CPU, MEMORY, AT_ONCE, CHUNK_CPU, COLD_START, DISK, RESULT_CPU]


def number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(header, rows):
    lines = [f"| {' | '.join(map(str, row))} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:], ""])


def figures(results, measure, contender):
    """Return a contender's figures for a measure, by job, with the streamed one first."""
    jobs = [job for job in results if job.contender is contender and job.workload == measure.workload]
    return {job: measure.read(results[job], job.size) for job in jobs}


def caveat(job):
    fewer = job.size == job.contender.sizes[job.workload] != SIZES.get(job.workload, job.size)
    return f" at {job.size} turns" if fewer else ""


def comparison(results, packages):
    def cell(measure, contender):
        found = figures(results, measure, contender)
        return " / ".join(number(value) + caveat(job) for job, value in found.items())

    tables = []
    measured = {job.workload for job in results}
    for workloads in ({"step", "fan", "result"}, {"chunk", "cold", "disk"}):
        shown = [measure for measure in MEASURES if measure.workload in workloads & measured]
        header = ["", *(measure.title for measure in shown)]
        if DISK in shown:
            header += ["What is on disk", "Packages"]
        rows = []
        for contender, package_count in packages.items():
            cells = [cell(measure, contender) for measure in shown]
            if not any(cells):
                continue
            if DISK in shown:
                cells += [contender.keeps, package_count]
            rows.append([contender.label, *cells])
        if rows:
            tables.append(table(header, rows))
    if not all(job.stream for job in results):
        tables.append("Where there are two figures, they are for streamed / unstreamed replies.\n")
    return "\n".join(tables)


def verdict(met):
    return "met" if met else "MISSED"


def against_peers(results, measure, own):
    """The target is set by the best peer that streams. For disk, it has to be able to resume."""
    jobs = [
        job for job in results if job.contender.is_peer and job.workload == measure.workload and job.stream
    ]
    jobs = [job for job in jobs if measure is not DISK or job.contender.keeps == RESUMES]
    ratios = {job: measure.read(results[job], job.size) / own for job in jobs}
    if ratios:
        best = min(ratios, key=ratios.get)
        lead = f"{ratios[best]:.2f} times less than {best.contender.label}"
        yield lead, f"at least {measure.lead}", verdict(ratios[best] >= measure.lead)


def targets(results, packages):
    rows = []
    ours = [each for each in packages if each.name == COTERIE.name and each.variant != "plain"]
    for measure, contender in product(MEASURES, ours):
        title = f"{measure.title}: {contender.variant}" if contender.variant else measure.title
        for own in figures(results, measure, contender).values():
            for floor in figures(results, measure, FLOOR).values() if measure.most else ():
                ratio = f"{own / floor:.2f} times the floor"
                rows.append([title, ratio, f"at most {measure.most}", verdict(own <= measure.most * floor)])
            if measure.lead and contender is COTERIE:
                rows += [[title, *cells] for cells in against_peers(results, measure, own)]
    count = packages[COTERIE]
    rows.append(["Packages", count, f"at most {MAX_PACKAGES}", verdict(count <= MAX_PACKAGES)])
    return table(["Coterie", "Measured", "Target", ""], rows)


def growth(results):
    units = {"wall": ("s", 1), "cpu": ("s", 1), "mib": ("MiB", 1), "bytes": ("MB", 1e6)}
    rows = []
    jobs = list(results)
    for small, large in zip(jobs[::2], jobs[1::2], strict=True):
        row = [f"{small.contender.label}: {small.workload}", f"{small.size:,} to {large.size:,}"]
        met = True
        for name, (unit, scale) in units.items():
            before = results[small][name] / scale
            after = results[large][name] / scale
            row.append(f"{after / before:.1f} ({number(before)} to {number(after)} {unit})" if before else "")
            met &= after <= MAX_GROWTH * before
        stalls = [results[job]["stall"] for job in (small, large)]
        stall = f"{stalls[0] * 1e3:.0f} and {stalls[1] * 1e3:.0f} ms, {verdict(max(stalls) <= MAX_STALL)}"
        rows.append([*row, verdict(met), stall])
    header = [
        "Growth",
        "Size",
        "Wall time",
        "CPU",
        "Peak memory",
        "Disk",
        f"At most {MAX_GROWTH}",
        "Longest stall",
    ]
    return table(header, rows)
