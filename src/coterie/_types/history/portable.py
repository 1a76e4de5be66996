"""A history in the form that users are handed, which `json.dumps` writes and `history=` takes back.

Each message is also a dict, with `role` and `content`. The last one also has all that the history holds
beside its messages. Users store this JSON, so its keys may not change.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ValidationError

from coterie._documents.attachment import Attachment
from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import describe_validation_error, type_adapter
from coterie._foundation.references import AttachmentTable
from coterie._types.history.state import ChatState, MessageNotes, Summary
from coterie._types.messages import (
    OWN_KEY,
    Message,
    Transcript,
    attachments_to_json,
    conversation_hash,
    message_to_json,
    texts_of,
    to_messages,
)

_STATE_KEY = "state"
_NOT_IN_STATE = ("untrusted", "attachments")


class JsonMessage(Message, dict[str, Any]):
    """A message of `run.history`. It equals any `Message` that says the same, and its own JSON."""

    _attachments: tuple[Attachment, ...] = ()

    def __init__(self, *args: Any, **fields: Any) -> None:
        Message.__init__(self, *args, **fields)
        self.update(message_to_json(self))

    @property
    def attachments(self) -> list[Attachment]:
        return list(self._attachments)

    def hold(self, attachments: tuple[Attachment, ...]) -> None:
        """Keep the files that the message refers to, in its JSON too."""
        if attachments:
            object.__setattr__(self, "_attachments", attachments)
            self.setdefault(OWN_KEY, {})["attachments"] = attachments_to_json(attachments)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Message):
            return (self.role, self.parts, self.opaque) == (other.role, other.parts, other.opaque)
        return dict.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = Message.__hash__  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"Message(role={self.role!r}, parts={self.parts!r})"


class _StoredState(BaseModel, defer_build=True):
    """The value under `_STATE_KEY`. `hash` is that of the messages which it belongs to."""

    hash: str
    after: str
    owner: str = ""
    account: str = ""
    tags: dict[str, str] = {}
    carried: dict[str, Any] = {}
    chat_state: dict[str, Any] = {}


def to_portable(history: Transcript) -> Transcript:
    """Return a history whose messages are JSON too."""
    messages = [JsonMessage(each.role, each.parts, each.opaque, each._untrusted) for each in history]
    if history.attachments:
        table = AttachmentTable(history.attachments)
        for message in messages:
            # The last message also holds those that only the state refers to.
            state = [history.carried, dict(history.chat_state)] if message is messages[-1] else []
            message.hold(table.named_in([texts_of([message]), state]))
    fields = {name: value for name, value in vars(history).items() if value and name not in _NOT_IN_STATE}
    if messages:
        messages[-1].setdefault(OWN_KEY, {})[_STATE_KEY] = {"hash": conversation_hash(history), **fields}
    portable = Transcript(messages)
    vars(portable).update(vars(history))
    return portable


def from_portable(
    entries: Sequence[Any], messages: tuple[Message, ...], *, owner: str | None, account: str | None
) -> Transcript | None:
    """Return the history that was written as JSON, or None unless `entries` hold one whole and unchanged.

    `messages` are the entries as they have been read. `owner` and `account` are those of the new run.

    Raises:
        ConfigError: If its state is damaged, or it had an owner or an account and the new run names none.
    """
    holders = [
        entry for entry in entries if isinstance(entry, Mapping) and _STATE_KEY in entry.get(OWN_KEY, ())
    ]
    if not holders:
        return None
    stored = _read_state(holders[-1][OWN_KEY][_STATE_KEY])
    count = next(number for number, entry in enumerate(entries, 1) if entry is holders[-1])
    if stored.hash != conversation_hash(to_messages(entries[:count])):
        if stored.carried or ChatState.from_json(stored.chat_state).has_views:
            logging.getLogger("coterie").warning(
                "This history has been cut or edited, so it carries no values, and does not say what each "
                "member was shown."
            )
        return None

    # JSON may have passed through a browser, so it never chooses whose memory is read or who pays.
    if not isinstance(holders[-1], Message):
        for option, given, recorded in (("owner", owner, stored.owner), ("account", account, stored.account)):
            if recorded and given is None:
                raise ConfigError(
                    f"This history's run had an {option}, which is not taken from JSON. Pass {option}= too."
                )
    history = Transcript(messages)
    vars(history).update(stored.model_dump(exclude={"hash"}), untrusted="")
    return history


def _read_state(data: Any) -> _StoredState:
    try:
        stored = _StoredState.model_validate(data)
        state = ChatState.from_json(stored.chat_state)
        type_adapter(list[MessageNotes]).validate_python(state.notes, strict=True)
        type_adapter(dict[str, Summary]).validate_python(state.summaries, strict=True)
    except ValidationError as error:
        problem = describe_validation_error(error)
    except (ValueError, TypeError, AttributeError):
        problem = "its chat_state is not as it was written"
    else:
        return stored
    raise ConfigError(f"history: what its last message has under {OWN_KEY!r} is damaged: {problem}.")
