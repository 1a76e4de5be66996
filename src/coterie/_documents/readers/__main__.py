"""The reading process. It takes one job at a time from its standard input, and ends when that closes."""

from __future__ import annotations

import os
import pickle
import signal
import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from coterie._documents.limits import MAX_READER_MEMORY
from coterie._documents.readers import Unreadable

_MAX_CAUSE_LENGTH = 120


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which may let its work end.
    _limit_memory()
    # Whatever a library prints must not mix with the answers.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with answers, suppress(EOFError, BrokenPipeError):
        while True:
            pickle.dump(_do(*pickle.load(sys.stdin.buffer)), answers)
            answers.flush()


def _do(reader: str, function: str, data: bytes) -> Any:
    """Return a job's result, or an `Unreadable`."""
    try:
        return getattr(import_module(f"{__package__}.{reader}"), function)(data)
    except Unreadable as error:
        return error
    except MemoryError:
        return Unreadable(f"needs over the limit of {MAX_READER_MEMORY // 2**30} GiB of memory to be read.")
    except ImportError as error:
        return error
    except Exception as error:  # What a parser raises for a damaged file is not defined.
        cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH].rstrip(".") or type(error).__name__
        return Unreadable(f"is damaged or cut short: {cause}.")


def _limit_memory() -> None:
    if sys.platform == "linux":
        import resource

        with suppress(ValueError):  # The limit is lower already.
            resource.setrlimit(resource.RLIMIT_AS, (MAX_READER_MEMORY, MAX_READER_MEMORY))


if __name__ == "__main__":
    main()
