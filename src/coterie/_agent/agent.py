"""`Agent`: the only loop between a model and its tools."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Annotated, Any, Generic, Literal, Self, cast

from pydantic import Field, PydanticUserError, WithJsonSchema, field_validator, model_validator
from pydantic_core import SchemaError
from typing_extensions import TypeVar

from coterie._agent.checks import (
    CHECK_VALUE_NAMES,
    DRAFT,
    DRAFT_OF_A_PART,
    REVIEW,
    Review,
    check_values,
    run_check,
)
from coterie._agent.compaction import COMPACT, SO_FAR, compacted
from coterie._agent.human import Approver, Human
from coterie._agent.output import OutputField, TypedOutput, strip_reasoning
from coterie._foundation.errors import ConfigError, ContextOverflow, OutputError
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.names import did_you_mean
from coterie._foundation.spec import FieldError
from coterie._foundation.template import fill_template, placeholders, unknown_placeholder
from coterie._memory import Memory
from coterie._memory.agents import AgentMemory
from coterie._team.context import Context
from coterie._team.member import AnyMember, CheckScope, DeclaredMember, Member, Name
from coterie._tools import Toolbox
from coterie._tools.toolbox import provider_safe_name
from coterie._tools.toolset import AnyTool, Toolset, check_tool
from coterie._types.builtin_steps import builtin_step
from coterie._types.function import inspect_function, tool
from coterie._types.messages import Message, Part, ToolResult, append_turn
from coterie._types.model import ModelField, Settings
from coterie._types.prompts import Prompt, recorded_text
from coterie._types.provider import Reply, Request

T = TypeVar("T", default=str)

RETRIES = 2

IN_A_TEAM = Prompt("agent.in_a_team", "The team's task:\n{task}\n\nYour input:\n{input}")
FORMAT = Prompt("agent.format", "Give your final answer as JSON alone, matching this schema:\n{schema}")
TRY_AGAIN = Prompt("agent.try_again", "That reply cannot be used: {reason}\nReply again.")
LAST_TURN = Prompt(
    "agent.last_turn",
    "You cannot call any more tools. Give the best final answer that you can from what you have.",
)

_EXAMPLES = {
    "type": "array",
    "items": {"type": "object", "properties": {"input": {}, "output": {}}, "required": ["input", "output"]},
}


# Records an output whose fields have defaults that would be made anew, and differently, on replay.
_DEFAULTS = inspect_function(
    tool(builtin_step("xMpVshhkUHk1")(lambda: None), name="defaults", idempotent=True)
)


class Agent(DeclaredMember, Generic[T]):
    """A model with instructions, and optionally tools and a typed output.

    An empty, invalid or refused answer is asked for again, twice, and then raises `OutputError`, as does one
    that its token cap cuts. A mistake in a field raises `ConfigError`.
    """

    _kind = "agent"
    _positional = ("name", "instructions")

    name: Name = Field(kw_only=False)
    instructions: str = Field(
        default="", kw_only=False, description="The system prompt. It may use values that the user sets."
    )
    role: str = Field(default="", description="Who the agent is, beside or in place of `instructions`.")
    goal: str = Field(default="", description="What the agent works towards.")
    backstory: str = Field(default="", description="What the agent brings to the work.")
    model: ModelField = Field(default=None, description="Its own model, which outranks the run's.")
    prompt: str | None = Field(
        default=None, description="The user turn: a template over {task}, {input} and earlier stages."
    )
    examples: Sequence[tuple[Any, Any] | Mapping[str, Any]] = Field(
        default=(), description="Sample exchanges, each an `input` and an `output`."
    )
    tools: Sequence[AnyTool] = Field(
        default=(), description='Functions, members, `Files`, `MCP` servers, or "state", "bus" and "memory".'
    )
    must_call: Sequence[str] = Field(
        default=(), description="Tools that must have been called, with success, before it may answer."
    )
    output: OutputField[T] = Field(default=None, description="The type of its answer; by default text.")
    checks: Sequence[AnyMember] = Field(
        default=(), description="Functions or agents that must approve the answer before it is passed on."
    )
    memory: Annotated[Memory | None, WithJsonSchema({"x-coterie": "memory"})] = Field(
        default=None, description="Recalled into its prompt, and added to after each answer."
    )
    max_tokens: int | None = Field(default=None, gt=0, description="The cap on each reply.")
    on_length: Literal["fail", "keep"] = Field(
        default="fail", description="Whether text that the cap cuts fails, or is kept and marked."
    )
    max_turns: int = Field(
        default=10, ge=1, description="Model calls in the tool loop. The last is made with tools off."
    )
    settings: Settings = Field(default={}, description="Request fields, such as temperature.")

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        toolbox = self._toolbox_of(*self.tools, *ctx.tools) if ctx.tools else self._toolbox
        if toolbox.undiscovered:
            toolbox = await toolbox.discovered(ctx)
            self._check_must_call(toolbox)
        mind = self.memory and AgentMemory(self.memory, ctx, task)
        known = (mind.window(), await mind.recalled()) if mind else (ctx.history, ())
        system, asked, messages = self._opening(ctx, task, *known)
        uncalled = [
            provider_safe_name(name) for name in self.must_call if provider_safe_name(name) in toolbox
        ]
        if len(uncalled) < len(self.must_call):
            ctx.note("It must hand off or delegate, but has no one to do that to here.", kind="warning")
        rejected: list[str] = []
        work: list[str] = []
        turns, limit = 0, None  # `limit` names why this is the last turn
        while True:
            if not limit and toolbox.schemas and turns >= self.max_turns - 1:
                limit = f"max_turns ({self.max_turns})"
                ctx.note(f"Reached {limit}, so tools are now off.", kind="limit")
            if limit:
                append_turn(messages, Message("user", (LAST_TURN.text,)))
            path, reply = await self._ask(ctx, system, asked, messages, toolbox, bool(limit))
            calls = reply.message.calls
            if reply.cut:
                self._allow_cut(ctx, reply, [*rejected, path])
            if calls and toolbox.schemas and not limit:
                results, finish = await toolbox.answer(ctx, calls)
                for call, result in zip(calls, results, strict=True):
                    work.append(f"{call.name}({call.arguments}): {result.text}")
                    uncalled = [name for name in uncalled if name != call.name or result.error]
                if finish and not finish.reason:
                    finish.work = work
                    return cast(T, finish.output)
                messages += reply.message, Message("user", tuple(results))
                turns, limit = turns + 1, finish.reason if finish else None
                continue
            output, reason = await self._consider(ctx, task, reply, uncalled)
            if reason is None:
                if mind:
                    await mind.record(output)
                return cast(T, output)
            rejected.append(path)
            if limit or len(rejected) > RETRIES:
                tried = f"after being stopped by {limit}" if limit else f"in {len(rejected)} tries"
                said = f" It last said: {reply.message.text!r:.200}" if reply.message.text.strip() else ""
                raise OutputError(f"No usable answer {tried}: {reason}{said}", path=ctx.path, blame=rejected)
            ctx.note(f"Asking again: {reason}", kind="retry")
            messages += _sent_back(reply.message, reason)

    async def _ask(
        self, ctx: Context, system: str, asked: Message, messages: list[Message], toolbox: Toolbox, last: bool
    ) -> tuple[str, Reply]:
        """If the conversation has outgrown the model, `messages` is compacted first."""
        schema = self._typed.schema if self._typed else None
        request = Request(
            self.name, system, tuple(messages), toolbox.schemas, last, schema, self.max_tokens, self.settings
        )
        start = len(self._examples)
        can_shrink = len(messages) > start + 1 or bool(ctx.history and SO_FAR.text not in messages[-1].parts)
        try:
            return await ctx._ask_model(self.model, request, can_shrink)
        except ContextOverflow:
            if not can_shrink:
                raise
        summariser = Agent("compact", prompt=COMPACT.text, model=self.model, max_tokens=400, on_length="keep")
        messages[start:] = [
            await compacted(ctx, summariser, asked, [m for m in messages[start:] if m is not asked])
        ]
        if last:
            append_turn(messages, Message("user", (LAST_TURN.text,)))
        return await ctx._ask_model(self.model, replace(request, messages=tuple(messages)), False)

    def _opening(
        self, ctx: Context, task: Any, history: Sequence[Message], recalled: tuple[str, ...]
    ) -> tuple[str, Message, list[Message]]:
        own = {"schema": self._typed.described} if self._typed else {}
        settings: Mapping[str, Any] = {**ctx._shared.values, **own}
        values = ChainMap({"task": ctx.task, "input": task, **own}, ctx._values)
        try:
            system = "".join(fill_template(self._system_prompt(), settings))
            prompt: tuple[Part, ...] = fill_template(self.prompt or default_prompt(ctx, task), values)
        except KeyError:
            self._check_templates(frozenset(ctx._shared.values), frozenset(values))
            raise
        messages = [*self._examples]
        if history:
            append_turn(messages, history[0])
            messages += history[1:]
        asked = Message("user", (*recalled, *(prompt or ("(empty)",))))
        append_turn(messages, asked)
        return system, asked, messages

    def _allow_cut(self, ctx: Context, reply: Reply, blame: list[str]) -> None:
        cap = f"max_tokens ({self.max_tokens})" if self.max_tokens else "the model's default token cap"
        keepable = not reply.message.calls and not self._typed and strip_reasoning(reply.message.text)
        if keepable and self.on_length == "keep":
            ctx.note(f"Kept a reply that was cut by {cap}.", kind="cut")
            return
        hint = ", or set on_length to 'keep'" if keepable else ""
        message = f"The reply was cut by {cap}. Give {self.name} a higher max_tokens{hint}."
        raise OutputError(message, path=ctx.path, blame=blame)

    async def _consider(
        self, ctx: Context, task: Any, reply: Reply, uncalled: list[str]
    ) -> tuple[Any, str | None]:
        """The answer in a reply, and the reason why it will not do, if there is one."""
        if reply.message.calls:
            return None, recorded_text("it called a tool, and none can be called now.")
        if uncalled:
            names = ", ".join(uncalled)
            return None, recorded_text(f"you have not called {names}. Saying so does nothing; make the call.")
        output: Any = strip_reasoning(reply.message.text)
        if not output:
            return None, recorded_text("it is empty.")
        if self._typed:
            try:
                output, dug_out = self._typed.read(output)
            except ValueError as error:
                return None, recorded_text(f"it does not match the schema: {error}.")
            if self._typed.varies:
                text, keep = strip_reasoning(reply.message.text), partial(lambda made: made, output)
                output = await ctx._step(_DEFAULTS, [text], keep, returns=self.output)
            if dug_out:
                ctx.note(
                    "The reply was not JSON alone, so the answer was taken from within it.", kind="fallback"
                )
        for check in self.checks:
            if reason := await run_check(ctx, as_judge(check, ctx, task), output, check_values(output, task)):
                return None, reason
        return output, None

    @cached_property
    def _toolbox(self) -> Toolbox:
        return self._toolbox_of(*self.tools)

    def _toolbox_of(self, *tools: Any) -> Toolbox:
        try:
            tools = tuple(self.memory if each == "memory" else check_tool(each) for each in tools)
        except ValueError as error:
            raise ConfigError(f"tools: {error}") from None
        if any(each is None for each in tools):
            raise ConfigError(f"'memory' stands for the tools of its `memory`, and {self.name} has none.")
        return Toolbox(tools)

    @cached_property
    def _typed(self) -> TypedOutput | None:
        return None if self.output in (None, str) else TypedOutput(self.output)

    def _system_prompt(self) -> str:
        lines = [
            self.role and f"Your role: {self.role}",
            self.goal and f"Your goal: {self.goal}",
            self.backstory and f"Your background: {self.backstory}",
            self.instructions,
        ]
        if self._typed and "schema" not in placeholders(f"{self.instructions}\n{self.prompt}"):
            lines.append(FORMAT.text)
        return "\n\n".join([line.strip() for line in lines if line])

    @cached_property
    def _examples(self) -> tuple[Message, ...]:
        write = self._typed.write if self._typed else as_text
        turns: list[Message] = []
        for asked, answered in self.examples:
            turns += Message("user", (as_text(asked),)), Message("assistant", (write(answered),))
        return tuple(turns)

    def _check(self, scope: CheckScope) -> None:
        self._check_templates(scope.settings, scope.names)
        scope.models.append((self.model or scope.model, scope.priced))
        for check in self.checks:
            check_judge(scope, check)
        for each in (self.memory, *self.tools):
            if isinstance(each, DeclaredMember):
                scope.check(each)
            elif isinstance(each, Memory):
                self._check_template("memory", each.scope, scope.settings)

    def _max_calls(self, count: Callable[[Any], float]) -> float:
        if any(count(each) for each in self.tools if callable(each)):
            return math.inf  # one reply may call a tool any number of times
        answers = 1 + RETRIES
        return (self.max_turns - 1 if self.tools else 0) + answers * (1 + sum(map(count, self.checks)))

    def _check_templates(self, settings: frozenset[str], names: frozenset[str]) -> None:
        own = {"schema"} if self._typed else set()
        for field in ("instructions", "role", "goal", "backstory"):
            name = unknown_placeholder(getattr(self, field), settings | own)
            if name in names:
                raise self._field_error(
                    field,
                    f"{{{name}}} belongs in `prompt`: a system prompt takes only values that you set.",
                )
            self._check_template(field, getattr(self, field), settings | own)
        self._check_template("prompt", self.prompt or "", names | own)

    @field_validator("capabilities", "must_call", "tools", "checks", mode="wrap")
    @classmethod
    def _freeze(cls, items: Any, validate: Callable[[Any], Any]) -> tuple[Any, ...]:
        return tuple(validate([items] if isinstance(items, str | Toolset) or callable(items) else items))

    @field_validator(
        "examples", mode="plain", json_schema_input_type=Annotated[Any, WithJsonSchema(_EXAMPLES)]
    )
    @classmethod
    def _pair_examples(cls, examples: Any) -> tuple[tuple[Any, Any], ...]:
        pairs = []
        for example in examples if isinstance(examples, list | tuple) else [examples]:
            if isinstance(example, Mapping) and example.keys() == {"input", "output"}:
                example = example["input"], example["output"]
            if not isinstance(example, list | tuple) or len(example) != 2:
                raise ValueError(f"each needs an `input` and an `output`, unlike {example!r:.60}.")
            pairs.append((example[0], example[1]))
        return tuple(pairs)

    @model_validator(mode="after")
    def _build(self) -> Self:
        """Find mistakes where the agent is written, and not in the middle of a run."""
        for field, part in (("tools", "_toolbox"), ("output", "_typed"), ("examples", "_examples")):
            try:
                getattr(self, part)
            except PydanticUserError:
                raise FieldError(f"Agent {self.name!r}", (field,), "cannot be made from JSON.") from None
            except (ConfigError, ValueError, SchemaError) as error:
                raise FieldError(f"Agent {self.name!r}", (field,), " ".join(str(error).split())) from None
        if not self._toolbox.undiscovered:
            self._check_must_call(self._toolbox)
        return self

    def _check_must_call(self, toolbox: Toolbox) -> None:
        for name in self.must_call:
            if provider_safe_name(name) not in toolbox and name not in ("handoff", "delegate"):  # a pattern's
                hint = did_you_mean(name, [schema.name for schema in toolbox.schemas])
                raise FieldError(f"Agent {self.name!r}", ("must_call",), f"it has no tool {name!r}. {hint}")


def _sent_back(reply: Message, reason: str) -> tuple[Message, Message]:
    """Providers refuse an empty turn, and a call without a result."""
    refusals = [ToolResult(call.id, "You have no tools.", error=True) for call in reply.calls]
    said = reply if refusals or reply.text.strip() else Message("assistant", ("(empty)",))
    return said, Message("user", (*refusals, *fill_template(TRY_AGAIN.text, {"reason": reason})))


def default_prompt(ctx: Context, task: Any) -> str:
    return "{input}" if task is ctx.task or task == ctx.task else IN_A_TEAM.text


def as_judge(member: Member[Any], ctx: Context, assignment: Any) -> Member[Any]:
    """A check or a critic. An agent is given the prompt and the output of one, unless it has its own."""
    if isinstance(member, Human) and member.output is None:
        return Approver(**{name: getattr(member, name) for name in member.model_fields_set})
    if not isinstance(member, Agent):
        return member
    prompt = (DRAFT if default_prompt(ctx, assignment) == "{input}" else DRAFT_OF_A_PART).text
    if member.output is None:
        return _reviewing(member, member.prompt or f"{prompt}\n\n{REVIEW.text}")
    return member.model_copy(update={"prompt": member.prompt or prompt})


def check_judge(scope: CheckScope, member: Member[Any]) -> None:
    if isinstance(member, Agent) and member.output is None:
        _reviewing(member, member.prompt)
    scope.check(member, *CHECK_VALUE_NAMES)


def _reviewing(agent: Agent[Any], prompt: str | None) -> Agent[Any]:
    judge = agent.model_copy(update={"output": Review, "prompt": prompt})
    try:
        _ = judge._examples
    except ValueError:
        raise agent._field_error(
            "examples",
            "as a critic or a check it answers with `feedback` and `approved`, so each example's output "
            "needs both. For feedback in plain text, set its `output` to str, or in a file to string.",
        ) from None
    return judge
