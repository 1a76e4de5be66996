"""`RunState`: what all the members of one run have in common. It is plain memory, which replay rebuilds."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from coterie._documents.attachment import Attachment
from coterie._foundation.references import AttachmentTable
from coterie._kernel import Kernel, current_place
from coterie._store.defaults import DEFAULTS_BY_NUMBER
from coterie._team.bus import Mailboxes
from coterie._team.copies import Copies, WorkingCopy
from coterie._team.state import StateStore
from coterie._types.bound_provider import BoundProvider
from coterie._types.copies import carry_path
from coterie._types.effects import Skill
from coterie._types.events import Carried, Report, RunStarted, Untrusted, Worded
from coterie._types.history.state import ChatState
from coterie._types.messages import Message
from coterie._types.model import ModelChoice
from coterie._types.prompts import UNNAMED_TEXT, Prompt
from coterie._types.taint import Taint


@dataclass(slots=True)
class WorkingMemory:
    """The exchanges that an agent with a memory has had in this run. The older ones may be summarised."""

    messages: list[Message] = field(default_factory=list)
    summary: str = ""
    is_being_summarised: bool = False


@dataclass(slots=True)
class WebHistory:
    """What a run has read of the web, and which addresses can carry no data out.

    Attributes:
        pages: The texts that it has fetched, by the address of their page.
        safe: The addresses that it has fetched, or that were links before any model wrote them.
        written: All that the models have written, but for the `unread_replies`, which most runs never
            need.
    """

    pages: dict[str, list[str]] = field(default_factory=dict)
    safe: set[str] = field(default_factory=set)
    written: str = ""
    unread_replies: list[Message] = field(default_factory=list)


class RunState:
    """The state of one run's team code.

    Args:
        kernel: The event loop that the team code runs on.
        started: The run's first event.
        task: The team's task, as the type that the team takes.
        model: The model that the user asked for, which outranks a team file's.
        emit: Records what team code reports about itself.
        members: The names of the members that have an inbox from the start.
        wording: The built-in prompts that the run has already used, as they were worded then.
        provider_of: Returns the provider for a choice of model, whose settings team code may read.
        attachments: The attachments that the run's references stand for.
        has_team_functions: Whether any member is a team function, which may keep a message from others.
    """

    def __init__(
        self,
        kernel: Kernel,
        started: RunStarted,
        task: Any,
        model: ModelChoice | None,
        emit: Callable[[Report], None],
        members: Iterable[str],
        wording: Mapping[str, str],
        provider_of: Callable[[ModelChoice | None], BoundProvider],
        attachments: AttachmentTable[Attachment],
        *,
        has_team_functions: bool = False,
    ) -> None:
        self.has_team_functions = has_team_functions
        self.is_later_turn = bool(started.previous)
        self.kernel = kernel
        self.task = task
        self.model = model
        self.emit = emit
        self.provider_of = provider_of
        self.defaults = DEFAULTS_BY_NUMBER[started.defaults]
        self.attachments = attachments
        self.folders: dict[Path, None] = {}
        """The folders that the run's steps have read through `Files`, in order."""
        self.copies = Copies()
        self.skills: dict[str, Skill] = {}
        """The skills that its agents have been offered, by name."""
        self.web = WebHistory()
        self.agent_names: set[str] = set()
        """If there are overrides, the names of the agents that they could have been applied to."""
        self.is_started_by_step = bool(started.started_by)
        self.values: dict[str, Any] = attachments.restore(started.values)
        """The values that the user set, without those that members add."""
        self.owner = started.owner
        self.history = started.history
        self.chat = ChatState.from_json(started.chat_state)
        """What the conversation holds beside its messages. Agents add their summaries to it as they go."""
        self.summary_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """By view. An agent holds the lock while it writes a summary that others may be about to need."""
        self.carried: dict[str, Any] = attachments.restore(started.carried)
        self.state = StateStore(kernel)
        self.mailboxes = Mailboxes(kernel, members)
        self.taint = Taint(started.untrusted, is_trial=bool(started.trial), on_entry=self._report_untrusted)
        self.message_cache: dict[tuple[str, str], Message] = {}
        """Messages by role and text, so that a history which grows is not built and hashed again."""
        self.working_memory: dict[tuple[str, str], WorkingMemory] = {}
        """The recent exchanges of the agents that have a memory, by scope and by the agent's name."""
        self._wording = dict(wording)

    def word(self, prompt: Prompt) -> str:
        """Return a built-in prompt as this run first used it, recording it if this is the first use."""
        now = self.kernel.now
        name = prompt.name
        if not name:
            # A text with no name is known by its path, and by its time, since a retry may fail differently.
            name = f"{self._next_path(UNNAMED_TEXT)}@{now!r}"
        if name not in self._wording:
            self._wording[name] = prompt.latest
            self.emit(Worded(now, name, prompt.latest))
        return self._wording[name]

    def report_copy(self, copy: WorkingCopy) -> None:
        """Record which files a workspace has now."""
        if copy.record:
            self.emit(Carried(self.kernel.now, carry_path(copy.name), copy.record))

    def _report_untrusted(self, source: str) -> None:
        self.emit(Untrusted(self.kernel.now, self._next_path("untrusted"), source))

    def _next_path(self, name: str) -> str:
        return current_place.get(self.kernel.root).effect(name)
