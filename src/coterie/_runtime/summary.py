"""The summary of a run that is at hand, as `make_deps` and observers are given it."""

from __future__ import annotations

from coterie._foundation.jsonvalue import as_text
from coterie._foundation.references import with_names_only
from coterie._store import RunSummary
from coterie._types.record import RunRecord

_LISTED_TASK_LENGTH = 100


def summarise(record: RunRecord) -> RunSummary:
    """Return a run as a list of runs would show it. The result shares nothing that can be changed."""
    started = record.started
    return RunSummary(
        id=started.id,
        team=started.origin.get("title", started.team),
        task=with_names_only(as_text(started.task))[:_LISTED_TASK_LENGTH],
        status=record.status,
        started=started.at,
        updated=record.events[-1].at,
        usage=record.usage,
        owner=started.owner or None,
        account=started.account or None,
        tags=dict(started.tags),
    )
