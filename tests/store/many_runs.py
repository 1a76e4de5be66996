"""A store with the rows of many runs, as an application leaves them, for tests and for a benchmark.

Only the rows that a list reads are made, and no events.
"""

import json
import random

STATUS_SHARES = {"done": 80, "failed": 10, "queued": 8.4, "waiting": 1, "running": 0.5, "cancelled": 0.1}
OWNERS = 500
# The runs that were stored as running have crashed, and were held by this many processes.
DEAD_HOLDERS = 20

_INSERT = """
INSERT INTO runs (
    id, team, task, epoch, holder, status, started, updated, calls, input_tokens, output_tokens, cost,
    owner, account, tags
) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
"""


def labels(rng):
    """Return an owner, an account and tags. The owner "big" has a fifth of the runs, and only free ones."""
    owner = "big" if rng.random() < 0.2 else f"u{rng.randrange(OWNERS)}"
    is_pro = owner != "big" and rng.random() < 0.5
    tags = {"plan": "pro" if is_pro else "free", "region": rng.choice(["eu", "us"])}
    if rng.random() < 0.002:
        tags["flag"] = "abuse"
    return owner, f"a{rng.randrange(20)}", tags


def fill(database, count):
    """Add the runs r0 to r<count - 1> to an empty store. Call it on the store's thread."""
    rng = random.Random(1)
    rows = []
    for index, status in enumerate(rng.choices(list(STATUS_SHARES), STATUS_SHARES.values(), k=count)):
        owner, account, tags = labels(rng)
        if index < count // 10 and owner != "big":
            owner = "early"
        if status == "queued" and not database.IS_SHARED:
            status = "done"  # Only a cluster queues runs, and its store is PostgreSQL.
        holder = f"{rng.randrange(DEAD_HOLDERS):016x}" if status == "running" else None
        task = f"Question {index}: where is my order, and can I still change the address that it goes to?"
        progress = (1, holder, status, float(index), float(index), 3, 900, 200, 0.01)
        rows.append((f"r{index}", "desk", task, *progress, owner, account, json.dumps(tags)))
    with database.transaction():
        database.allow_idling()
        database.execute_many(_INSERT, rows)
        tag_rows = []
        for number, tags in database.rows("SELECT number, tags FROM runs"):
            tag_rows += [(name, value, number) for name, value in json.loads(tags).items()]
        database.execute_many("INSERT INTO tags VALUES (?, ?, ?)", tag_rows)
    if database.IS_SHARED:
        # A server does this by itself within a minute. Through a pooler, each statement is in a transaction,
        # where VACUUM cannot run.
        vacuum = "" if database._connection.is_pooled else "VACUUM"
        database.rows(f"{vacuum} ANALYZE runs, tags")
