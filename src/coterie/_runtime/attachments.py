"""Finding the attachments that a new run begins with, and checking them before anything is bought."""

from __future__ import annotations

import asyncio
from typing import Any

from coterie._documents.attachment import Attachment, check_attachments
from coterie._foundation.errors import BadAttachment
from coterie._foundation.references import AttachmentTable, references_in
from coterie._types.events import RunStarted
from coterie._types.messages import texts_of


async def add_attachments(started: RunStarted, known: AttachmentTable[Attachment]) -> None:
    """Give a run's first event the attachments that it refers to.

    Raises:
        ConfigError: If its task or its values have an attachment's reference alone, or a damaged file.
    """
    given = [started.task, started.values]
    for reference in references_in(given):
        if not known.find(reference):
            raise BadAttachment(
                f"Only the name of the attachment {reference['name']} was given, within a text. Give the "
                'Attachment itself, as in ["Read this.", attachment].'
            )
    if not known:
        return
    earlier: list[Any] = [texts_of(started.history), started.carried, started.chat_state]
    started.attachments = known.named_in([given, started.exact_task, earlier])
    new = known.named_in(given)
    if new:
        await asyncio.to_thread(check_attachments, new)
