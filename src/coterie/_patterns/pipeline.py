"""The pipeline pattern: stages that run one after another."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, cast, overload

from pydantic import Field
from typing_extensions import TypeVar

from coterie._foundation.template import placeholders
from coterie._patterns.pattern import MemberUse, Pattern
from coterie._team.context import Context
from coterie._team.member import AnyMember, AsyncMember, CheckScope, Member, Name, name_of
from coterie._types.budget import Budget

T = TypeVar("T", default=Any)


class Pipeline(Pattern, Generic[T]):
    """Runs stages in order. Each gets the last one's output, and can read every earlier stage's by name.

    Args:
        *members: The stages. The first gets the pipeline's task. An agent reads an earlier stage with a
            placeholder in its `prompt`, such as `{researcher}`.
        name: Its name in paths and in prompts.
        description: What other members are told about it.
        capabilities: What it can do, for patterns that choose among members.
        budget: Caps on each use of it, such as "10 calls".
        brief: Summarise a stage's output for later stages if it is over this many tokens.
        prompts: A replacement for the built-in prompt `brief`, under that name.

    Returns:
        When it is run, the output of the last stage.

    Raises:
        ConfigError: If there is no stage, or one is not a member. A stage's own error ends the pipeline.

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
    name: Name = "pipeline"

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        earlier_outputs: dict[str, Any] = {}
        stage_input = task
        for index, stage in enumerate(self.members[:-1]):
            name = name_of(stage)
            output = await ctx.run(stage, stage_input, values=earlier_outputs)
            stage_input = await self._summarise_if_long(ctx, output, stage, self.members[index + 1])
            earlier_outputs[name] = stage_input

            # A function gets its input whole, but an agent further on that reads it should get a summary.
            passed_whole = stage_input is output
            if self.brief and passed_whole and _any_prompt_reads(self.members[index + 2 :], name):
                earlier_outputs[name] = await self._summarise_if_long(ctx, output, stage)
        return cast(T, await ctx.run(self.members[-1], stage_input, values=earlier_outputs))

    def _uses(self) -> Iterable[MemberUse]:
        return [MemberUse(stage, 1) for stage in self.members]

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
