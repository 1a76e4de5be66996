"""How a server marks its runs in the store, and so tells them from the runs of other programs."""

from __future__ import annotations

import secrets
from hashlib import sha256
from typing import Any, NamedTuple

from coterie._types.events import RunStarted

RUN_ID_PREFIX = "served-"
_ID_DIGITS = 24


def make_run_id(idempotency_key: str | None, owner: str | None, chat: str | None = None) -> str:
    """Return the id for a request's run. The same key gives the same id on every server."""
    if idempotency_key:
        # Each owner has keys of their own. Neither a name nor a header can hold a line break.
        whole_key = f"{owner}\n{idempotency_key}" if owner else idempotency_key
        if chat:  # So has each chat, and no name begins with a line break.
            whole_key = f"\n{chat}\n{whole_key}"
        return RUN_ID_PREFIX + sha256(whole_key.encode()).hexdigest()[:_ID_DIGITS]
    return RUN_ID_PREFIX + secrets.token_hex(_ID_DIGITS // 2)


class ServedOrigin(NamedTuple):
    """What a server stores with a run about the request that began it."""

    team_name: str | None
    """The name under which the team was served, or None if no server began the run."""
    request_hash: str
    """The hash of what the client asked for."""

    @classmethod
    def of(cls, started: RunStarted) -> ServedOrigin:
        """Return the origin of a stored run."""
        return cls(started.origin.get("served"), started.origin.get("asked", ""))

    def to_json(self) -> dict[str, Any]:
        """Return the stored form, whose keys are fixed."""
        return {"served": self.team_name, "title": self.team_name, "asked": self.request_hash}
