"""`Thread`: a client's copy of a conversation, and which part of it the server has yet to answer."""

from __future__ import annotations

from itertools import takewhile
from typing import Any, NamedTuple

from ag_ui.core import RunAgentInput

from coterie._documents.attachment import Attachment
from coterie._documents.task_files import with_files
from coterie._foundation.redaction import redact
from coterie._foundation.references import AttachmentTable, using_attachments
from coterie._http.guard import HTTPError
from coterie._server.active_runs import ActiveRun
from coterie._server.callers import Caller
from coterie._server.chats_api import is_message_of
from coterie._server.client_messages import ChatMessage, Part
from coterie._server.driving import key_reused_error
from coterie._server.origin import make_run_id
from coterie._server.service import Service
from coterie._store.chats import Chat

# These hold what the front end shows beside the conversation.
_ROLES_OF_DISPLAY = ("activity", "reasoning")
# Of the user's messages since the last answer, this many of the latest are looked at.
_MAX_NEW_MESSAGES = 20


class NewMessage(NamedTuple):
    """What the user has written since the last turn. `history` is what the client has before it.

    `attachments` are those to which its task has only a reference.
    """

    id: str
    task: Any
    history: list[ChatMessage]
    attachments: tuple[Attachment, ...]


class Thread:
    """The messages of one request."""

    def __init__(self, service: Service, chat: Chat, body: RunAgentInput) -> None:
        self._service = service
        self._chat = chat
        self._messages = [message for message in body.messages if message.role not in _ROLES_OF_DISPLAY]

    async def new_message(self) -> NewMessage | None:
        """Return the user's messages at the end that have no turn yet, as one, or None if there are none.

        Raises:
            HTTPError: If the last is empty, or has a part that cannot be attached.
        """
        latest_first = reversed(self._messages[-_MAX_NEW_MESSAGES:])
        count = 0
        for message in takewhile(lambda message: message.role == "user", latest_first):
            if await self._turn_of(message.id):
                break
            count += 1
        if not count:
            return None

        *others, last = [_read(message) for message in self._messages[-count:]]
        last_task = last.task()
        if isinstance(last_task, str) and not last_task.strip():
            raise HTTPError(400, "invalid_request", "The message is empty.")
        # A message that has had no turn may have been refused, so its attachments are optional.
        with using_attachments(AttachmentTable[Attachment]()) as attachments:
            parts: list[Any] = [message.text() for message in others]
        parts += [last_task] if isinstance(last_task, str) else last_task
        task = with_files(None, [part for part in parts if not isinstance(part, str) or part.strip()])
        is_new_chat = not await self._service.store.list_runs(chat=self._chat, limit=1)
        earlier = [_read(message) for message in self._messages[:-count]] if is_new_chat else []
        return NewMessage(self._messages[-1].id, task, earlier, tuple(attachments))

    async def last_turn(self, caller: Caller) -> ActiveRun:
        """Rejoin the turn of the user's last message.

        Raises:
            HTTPError: If there is none, or that turn has another text.
        """
        message = next((each for each in reversed(self._messages) if each.role == "user"), None)
        turn = await self._turn_of(message.id) if message else None
        if message is None or turn is None:
            raise HTTPError(400, "invalid_request", "There is no new message from the user, and no resume.")
        if isinstance(turn, ActiveRun):
            return turn
        record = await self._service.read_run(caller, turn)
        task = record.started.task
        if isinstance(task, str) and not task.endswith(redact(_read(message).text())):
            raise key_reused_error()
        return await self._service.rejoin(record)

    async def _turn_of(self, message_id: str) -> str | ActiveRun | None:
        """Return the id of a message's turn, or its run if that still waits for another turn to end."""
        if is_message_of(self._chat, message_id):
            return message_id.rpartition("/")[0]
        key_id = make_run_id(message_id, self._chat.owner, self._chat.name)
        waiting = self._service.active_runs.get(key_id)
        turns = await self._service.store.list_runs(chat=self._chat, message_id=key_id, limit=1)
        return turns[0].id if turns else waiting


def _read(message: Any) -> ChatMessage:
    content = message.content
    if isinstance(content, list):
        content = [Part(**part.model_dump(by_alias=True, exclude_none=True)) for part in content]
    return ChatMessage(role=message.role, content=content)
