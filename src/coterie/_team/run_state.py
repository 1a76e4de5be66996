"""What every member of one run has in common."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from coterie._kernel import Kernel, current_place
from coterie._team.bus import Mailboxes
from coterie._team.state import StateStore
from coterie._types.events import Remark, RunStarted, Untrusted, Worded
from coterie._types.messages import Message
from coterie._types.model import ModelChoice
from coterie._types.prompts import Prompt
from coterie._types.taint import Taint


class RunState:
    def __init__(
        self,
        kernel: Kernel,
        started: RunStarted,
        task: Any,
        model: ModelChoice | None,
        emit: Callable[[Remark], None],
        members: Iterable[str],
        wording: Mapping[str, str],
    ) -> None:
        self.kernel, self.task, self.emit = kernel, task, emit
        self.model = model  # the one that the user asked for, which outranks a team file's
        self.values = started.values  # the ones that the user set
        self.history, self.carried = started.history, started.carried
        self._wording = dict(wording)
        self.board, self.post = StateStore(kernel), Mailboxes(kernel, members)
        self.said: dict[tuple[str, str], Message] = {}
        self.recent: dict[tuple[str, str], list[Message]] = {}  # working memory, by scope and agent

        def on_entry(source: str) -> None:
            emit(Untrusted(kernel.now, current_place.get(kernel.root).effect("untrusted"), source))

        self.trust = Taint(started.untrusted, on_entry=on_entry)

    def word(self, prompt: Prompt) -> str:
        now = self.kernel.now
        # One with no name is known by its place, and by its time, since a retry may fail there differently.
        name = prompt.name or f"{current_place.get(self.kernel.root).effect('(said)')}@{now!r}"
        if name not in self._wording:
            self._wording[name] = prompt.latest
            self.emit(Worded(now, name, prompt.latest))
        return self._wording[name]
