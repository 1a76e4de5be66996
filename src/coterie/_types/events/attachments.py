"""The event that stores an attachment which no other event holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

from coterie._documents.attachment import Attachment


@dataclass(slots=True)
class Attached:
    """Team code has brought attachments into the run. This is stored, and not streamed.

    Attributes:
        type: Always "attached".
        at: When it happened, in seconds since the epoch.
        attachments: The attachments.
    """

    type: ClassVar[Literal["attached"]] = "attached"
    at: float
    attachments: tuple[Attachment, ...] = ()
