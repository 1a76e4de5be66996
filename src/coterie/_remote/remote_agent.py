"""`RemoteAgent`: another party's A2A agent as a member."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, SecretStr, field_serializer, field_validator, model_validator

from coterie._foundation.errors import OutputError, StepError
from coterie._foundation.extras import require_extra
from coterie._remote.task_state import TaskState
from coterie._team.context import Context, frame_of
from coterie._team.member import CheckScope, DeclaredMember, Name
from coterie._types.budget import BudgetField
from coterie._types.builtin_steps import builtin_step
from coterie._types.function import inspect_function
from coterie._types.model import check_base_url
from coterie._types.secret import OrFunction, Secret, read_api_key
from coterie._types.tool import tool

if TYPE_CHECKING:
    from coterie._remote.client import RemoteClient

_CARD_PATH = "/.well-known/agent-card.json"


class RemoteAgent(DeclaredMember):
    """An agent that runs elsewhere and speaks A2A. It needs the `a2a` extra.

    It is sent this member's input, with any attachments, and nothing else of the run. The id of its task is
    recorded before the wait, so a run that is continued rejoins that task. Its questions become the run's,
    and what it says is untrusted. What it spends is not counted.

    Args:
        name: Its name in paths and in prompts.
        url: Its address, beneath which its card is. No other host is ever called.
        api_key: A bearer token, or a function, sync or async, that returns one.
        api_key_env: The name of the environment variable that holds the token.
        timeout: The most seconds to wait for its answer or its next question.
        description: What other members are told about it.

    Returns:
        When it is run, the text of its answer. Data is returned as JSON values, and files as attachments.

    Raises:
        ConfigError: For a mistake in a field.
        StepError: When it is run, if the agent cannot be reached, fails, or takes too long.
        OutputError: When it is run, if the agent returns nothing.

    Example:
        ```python
        from coterie import Agent, Pipeline, RemoteAgent

        pricing = RemoteAgent("pricing", "http://127.0.0.1:8000/a2a/pricing", api_key_env="PRICING_KEY")
        team = Pipeline(pricing, Agent("writer", "Write the quote as a letter."))
        ```
    """

    _kind = "remote"
    _positional = ("name", "url")

    name: Name = Field(default="remote", kw_only=False)
    url: str = Field(default="", kw_only=False, description="Its address, beneath which its card is.")
    api_key: OrFunction[str] | SecretStr | Secret | None = Field(
        default=None, description="A bearer token, or a function that returns one. It is for Python alone."
    )
    api_key_env: str | None = Field(default=None, description="The variable that holds a bearer token.")
    timeout: float = Field(default=600, gt=0, description="Seconds to wait for an answer or a question.")
    budget: BudgetField = Field(default=None, description="Refused: what it spends cannot be seen.")

    async def __call__(self, ctx: Context, task: Any, /) -> Any:
        frame = frame_of(ctx)
        message = frame.to_json(task, "Its task")
        files = frame.run_state.attachments.named_in(message)
        first_path, seen = await self._step(
            ctx, "send", [message], lambda client: client.start(message, files)
        )
        while seen.state in ("working", "asking"):
            seen = await (self._wait(ctx, seen) if seen.state == "working" else self._answer(ctx, seen))

        # The first step is blamed, so that a resume offers to begin another task, and does not read this one.
        if seen.state == "failed":
            raise StepError(f"The agent at {self.url} {seen.text}", path=ctx.path, blame=[first_path])
        if seen.output is None:
            problem = f"The agent at {self.url} finished, and returned nothing."
            raise OutputError(problem, path=ctx.path, blame=[first_path])
        return frame.run_state.attachments.restore(seen.output)

    async def _wait(self, ctx: Context, seen: TaskState) -> TaskState:
        arguments = [seen.task, seen.status]
        return (await self._step(ctx, "wait", arguments, lambda client: client.wait(seen)))[1]

    async def _answer(self, ctx: Context, seen: TaskState) -> TaskState:
        answer = await ctx.ask(f"{self.name} asks: {seen.text}")
        return (
            await self._step(ctx, "answer", [seen.task, answer], lambda client: client.answer(seen, answer))
        )[1]

    async def _step(
        self,
        ctx: Context,
        name: str,
        arguments: list[Any],
        talk: Callable[[RemoteClient], Awaitable[TaskState]],
    ) -> tuple[str, TaskState]:
        """Return the path and the result of one exchange. Only a wait may be repeated unasked."""

        @builtin_step("remote-1", url=self.url)
        async def call() -> TaskState:
            require_extra("a2a", "A remote agent", "a2a")
            from coterie._remote.client import connect  # The SDK is slow to load.

            async with connect(self.url, self.api_key, self.api_key_env, self.timeout) as client:
                return await talk(client)

        frame = frame_of(ctx)
        function = inspect_function(
            tool(call, name=f"{self.name}.{name}", untrusted=True, idempotent=name == "wait")
        )
        step = frame.new_step(function, [self.url, *arguments], call)
        step.returns = TaskState
        return step.path, await frame.result_of_step(step)

    def _check(self, scope: CheckScope) -> None:
        """There is nothing to check until the agent is called."""

    def _max_calls(self, count: Any) -> float:
        return 0

    @field_validator("api_key", mode="plain", json_schema_input_type=str)
    @classmethod
    def _check_api_key(cls, key: Any) -> Secret | None:
        return read_api_key(key)

    @field_serializer("api_key", when_used="json-unless-none")
    def _hide_secret(self, secret: Secret) -> str:
        return repr(secret)

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        return check_base_url(url).removesuffix(_CARD_PATH)

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if not self.url:
            raise ValueError("give its name, and then its url.")
        if self.api_key and self.api_key_env:
            raise ValueError("give either api_key or api_key_env.")
        if self.api_key_env and not re.fullmatch(r"[A-Za-z_]\w*", self.api_key_env):
            raise ValueError("api_key_env takes the name of an environment variable, not its value.")
        if self.budget is not None:
            raise ValueError("what it spends cannot be seen, so it takes no budget. Give it a timeout.")
        return self
