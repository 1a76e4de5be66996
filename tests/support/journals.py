"""Looking into a store, and cutting it short as a crash would."""

import asyncio
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from coterie._store.open import read_run


def recorded(id="last", *types, store=None):
    """Return a stored run's events, or only those of the given types."""
    # The store is read on another thread, since the caller may be inside an event loop.
    with ThreadPoolExecutor(1) as pool:
        _, events = pool.submit(asyncio.run, read_run(store, id)).result()
    return [event for event in events if not types or event.type in types]


def notes(id="last"):
    """Return the kind and the text of each of a stored run's notes."""
    return [(note.kind, note.text) for note in recorded(id, "note")]


def cut_copy(source, target, rows):
    """Copy a SQLite store, keeping only the first `rows` events of every run. Return `target`."""
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        new.execute("PRAGMA synchronous = OFF")
        old.backup(new)
        new.execute("DELETE FROM events WHERE position >= ?", (rows,))
        new.execute("UPDATE runs SET status = 'running'")
        new.commit()
    return target


def until(condition, seconds=60, pause=0.005):
    """Block until `condition()` is true, and fail the test if that takes longer than `seconds`."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(pause)
