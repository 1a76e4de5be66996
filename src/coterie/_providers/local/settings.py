"""The settings of the embedded model, which come from environment variables."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from coterie._foundation.cache_folder import cache_folder
from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError

# How many requests the server works on at once.
PARALLEL_REQUESTS = 4
DEFAULT_CONTEXT = 8192

# The default number of threads is half the CPUs, kept between these two where the machine has that many.
_MIN_DEFAULT_THREADS = 4
_MAX_DEFAULT_THREADS = 16
_CPU_QUOTA_FILE = Path("/sys/fs/cgroup/cpu.max")
_MAX_DIGITS = 9


@dataclass(frozen=True)
class LocalSettings:
    """How the embedded model runs.

    Attributes:
        cache: The folder that holds downloaded models, from COTERIE_CACHE.
        threads: How many threads it computes on, from COTERIE_THREADS.
        context: The most tokens that a call may take, from COTERIE_CONTEXT.
    """

    cache: Path
    threads: int
    context: int

    @classmethod
    def read(cls) -> "LocalSettings":
        """Read the variables. Raises `ConfigError` for a value that cannot be used."""
        return cls(
            cache=cache_folder(),
            threads=_read_number("COTERIE_THREADS", minimum=1, maximum=512) or _default_threads(),
            context=_read_number("COTERIE_CONTEXT", minimum=256, maximum=2**24) or DEFAULT_CONTEXT,
        )


def _read_number(variable: str, minimum: int, maximum: int) -> int | None:
    """Return the whole number in a variable, or None if it is not set."""
    value = read_setting(variable)
    if not value:
        return None
    is_number = value.isdecimal() and len(value) <= _MAX_DIGITS
    if not is_number or not minimum <= int(value) <= maximum:
        raise ConfigError(f"{variable} must be a whole number from {minimum} to {maximum}, not {value!r}.")
    return int(value)


def _default_threads() -> int:
    """Return a number of threads that errs on the low side.

    llama.cpp's threads wait for each other at every layer, so one too many costs far more than one too few.
    On a larger machine, half the CPUs are usually hyperthreads or efficiency cores.
    """
    cpus = os.cpu_count() or 1
    if sys.platform == "linux":
        cpus = len(os.sched_getaffinity(0))
    threads = min(cpus, max(_MIN_DEFAULT_THREADS, cpus // 2), _MAX_DEFAULT_THREADS)
    container_cpus = _container_cpu_limit()
    return min(threads, container_cpus) if container_cpus else threads


def _container_cpu_limit() -> int | None:
    """Return how many whole CPUs a container lets this process use, or None if there is no such limit."""
    try:
        quota, period = _CPU_QUOTA_FILE.read_text(encoding="ascii").split()
        return max(1, int(quota) // int(period))
    except (OSError, ValueError):
        return None
