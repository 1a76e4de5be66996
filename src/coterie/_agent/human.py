"""`Human`: a person as a member."""

from __future__ import annotations

from typing import Any, Generic, cast

from pydantic import Field, field_validator
from typing_extensions import TypeVar

from coterie._agent.output import OutputField
from coterie._foundation.template import fill_template
from coterie._team.context import Context
from coterie._team.member import CheckScope, DeclaredMember, Name
from coterie._types.budget import BudgetField
from coterie._types.prompts import Prompt

T = TypeVar("T", default=str)

ASK = Prompt("human.ask", "Over to {name}.")
JUDGE = Prompt("human.judge", "Does {name} approve this?")


class Human(DeclaredMember, Generic[T]):
    """A person, who is shown this member's input and whose answer is its output.

    As a check or a critic, and with no `output`, the person answers yes, or no with the reason.
    """

    _kind = "human"
    _positional = ("name", "prompt")

    name: Name = Field(kw_only=False)
    prompt: str | None = Field(default=None, kw_only=False, description="The question; a template.")
    output: OutputField[T] = Field(default=None, description="The type of the answer; by default text.")
    budget: BudgetField = Field(default=None, description="Refused: a person has nothing to cap.")

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        return cast(T, await ctx.ask(self._text(ctx, task, ASK), show=task, output=self.output or str))

    def _text(self, ctx: Context, task: Any, default: Prompt) -> str:
        if self.prompt is None:
            return default(name=self.name)
        values = {**ctx.values, "task": ctx.task, "input": task}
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


class Approver(Human[Any]):
    """A person in the role of a check or a critic."""

    async def __call__(self, ctx: Context, task: Any, /) -> Any:
        return await ctx._ask(self._text(ctx, task, JUDGE), task, "approval", Any)
