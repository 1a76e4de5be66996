"""The owner, account and tags that a run is filed under, and the limits on them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from coterie._foundation.errors import ConfigError

MAX_NAME_LENGTH = 200
MAX_TAGS = 20
MAX_TAG_NAME_LENGTH = 64
MAX_TAG_VALUE_LENGTH = 200


def check_labels(owner: Any, account: Any, tags: Any) -> None:
    """Raise `ConfigError` for a mistake in a run's owner, account or tags. Any of them may be None."""
    if owner is not None:
        check_name("owner", owner)
    if account is not None:
        check_name("account", account)
    if tags is not None:
        _check_tags(tags)


def check_name(option: str, name: Any) -> None:
    """Raise `ConfigError` unless this can be the name of an owner or of an account.

    An empty name is refused, since an application that lost its user would otherwise act as the host.
    """
    if not _is_name(name, MAX_NAME_LENGTH):
        raise ConfigError(
            f"{option} is text of 1 to {MAX_NAME_LENGTH} printable characters, with no space at either end, "
            f"not {name!r:.60}."
        )


def _check_tags(tags: Any) -> None:
    if not isinstance(tags, Mapping):
        raise ConfigError(f'tags maps names to texts, as in {{"plan": "pro"}}. It cannot be {tags!r:.60}.')
    if len(tags) > MAX_TAGS:
        raise ConfigError(f"A run has at most {MAX_TAGS} tags, not {len(tags):,}.")
    for name, value in tags.items():
        if not _is_name(name, MAX_TAG_NAME_LENGTH) or "=" in name:
            raise ConfigError(
                f"A tag's name is text of 1 to {MAX_TAG_NAME_LENGTH} printable characters, with no '=' and "
                f"no space at either end, not {name!r:.60}."
            )
        if not isinstance(value, str) or len(value) > MAX_TAG_VALUE_LENGTH or not value.isprintable():
            raise ConfigError(
                f"The tag {name!r} takes text of at most {MAX_TAG_VALUE_LENGTH} printable characters, "
                f"not {value!r:.60}."
            )


def _is_name(name: Any, max_length: int) -> bool:
    if not isinstance(name, str):
        return False
    return 0 < len(name) <= max_length and name.isprintable() and name == name.strip()
