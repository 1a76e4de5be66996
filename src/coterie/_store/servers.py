"""The SQL for what has been learned of models' servers: how far each has billed past a reservation.

A server has a row once it has answered a call. Its name is a hash, since an address may be private.
"""

from __future__ import annotations

import time

from coterie._store.database import Database

# An excess is forgotten after this many seconds, so that one odd reply does not burden small budgets for
# good. The server is then unknown again.
EXCESS_LIFETIME = 7 * 86_400.0

_SELECT = """
SELECT extra_input, longest_output FROM servers
WHERE name = ? AND (learned > ? OR extra_input + longest_output = 0)
"""


def read_excess(database: Database, name: str) -> tuple[int, int] | None:
    """Return a server's largest excess of input and longest reply past a cap, or None if it is unknown."""
    for extra_input, longest_output in database.rows(_SELECT, name, time.time() - EXCESS_LIFETIME):
        return extra_input, longest_output
    return None


def add_excess(database: Database, name: str, extra_input: int, longest_output: int) -> None:
    """Record that a server has answered, and with what excess. Nothing is written unless that is news."""
    known = read_excess(database, name)
    if known and extra_input <= known[0] and longest_output <= known[1]:
        return
    with database.transaction():
        database.rows("INSERT INTO servers VALUES (?, 0, 0, 0) ON CONFLICT DO NOTHING", name)
        database.rows(f"SELECT 1 FROM servers WHERE name = ? {database.LOCKING}", name)
        known_input, known_output = read_excess(database, name) or (0, 0)
        worst = (max(extra_input, known_input), max(longest_output, known_output))
        update = "UPDATE servers SET extra_input = ?, longest_output = ?, learned = ? WHERE name = ?"
        database.rows(update, *worst, time.time(), name)
