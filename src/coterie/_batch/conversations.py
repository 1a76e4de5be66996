"""Checking the rows whose task is a list of chat messages, before any call."""

from __future__ import annotations

from typing import Any

from coterie._batch.state import BatchState
from coterie._foundation.errors import ConfigError
from coterie._runtime import is_conversation_for, read_conversation
from coterie._team.member import Member


def check_new_conversation(batch: BatchState, team: Member[Any], task: Any, key: str, where: str) -> None:
    """Raise `ConfigError` for a conversation that cannot be sent. A row with a run goes on as it began."""
    if key in batch.history.keys or not is_conversation_for(team, task):
        return
    try:
        read_conversation(task)
    except ValueError as error:
        raise ConfigError(
            f"{where}: {error} To show the messages as text, use a template, such as 'Review: {{COLUMN}}'."
        ) from None
