"""The SQL that finds the runs whose questions are open, without reading their journals."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress

from coterie._store.codec import Unpacker
from coterie._store.damage import DAMAGE_ERRORS
from coterie._store.database import Database, in_parts

# A question is closed by an event of its own, or by the run's being cancelled or failing. A cancelled run's
# questions are asked again when it is resumed, so only those since the last such ending count.
_SELECT = """
SELECT id, unanswered, (SELECT count(*) FROM letters WHERE letters.run = id AND question IS NOT NULL) FROM (
    SELECT number, id, (
        SELECT coalesce(sum(CASE type WHEN 'question' THEN 1 ELSE -1 END), 0) FROM events
        WHERE run = number AND type IN ('question', 'answer') AND position > (
            SELECT coalesce(max(position), 0) FROM events WHERE run = number AND type = 'run_ended'
            AND (data LIKE ? OR data LIKE ?)
        )
    ) AS unanswered FROM runs WHERE status IN ('waiting', 'running', 'queued', 'out_of_budget') AND
    {condition}
) AS counted ORDER BY number
"""
_CLOSING_STATUSES = ('%"status":"cancelled"%', '%"status":"failed"%')


def runs_that_ask(database: Database, ids: Sequence[str] | None = None) -> dict[str, bool]:
    """Return the runs that have open questions, among `ids` if those are given, oldest first.

    The value for a run is whether all those questions have answers waiting in its inbox.
    """
    if not database.is_set_up():
        return {}
    if ids is None:
        rows = database.rows(_SELECT.format(condition="TRUE"), *_CLOSING_STATUSES)
    else:
        rows = []
        for marks, some in in_parts(ids):
            rows += database.rows(_SELECT.format(condition=f"id IN {marks}"), *_CLOSING_STATUSES, *some)
    return {id: answers >= questions for id, questions, answers in rows if questions > 0}


def first_open_question(database: Database, id: str) -> str:
    """Return the text of a run's oldest question that has no answer, or "" if it has none."""
    select = """
    SELECT type, data FROM events WHERE run = (SELECT number FROM runs WHERE id = ?)
    AND type IN ('question', 'answer') ORDER BY position
    """
    answered = {message.question for message in database.inbox.read(id)}
    texts: dict[str, str] = {}
    with suppress(*DAMAGE_ERRORS):
        for event_type, data in database.rows(select, id):
            event = json.loads(data)
            texts.pop(event["id"], None)
            if event_type == "question" and event["id"] not in answered:
                texts[event["id"]] = event["text"]
        return str(Unpacker(database.read_blob).unpack_value(next(iter(texts.values()), "")))
    return ""
