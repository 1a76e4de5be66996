"""Reading the messages that a chat front end sends, in OpenAI's form or AG-UI's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict

from coterie._documents.attachment import Attachment
from coterie._documents.content_parts import read_part
from coterie._foundation.errors import ConfigError
from coterie._foundation.references import optional_reference
from coterie._http.guard import HTTPError
from coterie._types.messages import Message

# Each of these reaches the team as a user's message with this label.
CLIENT_INSTRUCTIONS = "The client's instructions:\n{text}"
CLIENT_TOOL_RESULT = "The result of one of the client's tools:\n{text}"
# This stands for a part of an earlier message that cannot be attached.
LEFT_OUT = "[Something other than text was sent here, which you cannot see: {type}.]"
UNTRUSTED_SOURCE = "the client's earlier messages"

MAX_MESSAGES = 2000


class Part(BaseModel):
    """One part of a message's content. Clients see this class's name in the errors for a malformed part."""

    model_config = ConfigDict(extra="allow")

    type: str
    text: str = ""
    refusal: str = ""


class ChatMessage(BaseModel):
    """One message of the conversation that a client sends."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] | None = None

    def task(self) -> str | list[str | Attachment]:
        """Return the content as a run's task. Raises `HTTPError` for a part that cannot be attached."""
        if not isinstance(self.content, list) or all(part.type == "text" for part in self.content):
            return self.text()
        return [part.text if part.type == "text" else _attachment_in(part) for part in self.content]

    def text(self) -> str:
        """Return the content as one text, which says where anything has been left out.

        Its attachments are optional. A client sends even a message that was refused again with each later
        one.
        """
        if not isinstance(self.content, list):
            return self.content or ""
        texts = []
        for part in self.content:
            is_text = part.type in ("text", "refusal")
            texts.append(part.text or part.refusal if is_text else _optional(part))
        return "\n".join(texts)


def _attachment_in(part: Part) -> Attachment:
    try:
        attachment = read_part(part.model_dump())
    except ConfigError as error:
        raise HTTPError(400, error.code, error.message) from None
    if attachment is None:
        problem = (
            f"A team takes text, pictures and documents, and cannot read this part of type {part.type!r:.40}."
        )
        raise HTTPError(400, "invalid_request", problem)
    return attachment


def _optional(part: Part) -> str:
    try:
        return optional_reference(_attachment_in(part))
    except HTTPError:
        return LEFT_OUT.format(type=part.type[:40])


def to_history(messages: Sequence[ChatMessage]) -> list[Message]:
    """Return a client's earlier messages as a run's history, without the blank ones.

    Their attachments are added to the current table.
    """
    history = []
    for message in messages:
        text = message.text()
        if not text.strip():
            continue
        if message.role == "assistant":
            # The client's copy of an answer does not show whether it drew on untrusted text, so it may have.
            history.append(Message("assistant", (text,), _untrusted=UNTRUSTED_SOURCE))
        elif message.role == "user":
            history.append(Message("user", (text,)))
        elif message.role in ("tool", "function"):
            history.append(
                Message("user", (CLIENT_TOOL_RESULT.format(text=text),), _untrusted=UNTRUSTED_SOURCE)
            )
        else:
            history.append(Message("user", (CLIENT_INSTRUCTIONS.format(text=text),)))
    return history
