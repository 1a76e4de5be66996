"""The SQL for what has been learned of models' servers: how far each has billed past a reservation.

A server has a row once it has answered a call. Its name is a hash, since an address may be private.
"""

from __future__ import annotations

import time
from operator import le

from coterie._store.database import Database

# An excess is forgotten after this many seconds, so that one odd reply does not burden small budgets for
# good. The server is then unknown again.
EXCESS_LIFETIME = 7 * 86_400.0

_SELECT = """
SELECT extra_input, longest_output, extra_cost FROM servers
WHERE name = ? AND (learned > ? OR extra_input + longest_output + extra_cost = 0)
"""
_UPDATE = "UPDATE servers SET extra_input = ?, longest_output = ?, extra_cost = ?, learned = ? WHERE name = ?"

# The largest excess of input tokens, the longest reply past a cap, and the largest excess of dollars.
Excess = tuple[int, int, float]


def read_excess(database: Database, name: str) -> Excess | None:
    """Return a server's excess, or None if it is unknown."""
    for extra_input, longest_output, extra_cost in database.rows(
        _SELECT, name, time.time() - EXCESS_LIFETIME
    ):
        return extra_input, longest_output, extra_cost
    return None


def add_excess(database: Database, name: str, excess: Excess) -> None:
    """Record that a server has answered, and with what excess. Nothing is written unless that is news."""
    known = read_excess(database, name)
    if known and all(map(le, excess, known)):
        return
    with database.transaction():
        database.rows("INSERT INTO servers VALUES (?, 0, 0, 0, 0) ON CONFLICT DO NOTHING", name)
        database.rows(f"SELECT 1 FROM servers WHERE name = ? {database.LOCKING}", name)
        worst = map(max, excess, read_excess(database, name) or excess)
        database.rows(_UPDATE, *worst, time.time(), name)
