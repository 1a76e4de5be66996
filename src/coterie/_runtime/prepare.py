"""Getting a team ready to run: choosing its models, checking it, and making its entry point."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import replace
from typing import Any

from pydantic import PydanticUserError

from coterie._documents.attachment import Attachment
from coterie._foundation.enum_names import prompts_name_enums
from coterie._foundation.environment import read_setting
from coterie._foundation.jsonvalue import as_text, from_jsonable, to_jsonable
from coterie._foundation.redaction import MARK, knows_secrets, redact_value, register_environment
from coterie._foundation.references import AttachmentTable, current_attachments
from coterie._foundation.template import leaving_double_braces
from coterie._foundation.twin_marks import has_marks
from coterie._kernel import Kernel
from coterie._providers import ProviderRegistry
from coterie._providers.recorded import model_from_json
from coterie._providers.showing import show_attachments
from coterie._providers.transport.http import ConnectionPool
from coterie._store import Store
from coterie._store.defaults import DEFAULTS_BY_NUMBER
from coterie._team.context import Context
from coterie._team.frame import Frame
from coterie._team.member import CheckScope, Member, defaults_of
from coterie._team.overrides import Overrides, overrides_from_json, with_overrides
from coterie._team.run_state import RunState
from coterie._team.task import recorded_task, task_type
from coterie._types.budget import Budget
from coterie._types.events import Note, Report, RunStarted
from coterie._types.messages import Message
from coterie._types.model import ModelChoice, refuse_wrong_numbers
from coterie._types.prompts import current_wording
from coterie._types.provider import Request
from coterie._types.record import RunRecord
from coterie._types.taint import set_taint
from coterie._types.tool_context import missing_deps_error


def default_model() -> str:
    """Return the model for agents that nothing else gives one."""
    return read_setting("COTERIE_MODEL") or "local"


class ModelResolver:
    """Decides which models an engine's runs use, and keeps their connections open until it is closed.

    A run on its own goes on with the models that it recorded. With `ignore_recorded`, as in a batch or a
    server, every run uses the models that its host has now.
    """

    def __init__(self, *, ignore_recorded: bool) -> None:
        register_environment()  # A replay has no request, which is what does this for a run.
        self.ignore_recorded = ignore_recorded
        self.default = default_model() if ignore_recorded else None
        self._pool = ConnectionPool()
        self._registries: dict[tuple[int, str], ProviderRegistry] = {}
        self._teams: list[Member[Any]] = []  # Holding each team keeps its id from being used again.

    @property
    def size(self) -> int:
        """How many teams and models it holds."""
        return sum(1 + registry.size for registry in self._registries.values())

    def registry(self, team: Member[Any], recorded_default: str | None = None) -> ProviderRegistry:
        """Return the providers for a team."""
        default = self.default or recorded_default or default_model()
        key = (id(team), default)
        if key not in self._registries:
            self._registries[key] = ProviderRegistry(default, defaults_of(team).models, self._pool)
            self._teams.append(team)
        return self._registries[key]

    def model(self, requested: ModelChoice | None, record: RunRecord) -> ModelChoice | None:
        """Return the model that outranks the team's default in this run, if there is one."""
        if requested or self.ignore_recorded:
            return requested
        return model_from_json(record.latest_start.model)

    def prepare(
        self,
        team: Member[Any],
        task: Any,
        requested: ModelChoice | None,
        record: RunRecord,
        overrides: Overrides | None = None,
    ) -> PreparedTeam:
        """Return a team that is ready to make, continue or replay the run of `record`."""
        providers = self.registry(team, record.started.default_model)
        model = self.model(requested, record)
        return PreparedTeam(team, task, model, record.started, providers, record.attachments, overrides)

    async def close(self) -> None:
        await self._pool.close()


class PreparedTeam:
    """A team with the task, values and models of one run.

    Raises:
        ConfigError: For the mistakes in a team that show before any call.
    """

    def __init__(
        self,
        team: Member[Any],
        task: Any,
        model: ModelChoice | None,
        started: RunStarted,
        providers: ProviderRegistry,
        attachments: AttachmentTable[Attachment],
        overrides: Overrides | None = None,
    ) -> None:
        self._overrides = overrides_from_json(started.overrides, overrides or {})
        self.attachments = attachments
        self.model = model
        self.started = started
        self.providers = providers
        providers.provider(model)  # This refuses an unknown model, even if no agent would use it.
        self._team = defaults_of(team).without_budget(team)
        self.origin = defaults_of(team).origin
        self._given_task = task
        self._scope = CheckScope(started.values, model, DEFAULTS_BY_NUMBER[started.defaults])
        if not self._scope.defaults.takes_settings_as_written:
            refuse_wrong_numbers(model)
        with leaving_double_braces(self._scope.defaults.leaves_double_braces):
            self._scope.overrides = self._overrides
            self._scope.check(with_overrides(self._team, self._overrides) if self._overrides else self._team)

    @property
    def may_refuse_input(self) -> bool:
        """Whether the team is seen to have `input_checks`, or a plain function as a member."""
        return self._scope.may_refuse_input

    def copy(self) -> PreparedTeam:
        """Return the team for a trial, in which team code may change its task and values to no effect."""
        trial = copy(self)
        trial.started = replace(
            self.started, task=deepcopy(self.started.task), values=deepcopy(self.started.values)
        )
        trial.attachments = AttachmentTable(outer=self.attachments)
        with suppress(Exception):  # A task that cannot be copied is shared.
            trial._given_task = deepcopy(self._given_task)
        return trial

    def check_models(self, *budgets: Budget | None) -> None:
        """Raise `ConfigError` unless each of the team's models can be called, under these budgets."""
        in_dollars = _any_in_dollars(budgets)
        for choice, priced in self._scope.models:
            self.providers.check(self.providers.provider(choice), priced=priced or in_dollars)

    async def check_attachments(self) -> None:
        """Raise `ConfigError` if an agent that is sure to be shown the task cannot see its attachments."""
        if not self.attachments.named_in(self.started.task):
            return
        messages = [Message("user", (as_text(self.started.task),))]
        for agent, choice in self._scope.task_readers:
            provider = self.providers.provider(choice)
            await asyncio.to_thread(
                show_attachments, Request(agent, "", messages), provider, self.attachments
            )

    async def check_toolsets(self, store: Store) -> None:
        """Raise `ConfigError` if a toolset that the team is seen to have cannot work here."""
        for toolset in self._scope.toolsets.values():
            await toolset._check_before_run(store)

    def check_deps(self, deps: Any) -> None:
        """Raise `ConfigError` if the team is seen to need deps, and there are none."""
        if deps is None and self._scope.needs_deps:
            raise missing_deps_error(self._scope.needs_deps)

    def check_prices(self, *budgets: Budget | None) -> None:
        """Check as much as `check_models` can on a host that has no keys."""
        in_dollars = _any_in_dollars(budgets)
        for choice, priced in self._scope.models:
            if priced or in_dollars:
                self.providers.check_price(self.providers.provider(choice))

    async def execute(
        self, kernel: Kernel, emit: Callable[[Report], None], wording: Mapping[str, str]
    ) -> Any:
        """Run the team from the top and return its output. This is the kernel's main task."""
        current_attachments.set(self.attachments)
        task = self._task()
        run = RunState(
            kernel,
            self.started,
            task,
            self.model,
            emit,
            self._scope.members,
            wording,
            self.providers.provider,
            self.attachments,
            has_team_functions=self._scope.has_team_functions,
        )
        if run.is_later_turn:  # An answer may cite what an earlier turn has read.
            run.folders = dict.fromkeys(self._scope.folders)
        set_taint(run.taint)
        current_wording.set(run.word)
        prompts_name_enums.set(not run.defaults.reads_types_by_pydantic)
        for part in self.started.redacted:
            _warn_of_secret(run, part, advice=" A tool that needs it can read it from the environment.")
        root = Frame.root(run)
        root.overrides = self._overrides
        with leaving_double_braces(run.defaults.leaves_double_braces):
            output = await Context(root).run(self._team, task)
        for name in sorted(self._overrides.keys() - run.agent_names):
            root.note(
                f"The overrides of {name!r} had no effect, since no agent of that name was run.",
                "warning",
                {},
            )
        for working_copy in run.copies.by_folder.values():  # The last report may be from a try that failed.
            run.report_copy(working_copy)
        if run.defaults.hides_only_used_keys or not knows_secrets():
            return output
        return _without_secrets(run, output)

    def _task(self) -> Any:
        """Return the task as it was recorded, with broken surrogates mended and secrets removed."""
        if isinstance(self._given_task, str):
            return self.started.task
        if "task" not in self.started.redacted:
            # A copy is shown without the tags of twins, as the recorded task will be on a resume.
            return deepcopy(self._given_task) if has_marks() else self._given_task
        if task_type(self._team) is Any:
            return self.attachments.restore(_with_type_of(self._given_task, self.started.task))
        return recorded_task(self._team, self.started)


def _without_secrets(run: RunState, output: Any) -> Any:
    """Return a team's output as it may be stored, served and printed."""
    jsonable = to_jsonable(output)
    redacted = redact_value(jsonable)
    if redacted is jsonable:
        return output
    _warn_of_secret(run, "output")
    return _with_type_of(output, redacted)


def _with_type_of(original: Any, redacted: Any) -> Any:
    """Return a value's redacted JSON as an instance of the value's class, if it still fits that."""
    try:
        return from_jsonable(redacted, type(original))
    except (ValueError, PydanticUserError):
        return redacted


def _warn_of_secret(run: RunState, part: str, advice: str = "") -> None:
    text = f"A secret in the run's {part} was replaced with {MARK}.{advice}"
    run.emit(Note(run.kernel.now, f"(secret in {part})", text, "warning"))


def _any_in_dollars(budgets: tuple[Budget | None, ...]) -> bool:
    return any(budget and budget.dollars for budget in budgets)
