"""Coterie against a bare HTTP client and other frameworks, on one loopback mock. Needs Linux."""

import argparse
import resource

from benchmarks.server import mock

from . import report
from .environments import compile_sources, prepare
from .lineup import COTERIE, LINEUP, OWN_SIZES, ROOT, SIZES
from .profiles import profile
from .trials import Job, medians, rehearse, side_by_side


def some_of(choices):
    """Return the argparse keywords for an option that takes a list of choices with commas between."""

    def read(text):
        unknown = set(text.split(",")) - set(choices)
        if unknown:
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)} is not among {', '.join(choices)}")
        return text.split(",")

    return {"type": read, "help": f"some of {','.join(choices)}"}


def parse():
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", **some_of([contender.key for contender in LINEUP]))
    parser.add_argument("--workloads", **some_of(SIZES | OWN_SIZES))
    parser.add_argument("--trials", type=int, default=3, help="default 3; cold takes at least 7, and disk 1")
    parser.add_argument("--size", type=int, help="steps, agents, chunks or turns, in place of the usual")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--scale", action="store_true", help="Coterie at each size, and at ten times it")
    mode.add_argument("--profile", action="store_true", help="where the CPU of what is chosen goes")
    return parser.parse_args()


def jobs(contenders, options):
    usual = [*SIZES, *(["runs", "chat", "appends", "rows"] if options.scale else ["result"])]
    for workload in options.workloads or usual:
        for contender in contenders:
            if workload not in contender.sizes:
                continue
            size = 1 if workload == "cold" else options.size or contender.sizes[workload]
            yield Job(contender, workload, size, stream=True)
            if contender.is_peer and workload in ("step", "fan"):
                yield Job(contender, workload, size, stream=False)


def compare(url, chosen, packages, options):
    for contender in packages:
        if contender.is_peer:
            rehearse(url, contender)
    results = medians(url, [job for job in chosen if job.workload != "disk"], options.trials)
    results |= side_by_side([job for job in chosen if job.workload == "disk"])
    print(report.comparison(results, packages))
    if COTERIE in packages:
        print(report.targets(results, packages))
    if not (options.only or options.workloads or options.size):
        from .plot import draw

        draw(results, ROOT / "docs" / "images" / "speed.svg")


def measure_growth(url, chosen, trials):
    """Measure each job at its size and at ten times that."""
    pairs = []
    for job in chosen:
        if job.workload == "cold":
            continue
        size = job.size
        if job.workload == "disk":
            size //= 10  # Each turn sends all before it, so 10,000 turns would send 50 GB.
        pairs += [job._replace(size=times * size, watches_loop=True) for times in (1, 10)]
    print(report.growth(medians(url, pairs, trials)))


def chosen_contenders(options):
    if options.only:
        return [contender for contender in LINEUP if contender.key in options.only]
    if options.scale or options.profile:
        return [COTERIE]
    return LINEUP


def main():
    options = parse()
    packages = {contender: prepare(contender) for contender in chosen_contenders(options)}
    chosen = list(jobs(packages, options))
    compile_sources()
    # Each agent needs a socket, here and at the mock.
    _, max_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_files, max_files))
    with mock() as url:
        if options.profile:
            for job in chosen:
                profile(url, job, options.trials)
        elif options.scale:
            measure_growth(url, chosen, options.trials)
        else:
            compare(url, chosen, packages, options)


if __name__ == "__main__":
    main()
