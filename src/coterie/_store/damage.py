"""Telling whether what is read from a store is what was written to it.

A blob is checked against its hash, in `codec`. An event is checked against the checksum in its row, and a
journal for missing events. Otherwise a changed byte would look like a change to the team, or pass unseen.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any
from zlib import crc32

from coterie._foundation.errors import StoreError

# What reading a damaged row or blob may raise.
DAMAGE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, RecursionError)


class StoreLost(StoreError):
    """The store was deleted or replaced while it was in use, so its runs cannot be continued from it."""

    stored_as = "StoreError"


class RunDamaged(StoreError):
    """One run cannot be read, though the rest of its store may be whole."""

    stored_as = "StoreError"


def checksum(run_number: int, position: int, event_type: str, data: str) -> int:
    """Return the checksum of an event's row. It is signed, to fit the 32-bit integers of both databases."""
    return crc32(f"{run_number} {position} {event_type} {data}".encode()) - 2**31


def check_rows(rows: Sequence[Any], start: int) -> None:
    """Raise `ValueError` unless these rows of `events` are as they were written, from position `start` on."""
    for expected_position, (run_number, position, event_type, data, stored) in enumerate(rows, start):
        if position != expected_position:
            raise ValueError(f"event {expected_position} is missing")
        # An event that was written in format 1 has no checksum.
        if stored is not None and stored != checksum(run_number, position, event_type, data):
            raise ValueError(f"event {position} is not as it was written")
