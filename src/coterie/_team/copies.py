"""The files that each workspace has, as team code knows them: by the id of their tree."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field
from pathlib import Path

from coterie._types.copies import CopyRecord


@dataclass(slots=True, eq=False)
class WorkingCopy:
    """A copy of a workspace's folder. It has no name or record until a step has opened it.

    Attributes:
        lock: Its steps take turns by this.
        branched_from: In a branch, the id of the files that it began with.
    """

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    name: str = ""
    record: CopyRecord | None = None
    branched_from: str = ""


@dataclass(slots=True, eq=False)
class Copies:
    """The copies that some members share: the run's own, or those of a branch from `parent`.

    Attributes:
        by_folder: One that began empty is known by its prefix.
    """

    parent: Copies | None = None
    by_folder: dict[Path | str, WorkingCopy] = field(default_factory=dict)
