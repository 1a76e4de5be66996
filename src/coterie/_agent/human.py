"""`Human`: a person as a member."""

from __future__ import annotations

from typing import Any, Generic, cast

from pydantic import Field, field_validator
from typing_extensions import TypeVar

from coterie._agent.output import OutputField
from coterie._foundation.template import fill_template
from coterie._team.context import Context, frame_of
from coterie._team.member import CheckScope, DeclaredMember, Name
from coterie._types.budget import BudgetField
from coterie._types.prompts import Prompt

T = TypeVar("T", default=str)

ASK = Prompt("human.ask", "Over to {name}.")
JUDGE = Prompt("human.judge", "Does {name} approve this?")


class Human(DeclaredMember, Generic[T]):
    """A person, who is shown this member's input and whose answer is its output.

    The run waits for the answer, and its process may end meanwhile. As a check or a critic, and with no
    `output`, the person answers yes, or no with the reason.

    Args:
        name: The person's name or role, in paths and in the question.
        prompt: The question. It is a template over `{task}`, `{input}` and the names of earlier stages.
        output: The type of the answer. By default it is text.

    Raises:
        ConfigError: For a mistake in a field.

    Example:
        ```python
        from coterie import Agent, Human, Pipeline, run_sync

        team = Pipeline(Agent("writer", "Write a slogan."), Human("editor", "Improve this slogan."))
        waiting = run_sync(team, "Tea", answers={})
        done = run_sync(team, "Tea", id=waiting.id, answers={waiting.questions[0].id: "Time for tea."})
        print(done.output)
        ```
    """

    _kind = "human"
    _positional = ("name", "prompt")

    name: Name = Field(kw_only=False)
    prompt: str | None = Field(default=None, kw_only=False, description="The question; a template.")
    output: OutputField[T] = Field(default=None, description="The type of the answer; by default text.")
    budget: BudgetField = Field(default=None, description="Refused: a person has nothing to cap.")

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        answer = await ctx.ask(self._question(ctx, task, ASK), show=task, output=self.output or str)
        return cast(T, answer)

    def _question(self, ctx: Context, task: Any, default: Prompt) -> str:
        if self.prompt is None:
            return default(name=self.name)
        values = {**ctx.values, "task": frame_of(ctx).task_in_prompt, "input": task}
        self._check_template("prompt", self.prompt, values)
        return "".join(fill_template(self.prompt, values))

    def _check(self, scope: CheckScope) -> None:
        self._check_template("prompt", self.prompt or "", scope.names)

    def _max_calls(self, count: Any) -> float:
        return 0

    @field_validator("budget")
    @classmethod
    def _has_no_budget(cls, budget: BudgetField) -> None:
        if budget is not None:
            raise ValueError("a person makes no calls, and the wait for one is not counted. Remove it.")


class Approver(Human):
    """A person in the role of a check or a critic."""

    async def __call__(self, ctx: Context, task: Any, /) -> Any:
        return await frame_of(ctx).ask(self._question(ctx, task, JUDGE), task, "approval", Any)
