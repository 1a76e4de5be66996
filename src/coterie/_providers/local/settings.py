"""What the environment says about the embedded model."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from coterie._foundation.errors import ConfigError

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


@dataclass(frozen=True)
class Settings:
    cache: Path
    threads: int
    context: int

    @classmethod
    def read(cls) -> "Settings":
        """Read the `COTERIE_` variables. Raises `ConfigError` for a value that cannot be used."""
        return cls(
            cache=_cache(),
            threads=_number("COTERIE_THREADS", 1, 512) or _threads(),
            context=_number("COTERIE_CONTEXT", 256, 2**24) or 8192,
        )


def _cache() -> Path:
    given = os.environ.get("COTERIE_CACHE")
    if not given:
        return platformdirs.user_cache_path("coterie", appauthor=False)
    try:
        folder = Path(given).expanduser().absolute()
        if folder.is_dir() or not folder.exists():
            return folder
    except (OSError, RuntimeError) as error:
        raise ConfigError(f"COTERIE_CACHE must name a folder, and {given!r} does not: {error}") from None
    raise ConfigError(f"COTERIE_CACHE must name a folder, and {given!r} is a file.")


def _number(variable: str, least: int, most: int) -> int | None:
    given = os.environ.get(variable, "").strip()
    if not given:
        return None
    if not (given.isdecimal() and len(given) < 10 and least <= int(given) <= most):
        raise ConfigError(f"{variable} must be a whole number from {least} to {most}, not {given!r}.")
    return int(given)


def _threads() -> int:
    cpus = os.cpu_count() or 1
    if sys.platform == "linux":
        cpus = len(os.sched_getaffinity(0))
    # llama.cpp's threads wait for each other at every layer, so one too many costs far more than one
    # too few. On a larger machine, half the CPUs are usually hyperthreads or efficiency cores.
    threads = min(cpus, max(4, cpus // 2), 16)
    try:
        quota, period = _CPU_QUOTA.read_text(encoding="ascii").split()
        return min(threads, max(1, int(quota) // int(period)))
    except (OSError, ValueError):  # No container limit.
        return threads
