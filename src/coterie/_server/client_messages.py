"""Reading the messages that a chat front end sends, in OpenAI's form or AG-UI's. A team takes only text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from coterie._http.guard import HTTPError
from coterie._types.messages import Message

# Each of these reaches the team as a user's message with this label.
CLIENT_INSTRUCTIONS = "The client's instructions:\n{text}"
CLIENT_TOOL_RESULT = "The result of one of the client's tools:\n{text}"
# This stands for a picture or a file in an earlier message.
LEFT_OUT = "[Something other than text was sent here, which you cannot see: {type}.]"
UNTRUSTED_SOURCE = "the client's earlier messages"

MAX_MESSAGES = 2000


class Part(BaseModel):
    """One part of a message's content. Clients see this class's name in the errors for a malformed part."""

    type: str
    text: str = ""
    refusal: str = ""


class ChatMessage(BaseModel):
    """One message of the conversation that a client sends."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: str | list[Part] | None = None

    def task(self) -> str:
        """Return the content as a run's task. Raises `HTTPError` if it holds more than text."""
        for part in self.content if isinstance(self.content, list) else ():
            if part.type != "text":
                raise HTTPError(400, "invalid_request", f"A team takes only text, and not {part.type!r:.40}.")
        return self.text()

    def text(self) -> str:
        """Return the content as one text, which says where anything else has been left out."""
        if not isinstance(self.content, list):
            return self.content or ""
        texts = []
        for part in self.content:
            is_text = part.type in ("text", "refusal")
            texts.append(part.text or part.refusal if is_text else LEFT_OUT.format(type=part.type[:40]))
        return "\n".join(texts)


def to_history(messages: Sequence[ChatMessage]) -> list[Message]:
    """Return a client's earlier messages as a run's history, without the blank ones."""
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
