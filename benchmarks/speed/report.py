"""The figures as Markdown tables, and Coterie's against its targets."""

from collections.abc import Callable
from typing import NamedTuple

from .lineup import COTERIE, FLOOR, RESUMES, SIZES
from .worker import REPLIES

MAX_OVER_FLOOR = 2
MAX_MIB = 100
MAX_GROWTH = 12
MAX_PACKAGES = 35


class Measure(NamedTuple):
    workload: str
    title: str
    read: Callable  # It works the figure out from a result and its size.
    lead: float | None = None  # Coterie should take this many times less than the best peer.


STEP_CPU = Measure("step", "CPU a durable step, ms", lambda result, size: result["cpu"] / size * 1e3, 3)
FAN_CPU = Measure("fan", "Fan-out CPU, s", lambda result, size: result["cpu"], 3)
MEMORY = Measure("fan", "Fan-out memory, MiB", lambda result, size: result["mib"])
AT_ONCE = Measure("fan", "Most requests in flight", lambda result, size: result["at_once"])
CHUNK_CPU = Measure("chunk", "CPU a chunk, μs", lambda result, size: result["cpu"] / size / REPLIES * 1e6, 4)
COLD_START = Measure("cold", "Cold start, s", lambda result, size: result["elapsed"], 2)
DISK = Measure("disk", "Disk, MB", lambda result, size: result["bytes"] / 1e6, 1)
MEASURES = [STEP_CPU, FAN_CPU, MEMORY, AT_ONCE, CHUNK_CPU, COLD_START, DISK]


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
    fewer = job.size == job.contender.sizes[job.workload] != SIZES[job.workload]
    return f" at {job.size} turns" if fewer else ""


def comparison(results, packages):
    def cell(measure, contender):
        found = figures(results, measure, contender)
        return " / ".join(number(value) + caveat(job) for job, value in found.items())

    tables = []
    measured = {job.workload for job in results}
    for workloads in ({"step", "fan"}, {"chunk", "cold", "disk"}):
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
    """The target is set by the best of any peer, streamed or not. For disk, it has to be able to resume."""
    jobs = [job for job in results if job.contender.is_peer and job.workload == measure.workload]
    jobs = [job for job in jobs if measure is not DISK or job.contender.keeps == RESUMES]
    ratios = {job: measure.read(results[job], job.size) / own for job in jobs}
    for job in sorted(ratios, key=ratios.get):
        lead = f"{ratios[job]:.2f} times less than {job.contender.label}"
        if not job.stream:
            lead += ", unstreamed"
        if ratios[job] == min(ratios.values()):
            yield measure.title, lead, f"at least {measure.lead}", verdict(ratios[job] >= measure.lead)
        elif job.stream:
            yield measure.title, f"{lead}, streamed", "", ""
        if job.stream:
            return


def targets(results, packages, ours):
    rows = []
    for measure in MEASURES:
        for own in figures(results, measure, ours).values():
            if measure is MEMORY:
                rows.append([measure.title, number(own), f"under {MAX_MIB}", verdict(own < MAX_MIB)])
            if not measure.lead:
                continue
            for floor in figures(results, measure, FLOOR).values():
                ratio = f"{own / floor:.2f} times the floor"
                met = own <= MAX_OVER_FLOOR * floor
                rows.append([measure.title, ratio, f"at most {MAX_OVER_FLOOR}", verdict(met)])
            rows += against_peers(results, measure, own)
    if ours is COTERIE:
        count = packages[ours]
        rows.append(["Packages", count, f"at most {MAX_PACKAGES}", verdict(count <= MAX_PACKAGES)])
    return table([ours.label, "Measured", "Target", ""], rows)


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
        rows.append([*row, verdict(met)])
    return table(["Growth", "Size", "Wall time", "CPU", "Peak memory", "Disk", f"At most {MAX_GROWTH}"], rows)
