"""Coterie against a bare HTTP client and other frameworks, on one loopback mock. Needs Linux."""

import argparse
import resource

from benchmarks.server import mock

from . import report
from .environments import compile_sources, prepare
from .lineup import COTERIE, LINEUP, ROOT, SIZES
from .profiles import profile
from .trials import Job, medians, rehearse, side_by_side


def some_of(choices):
    def read(text):
        if unknown := set(text.split(",")) - set(choices):
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)} is not among {', '.join(choices)}")
        return text.split(",")

    return {"type": read, "help": f"some of {','.join(choices)}"}


def parse():
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--only", **some_of([each.key for each in LINEUP]))
    parser.add_argument("--workloads", **some_of(SIZES))
    parser.add_argument("--trials", type=int, default=3, help="default 3; cold takes at least 7, and disk 1")
    parser.add_argument("--size", type=int, help="steps, agents, chunks or turns, in place of the usual")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--scale", action="store_true", help="Coterie at each size, and at ten times it")
    mode.add_argument("--profile", action="store_true", help="where the CPU of what is chosen goes")
    return parser.parse_args()


def jobs(contenders, options):
    for workload in options.workloads or SIZES:
        for contender in (each for each in contenders if workload in each.sizes):
            size = 1 if workload == "cold" else options.size or contender.sizes[workload]
            yield Job(contender, workload, size, True)
            if contender.is_peer and workload in ("step", "fan"):
                yield Job(contender, workload, size, False)


def compare(url, chosen, packages, options):
    for contender in packages:
        if contender.is_peer:
            rehearse(url, contender)
    results = medians(url, [job for job in chosen if job.workload != "disk"], options.trials)
    results |= side_by_side([job for job in chosen if job.workload == "disk"])
    print(report.comparison(results, packages))
    for contender in packages:
        if contender.name == COTERIE.name:
            print(report.targets(results, packages, contender))
    if not (options.only or options.workloads or options.size):
        from .plot import draw

        draw(results, ROOT / "docs" / "speed.svg")


def main():
    options = parse()
    only = options.only or ([COTERIE.key] if options.scale or options.profile else None)
    packages = {each: prepare(each) for each in LINEUP if not only or each.key in only}
    chosen = list(jobs(packages, options))
    compile_sources()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # a socket for each agent, here and at the mock
    with mock() as url:
        if options.profile:
            for job in chosen:
                profile(url, job, options.trials)
        elif options.scale:
            sized = [job for job in chosen if job.workload != "cold"]
            # Each turn sends all before it, so 10,000 would send 50 GB.
            sized = [job._replace(size=job.size // 10) if job.workload == "disk" else job for job in sized]
            pairs = [job._replace(size=job.size * times) for job in sized for times in (1, 10)]
            print(report.growth(medians(url, pairs, options.trials)))
        else:
            compare(url, chosen, packages, options)


if __name__ == "__main__":
    main()
