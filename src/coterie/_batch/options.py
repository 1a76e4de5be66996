"""What an application gives to every run of a batch, and keeping a batch to one owner and one account."""

from __future__ import annotations

from collections.abc import Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from coterie._foundation.errors import ConfigError
from coterie._foundation.hiding import hiding_secrets_in
from coterie._foundation.redaction import redact_value
from coterie._runtime import (
    Labels,
    MakeDeps,
    OnEvent,
    check_make_deps,
    check_observer,
    within_enclosing_run,
)
from coterie._store.batches import BatchLabels
from coterie._types.labels import check_labels

_OWNER_HASH_LENGTH = 16


class RunOptions(NamedTuple):
    """The options of `batch` that each of its runs is given as they are."""

    owner: str | None = None
    account: str | None = None
    tags: Mapping[str, str] | None = None
    deps: Any = None
    make_deps: MakeDeps | None = None
    on_event: OnEvent | None = None

    def checked(self) -> RunOptions:
        """Return the options with what they inherit from a step's run. Raises `ConfigError` for a mistake."""
        check_labels(self.owner, self.account, self.tags)
        check_make_deps(self.make_deps)
        check_observer(self.on_event)
        labels = within_enclosing_run(Labels(self.owner, self.account, self.tags))
        return self._replace(owner=labels.owner, account=labels.account, tags=labels.tags)

    @property
    def id_suffix(self) -> str:
        """What ends a batch's default id, so that two owners with the same rows have a batch each."""
        if self.owner is None:
            return ""
        return "+" + sha256(self.owner.encode()).hexdigest()[:_OWNER_HASH_LENGTH]

    @property
    def labels(self) -> BatchLabels:
        """What a batch that is begun with these options keeps. As in a run, its tags hold no secret."""
        with hiding_secrets_in(self.deps):
            tags = redact_value(dict(self.tags or {}))
        return BatchLabels(self.owner, self.account, tags)

    def within_batch(self, id: str, earlier: BatchLabels | None) -> RunOptions:
        """Return the options with the owner, account and tags that a batch was begun with, if it has been.

        Raises:
            ConfigError: If they name another owner or another account.
        """
        if earlier is None:
            return self
        if self.owner not in (None, earlier.owner):
            raise ConfigError(
                f"Batch {id} does not belong to the owner {self.owner!r}. Choose another id.",
                code="not_owner",
            )
        if self.account not in (None, earlier.account):
            raise ConfigError(
                f"Batch {id} was not begun under the account {self.account!r}, and cannot change "
                "its account. Leave out the account to go on with it, or give a new id."
            )
        tags = earlier.tags if self.tags is None else self.tags
        return self._replace(owner=earlier.owner, account=earlier.account, tags=tags)
