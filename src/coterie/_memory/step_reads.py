"""What a user's plain function read from memory, so that a rerun can tell whether its result still holds."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from coterie._memory.rechecks import changed_by_earlier_runs
from coterie._memory.recorded_calls import Location
from coterie._memory.scope_names import choose_scope
from coterie._memory.scoped import MemoryScope
from coterie._store import Store, open_store
from coterie._store.open import is_url
from coterie._store.sqlite import IN_MEMORY
from coterie._team.step_resources import current_resources, current_step


def note_use(
    operation: str, arguments: Sequence[Any], result: Any, location: Location, *, is_users: bool
) -> None:
    """Add a call to those of the step that is running, if one is. `is_users` says that it named no scope."""
    report = current_step.get()
    if report is None or not result:
        return
    uses = report.memory_uses
    use = {"location": location, "is_users": is_users}
    if operation == "recall":
        # An episode with a negative id is a comparison's own, and is in no store.
        uses.append({**use, "read": [hit.id for hit in result if hit.id > 0]})
    elif operation in ("facts", "recollect"):
        uses.append({**use, "read": list(result)})
    elif operation == "forget":
        uses.append({**use, "forgot": [arguments[0]]})


async def is_still_remembered(uses: Sequence[dict[str, Any]]) -> bool:
    """Return whether all that a step read is still there, and is this user's. Call it within a step."""
    resources = current_resources.get()
    assert resources
    for use in uses:
        location: Location = use["location"]
        if use["is_users"] and location["scope"] != choose_scope(None, None):
            return False
        name = location.get("store", resources.store.name)
        if name == resources.store.name:
            missing = await _missing_from(resources.store, location, use.get("read", []))
        elif name == IN_MEMORY or is_url(name):
            continue  # One has gone with its process, and the other's password is not recorded.
        else:
            async with open_store(name, create=False) as store:
                missing = await _missing_from(store, location, use.get("read", []))
        if missing and not missing <= await changed_by_earlier_runs([], location):
            return False
    return True


async def _missing_from(store: Store, location: Location, ids_and_keys: list[int | str]) -> set[int | str]:
    scope = MemoryScope(store, location["scope"])
    return {which for which in ids_and_keys if not await scope.has(which)}
