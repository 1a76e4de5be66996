"""The pipeline pattern: stages that run one after another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, Any, Generic, cast, overload

from pydantic import Field
from typing_extensions import TypeVar

from coterie._foundation.template import placeholders
from coterie._patterns.narrowing import NarrowedChat, is_function, must_say_keep_task
from coterie._patterns.pattern import MemberUse, Pattern, reads_summaries
from coterie._store.defaults import Defaults
from coterie._team.context import Context, with_task
from coterie._team.member import AnyMember, AsyncMember, CheckScope, Member, Name, defaults_of, name_of
from coterie._types.budget import Budget

T = TypeVar("T", default=Any)


class Pipeline(Pattern, Generic[T]):
    """Runs stages in order. Each gets the last one's output, and can read every earlier stage's by name.

    Args:
        *members: The stages. The first gets the pipeline's task. An agent reads an earlier stage with a
            placeholder in its `prompt`, such as `{researcher}`.
        keep_task: Whether later stages are shown the pipeline's task. With False, their task is the result of
            the plain functions that it begins with, or else of its first stage. A pipeline that begins with a
            plain function must say which.
        name: Its name in paths and in prompts.
        description: What other members are told about it.
        capabilities: What it can do, for patterns that choose among members.
        budget: Caps on each use of it, such as "10 calls".
        brief: Summarise a stage's output for later stages if it is over this many tokens.
        prompts: A replacement for the built-in prompt `brief`, under that name.

    Returns:
        When it is run, the output of the last stage.

    Raises:
        ConfigError: If there is no stage, or one is not a member. Before it runs, if it must say `keep_task`
            and does not. A stage's own error ends the pipeline.

    Example:
        ```python
        from coterie import Agent, Pipeline, run_sync

        researcher = Agent("researcher", "List the key facts.")
        writer = Agent("writer", "Write one clear paragraph.")
        editor = Agent("editor", prompt="Correct this:\\n{writer}\\n\\nThe facts:\\n{researcher}")

        print(run_sync(Pipeline(researcher, writer, editor), "Why is the sea salty?").output)
        ```
    """

    _kind = "pipeline"
    _positional = ("*members",)

    members: tuple[AnyMember, ...] = Field(min_length=1, description="The stages, in order.")
    keep_task: bool | None = Field(
        default=None, description="Whether stages after an opening function are shown the original task."
    )
    name: Name = "pipeline"

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        if self.keep_task is False and len(self._opening) < len(self.members):
            return cast(T, await self._run_on_new_task(ctx, task))
        outputs = await self._run_stages(ctx, self.members, task, {})
        return cast(T, outputs[-1])

    async def _run_stages(
        self, ctx: Context, stages: Sequence[Member[Any]], stage_input: Any, earlier: dict[str, Any]
    ) -> list[Any]:
        """Run stages in order, and return their outputs. `earlier` gains what later stages read by name."""
        outputs = []
        for index, stage in enumerate(stages):
            name = name_of(stage)
            output = await ctx.run(stage, stage_input, values=earlier, keep_task=True)
            outputs.append(output)
            earlier[name] = output
            later_stages = stages[index + 1 :]
            if not later_stages:
                break
            stage_input = await self._summarise_if_long(ctx, output, stage, later_stages[0])
            earlier[name] = stage_input

            # A function gets its input whole, but an agent further on that reads it should get a summary.
            passed_whole = stage_input is output
            if self.brief and passed_whole and _any_prompt_reads(later_stages[1:], name):
                earlier[name] = await self._summarise_if_long(ctx, output, stage)
        return outputs

    async def _run_on_new_task(self, ctx: Context, task: Any) -> Any:
        """Run the opening stages, and then the others with that result as their task."""
        stages = self.members[len(self._opening) :]
        earlier: dict[str, Any] = {}
        new_task = await self._narrow(ctx, task, earlier=earlier)
        chat = NarrowedChat(ctx, new_task)
        view = await chat.view(self._opening, partial(self._narrow, ctx, earlier={}))
        outputs = await self._run_stages(with_task(ctx, new_task, view), stages, new_task, earlier)

        # A closing function may put back what an opening one removed, so its output is not noted.
        answers = [output for stage, output in zip(stages, outputs, strict=True) if not is_function(stage)]
        chat.note_answer((answers or outputs)[-1])
        return outputs[-1]

    async def _narrow(self, ctx: Context, task: Any, *, earlier: dict[str, Any]) -> Any:
        """Return what the opening stages make of a task. It is never summarised."""
        for stage in self._opening:
            task = await ctx.run(stage, task, values=earlier, keep_task=True)
            earlier[name_of(stage)] = task
        return task

    @property
    def _opening(self) -> tuple[Member[Any], ...]:
        """The plain functions that it begins with, or else its first stage."""
        return tuple(takewhile(is_function, self.members)) or self.members[:1]

    def _opening_function(self) -> Member[Any] | None:
        """Return a function that it begins with and that may narrow its task, even in an inner pipeline."""
        first = defaults_of(self.members[0]).inner or self.members[0]
        if isinstance(first, Pipeline):
            return None if first.keep_task else first._opening_function()
        return first if is_function(first) else None

    def _check_settings(self, defaults: Defaults) -> None:
        super()._check_settings(defaults)
        if self.keep_task is not None or defaults.shows_task_to_all:
            return
        function = self._opening_function()
        if function and not all(map(is_function, self.members[1:])):
            raise self._field_error("keep_task", must_say_keep_task(function))

    def _why_brief_is_useless(self) -> str | None:
        stages = self.members[len(self._opening) :] if self.keep_task is False else self.members
        if not any(map(reads_summaries, stages[1:])):
            return "no stage's output is passed to an agent"
        return None

    def _uses(self) -> Iterable[MemberUse]:
        return [MemberUse(stage, 1) for stage in self.members]

    def _shows_task_to_members(self) -> bool:
        return self.keep_task is not False

    def _check(self, scope: CheckScope) -> None:
        earlier_names: set[str] = set()
        for stage in self.members:
            scope.check(stage, *earlier_names)
            earlier_names.add(name_of(stage))

    if TYPE_CHECKING:
        # These signatures tell a type checker that a pipeline's output has the type of its last stage's.
        @overload
        def __init__(
            self,
            *members: *tuple[*tuple[Member[Any], ...], AsyncMember[T]],
            keep_task: bool | None = None,
            name: str = "pipeline",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        @overload
        def __init__(
            self,
            *members: *tuple[*tuple[Member[Any], ...], Member[T]],
            keep_task: bool | None = None,
            name: str = "pipeline",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        @overload
        def __init__(
            self: Pipeline[Any],
            *members: Member[Any],
            keep_task: bool | None = None,
            name: str = "pipeline",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        def __init__(self, *members: Any, **fields: Any) -> None: ...  # type: ignore[misc]


def _any_prompt_reads(stages: Sequence[Member[Any]], name: str) -> bool:
    """Return whether the prompt of any of these stages has a placeholder of this name."""
    prompts = (getattr(stage, "prompt", None) or "" for stage in stages)
    return any(name in placeholders(prompt) for prompt in prompts)
