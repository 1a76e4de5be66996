"""`Agent`: its fields, the checks on them, and how it begins a conversation. `loop` does the talking."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, Generic, Literal, Self, cast

from pydantic import Field, PydanticUserError, WithJsonSchema, field_validator, model_validator
from pydantic_core import SchemaError
from typing_extensions import TypeVar

from coterie._agent.checks import (
    DRAFT,
    DRAFT_OF_A_PART,
    JUDGE_VALUE_NAMES,
    REVIEW,
    REVIEW_INPUT,
    Review,
    run_check,
    values_for_judge,
)
from coterie._agent.compaction import DEFAULT_KEEP, MIN_SUMMARY_TOKENS, Compaction, summarise_chat
from coterie._agent.conversation import COMPACT, Conversation
from coterie._agent.history import ShownHistory
from coterie._agent.human import Approver, Human
from coterie._agent.loop import AgentLoop
from coterie._agent.output import OutputField, TypedOutput
from coterie._documents.content_parts import with_inline_files
from coterie._documents.file_names import refuse_paths_of_documents
from coterie._foundation.errors import ConfigError, InputRefused
from coterie._foundation.jsonvalue import as_text, to_jsonable
from coterie._foundation.names import did_you_mean
from coterie._foundation.references import references_in
from coterie._foundation.spec import FieldError
from coterie._foundation.template import fill_template, placeholders, unknown_placeholder
from coterie._memory import Memory
from coterie._memory.agents import AgentMemory
from coterie._store.defaults import CURRENT_DEFAULTS, Defaults
from coterie._team.context import Context, frame_of, run_defaults
from coterie._team.member import AnyMember, CheckScope, DeclaredMember, Member, Name, number_unnamed
from coterie._team.toolset import Toolset
from coterie._tools import Toolbox
from coterie._tools.entries import ToolEntry, check_tool
from coterie._tools.toolbox import provider_safe_name, warn_of_failed_members
from coterie._types.messages import Message, texts_of
from coterie._types.model import ModelField, Settings, refuse_wrong_numbers
from coterie._types.prompts import Prompt
from coterie._types.settings import describe_wrong_number

T = TypeVar("T", default=str)

IN_A_TEAM = Prompt("agent.in_a_team", "The team's task:\n{task}\n\nYour input:\n{input}")
FORMAT = Prompt("agent.format", "Give your final answer as JSON alone, matching this schema:\n{schema}")

# An agent may be required to call these before the pattern that it runs in has supplied them.
_TOOLS_FROM_PATTERNS = ("handoff", "delegate")
_EXAMPLES_SCHEMA = {
    "type": "array",
    "items": {"type": "object", "properties": {"input": {}, "output": {}}, "required": ["input", "output"]},
}


class Agent(DeclaredMember, Generic[T]):
    """A model with instructions, and optionally tools and a typed output.

    An answer that is empty, invalid or refused by a check is asked for again. After `max_attempts` the agent
    raises `OutputError`, as it does at once for an answer that its token cap cuts.

    Args:
        name: Its name in paths, in traces and in other members' prompts.
        instructions: The system prompt. It may hold `{placeholders}` for the run's `values`.
        role: Who it is. `role`, `goal` and `backstory` go into the system prompt, before `instructions`.
        goal: What it works towards.
        backstory: What it brings to the work.
        description: What other members are told about it.
        capabilities: What it can do, for the patterns that choose among members.
        model: Its own model, which outranks the run's.
        prompt: A template for the user's turn, over `{task}`, `{input}` and the names of earlier stages.
        examples: Sample exchanges, each a pair of an input and an output.
        tools: Functions, members, `Files`, `MCP` servers, or the built-in "state", "bus" and "memory".
        must_call: The names of tools that it must have called, with success, before it may answer.
        output: The type of its answer, such as a pydantic model. By default the answer is text.
        checks: Functions, agents or people that must approve the answer before it is passed on or streamed.
        input_checks: The same for its input, before any call. If one objects, it raises `InputRefused`.
        memory: A `Memory` that is recalled into its prompt, and added to after each answer.
        compact: How a chat that has outgrown its model is summarised: `keep` is the most messages that stay
            whole, by default 10, and `model` is the one that summarises, by default the agent's own.
        keep_tool_results: Whether it sees its own tool calls and their results from a chat's earlier turns.
        budget: Caps on each use of it, such as "10 calls".
        max_tokens: The cap on each reply.
        on_length: Whether text that the cap cuts makes it "fail", or is to "keep" with a mark in the trace.
        max_turns: The most model calls in its tool loop. The last is made with tools off.
        max_attempts: How often an answer is asked for, the first time included, before an unfit one fails.
        settings: Fields to add to each request, such as `{"temperature": 0}`.

    Raises:
        ConfigError: For a mistake in a field.

    Example:
        ```python
        from pydantic import BaseModel

        from coterie import Agent, run_sync


        class Verdict(BaseModel):
            reason: str
            ship: bool


        reviewer = Agent("reviewer", "Decide whether the change can ship.", output=Verdict)
        verdict = run_sync(reviewer, "It fixes a typo in the README.").output
        print(verdict.ship, verdict.reason)
        ```
    """

    _kind = "agent"
    _positional = ("name", "instructions")
    _can_split_input: ClassVar[bool] = False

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
    tools: Sequence[ToolEntry] = Field(
        default=(), description='Functions, members, `Files`, `MCP` servers, or "state", "bus" and "memory".'
    )
    must_call: Sequence[str] = Field(
        default=(), description="Tools that must have been called, with success, before it may answer."
    )
    output: OutputField[T] = Field(default=None, description="The type of its answer; by default text.")
    checks: Sequence[AnyMember] = Field(
        default=(), description="Functions or agents that must approve the answer before it is passed on."
    )
    input_checks: Sequence[AnyMember] = Field(
        default=(), description="Functions or agents that must approve its input before any call."
    )
    memory: Annotated[Memory | None, WithJsonSchema({"x-coterie": "memory"})] = Field(
        default=None, description="Recalled into its prompt, and added to after each answer."
    )
    compact: Compaction = Field(
        default=Compaction(),
        description="For a long chat: how many messages to `keep` whole, and the `model` that summarises.",
    )
    keep_tool_results: bool = Field(
        default=False, description="Whether it sees its own tool calls and results of a chat's earlier turns."
    )
    max_tokens: int | None = Field(default=None, gt=0, description="The cap on each reply.")
    on_length: Literal["fail", "keep"] = Field(
        default="fail", description="Whether text that the cap cuts fails, or is kept and marked."
    )
    max_turns: int = Field(
        default=10, ge=1, description="Model calls in the tool loop. The last is made with tools off."
    )
    max_attempts: int = Field(
        default=3, ge=1, description="How often an answer is asked for before an unfit one is an error."
    )
    settings: Settings = Field(default={}, description="Request fields, such as temperature.")

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        defaults = run_defaults(ctx)
        if defaults.number != self._run_defaults.number:
            return await Agent.__call__(self._with_defaults(defaults), ctx, task)
        if self.input_checks:
            await self._check_input(ctx, task)
        toolbox = self._make_toolbox(*self.tools, *ctx.tools) if ctx.tools else self._toolbox
        if toolbox.undiscovered:
            toolbox = await toolbox.discovered(ctx)
            self._check_must_call(toolbox)
        if not toolbox.schemas and not defaults.sends_pictures_as_text:
            refuse_paths_of_documents(task, self.name, ctx.path)
        memory = AgentMemory(self.memory, ctx, task) if self.memory else None
        history = await self._history(ctx, memory)
        recalled = await memory.recalled(self.tools) if memory else ()
        conversation = self._begin_conversation(ctx, task, history, recalled)
        run_checks = partial(self._run_checks, ctx, task)
        loop = AgentLoop(self, ctx, conversation, toolbox, self._typed, run_checks, memory)
        output = await loop.run()
        warn_of_failed_members(ctx)
        return cast(T, output)

    # What the model is shown.

    async def _history(self, ctx: Context, memory: AgentMemory | None) -> ShownHistory | Sequence[Message]:
        if run_defaults(ctx).keeps_no_summaries:
            return memory.format_1_window() if memory else ctx.history
        history = ShownHistory(
            ctx,
            partial(summarise_chat, ctx, self._make_chat_summariser),
            keep=self.compact.get("keep", DEFAULT_KEEP),
            keeps_tool_results=self.keep_tool_results,
            window=self.memory.window if self.memory else None,
            working_memory=memory.working_memory if memory else None,
        )
        await history.prepare()
        return history

    def _begin_conversation(
        self, ctx: Context, task: Any, history: ShownHistory | Sequence[Message], recalled: tuple[str, ...]
    ) -> Conversation:
        schema = {"schema": self._typed.described} if self._typed else {}
        frame = frame_of(ctx)
        user_values = frame.run_state.values
        member_values = cast(dict[str, Any], ctx.values)
        if member_values and not run_defaults(ctx).sends_pictures_as_text:
            user_values = with_inline_files(user_values)
            member_values = with_inline_files(dict(member_values))
        if self._examples and any(references_in(texts_of(self._examples))):
            to_jsonable(self.examples)  # This adds their attachments to the run's.
        own_values = {"task": frame.task_in_prompt, "input": task, **schema}
        values = ChainMap(own_values, member_values)
        try:
            system = "".join(fill_template(self._system_template(), {**user_values, **schema}))
            prompt = fill_template(self.prompt or default_prompt(ctx, task), values)
        except KeyError:
            self._check_templates(frozenset(user_values), frozenset(values))  # This names the field at fault.
            raise
        return Conversation(
            ctx,
            system=system,
            examples=self._examples,
            history=history,
            prompt=Message("user", (*recalled, *(prompt or ("(empty)",)))),
            make_summariser=self._make_summariser,
        )

    def _system_template(self) -> str:
        paragraphs = []
        if self.role:
            paragraphs.append(f"Your role: {self.role}")
        if self.goal:
            paragraphs.append(f"Your goal: {self.goal}")
        if self.backstory:
            paragraphs.append(f"Your background: {self.backstory}")
        if self.instructions:
            paragraphs.append(self.instructions)
        if self._typed and "schema" not in placeholders(f"{self.instructions}\n{self.prompt}"):
            paragraphs.append(FORMAT.text)
        return "\n\n".join([paragraph.strip() for paragraph in paragraphs])

    @cached_property
    def _examples(self) -> tuple[Message, ...]:
        write_answer = self._typed.write if self._typed else as_text
        messages = []
        for question, answer in self.examples:
            messages.append(Message("user", (as_text(question),)))
            messages.append(Message("assistant", (write_answer(answer),)))
        return tuple(messages)

    def _make_summariser(self) -> Agent[str]:
        model = self.compact.get("model") or self.model
        return Agent("compact", prompt=COMPACT.text, model=model, max_tokens=MIN_SUMMARY_TOKENS)

    def _make_chat_summariser(self, max_tokens: int | None, can_split_input: bool) -> Agent[str]:
        agent_class = _PieceSummariser if can_split_input else Agent
        model = self.compact.get("model") or self.model
        return agent_class("compact", prompt="{input}", model=model, max_tokens=max_tokens)

    # Its tools, its type of answer and its checks.

    @cached_property
    def _toolbox(self) -> Toolbox:
        return self._make_toolbox(*self.tools)

    def _make_toolbox(self, *entries: Any) -> Toolbox:
        tools = []
        for entry in entries:
            if entry != "memory":
                try:
                    tools.append(check_tool(entry))
                except ValueError as error:
                    raise ConfigError(f"tools: {error}") from None
            elif self.memory:
                tools.append(self.memory)
            else:
                raise ConfigError(f"'memory' stands for the tools of its `memory`, and {self.name} has none.")
        return Toolbox(tools, defaults=self._run_defaults)

    @cached_property
    def _typed(self) -> TypedOutput | None:
        return None if self.output in (None, str) else TypedOutput(self.output, self._run_defaults)

    @cached_property
    def _run_defaults(self) -> Defaults:
        """The defaults under which its schemas are written and its replies are read."""
        return CURRENT_DEFAULTS

    @cached_property
    def _by_defaults(self) -> dict[int, Self]:
        return {}

    def _with_defaults(self, defaults: Defaults) -> Self:
        """Return this agent as a stored run with other defaults knows it."""
        if defaults.number not in self._by_defaults:
            agent = self.model_copy()
            vars(agent)["_run_defaults"] = defaults
            self._by_defaults[defaults.number] = agent
        return self._by_defaults[defaults.number]

    async def _run_checks(self, ctx: Context, task: Any, output: Any) -> str | None:
        """Return the first objection that a check has to an answer, or None if all approve."""
        for check in self.checks:
            objection = await run_check(
                ctx, as_judge(check, ctx, task), output, values_for_judge(output, task)
            )
            if objection:
                return objection
        return None

    async def _check_input(self, ctx: Context, task: Any) -> None:
        """Raise `InputRefused` if a check objects to the agent's input."""
        frame = frame_of(ctx)
        held_before = frame.holds_text
        frame.holds_text = True  # A judge's verdict is not for whoever wrote the input.
        frame.note_for_chat("checking", ctx.path, True)  # Later turns must not read what has not passed.
        for check in self.input_checks:
            objection = await run_check(ctx, _as_input_judge(check, ctx), task, values_for_judge(task, task))
            if objection:
                error = InputRefused(f"Its input was refused: {objection}", path=ctx.path)
                error.reason = objection
                raise error
        frame.note_for_chat("checking", ctx.path, False)
        frame.holds_text = held_before

    # Finding mistakes before it runs.

    def _note_task_reader(self, scope: CheckScope) -> None:
        if self.prompt is None or "task" in placeholders(self.prompt):
            scope.task_readers.append((self.name, self.model or scope.model))

    def _check(self, scope: CheckScope) -> None:
        self._check_templates(scope.user_values, scope.names)
        scope.models.append((self.model or scope.model, scope.priced))
        if self.compact.get("model"):
            scope.models.append((self.compact["model"], scope.priced))
        scope.may_refuse_input = scope.may_refuse_input or bool(self.input_checks)
        scope.needs_deps = scope.needs_deps or self._toolbox.needs_deps
        scope.folders += self._toolbox.folders
        for check in (*self.input_checks, *self.checks):
            validate_judge(scope, check)
        for entry in (self.memory, *self.tools):
            if isinstance(entry, Toolset):
                scope.toolsets[id(entry)] = entry
            if isinstance(entry, DeclaredMember):
                scope.check(entry)
            elif isinstance(entry, Memory) and entry.scope:
                self._check_template("memory", entry.scope, scope.user_values)
            elif isinstance(entry, Memory):
                scope.has_personal_memory = True

    def _check_settings(self, defaults: Defaults) -> None:
        if defaults.takes_settings_as_written:
            return
        problem = describe_wrong_number(self.settings)
        if problem:
            raise self._field_error("settings", problem)
        refuse_wrong_numbers(self.model)
        refuse_wrong_numbers(self.compact.get("model"))

    def _max_calls(self, count: Callable[[Any], float]) -> float:
        if any(count(entry) for entry in self.tools if callable(entry)):
            return math.inf  # One reply may call a tool any number of times.
        tool_turns = self.max_turns - 1 if self.tools else 0
        calls_per_answer = 1 + sum(count(check) for check in self.checks)
        input_calls = sum(count(check) for check in self.input_checks)
        return input_calls + tool_turns + self.max_attempts * calls_per_answer

    def _check_templates(self, user_values: frozenset[str], names: frozenset[str]) -> None:
        """The system prompt may use only `user_values`, and the prompt may use all the `names`."""
        schema = {"schema"} if self._typed else set()
        for field in ("instructions", "role", "goal", "backstory"):
            template = getattr(self, field)
            name = unknown_placeholder(template, user_values | schema)
            if name in names:
                problem = f"{{{name}}} belongs in `prompt`: a system prompt takes only values that you set."
                raise self._field_error(field, problem)
            self._check_template(field, template, user_values | schema)
        self._check_template("prompt", self.prompt or "", names | schema)

    def _check_must_call(self, toolbox: Toolbox) -> None:
        for name in self.must_call:
            if provider_safe_name(name) not in toolbox and name not in _TOOLS_FROM_PATTERNS:
                hint = did_you_mean(name, [schema.name for schema in toolbox.schemas])
                raise FieldError(f"Agent {self.name!r}", ("must_call",), f"it has no tool {name!r}. {hint}")

    @field_validator("capabilities", "must_call", "tools", "checks", "input_checks", mode="wrap")
    @classmethod
    def _as_tuple(cls, items: Any, validate: Callable[[Any], Any]) -> tuple[Any, ...]:
        is_single = isinstance(items, str | Toolset) or callable(items)
        return tuple(validate([items] if is_single else items))

    @field_validator("compact", mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, compact: Any) -> Any:
        for key in compact if isinstance(compact, Mapping) else ():
            if key not in Compaction.__annotations__:
                raise ValueError(f"it has no {key!r}. {did_you_mean(str(key), Compaction.__annotations__)}")
        return compact

    @field_validator("tools")
    @classmethod
    def _number_unnamed(cls, tools: Sequence[ToolEntry]) -> Sequence[ToolEntry]:
        return number_unnamed(tools)

    @field_validator(
        "examples", mode="plain", json_schema_input_type=Annotated[Any, WithJsonSchema(_EXAMPLES_SCHEMA)]
    )
    @classmethod
    def _as_pairs(cls, examples: Any) -> tuple[tuple[Any, Any], ...]:
        if not isinstance(examples, list | tuple):
            examples = [examples]
        pairs = []
        for example in examples:
            if isinstance(example, Mapping) and example.keys() == {"input", "output"}:
                pairs.append((example["input"], example["output"]))
            elif isinstance(example, list | tuple) and len(example) == 2:
                pairs.append((example[0], example[1]))
            else:
                raise ValueError(f"each needs an `input` and an `output`, unlike {example!r:.60}.")
        return tuple(pairs)

    @model_validator(mode="after")
    def _build_parts(self) -> Self:
        """Build the cached parts now, so that a mistake shows where the agent is written and not in a run."""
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


class _PieceSummariser(Agent[str]):
    """A summariser whose input is split if it overflows, so a request near the window need not be tried."""

    _can_split_input = True


def has_tool(agent: Agent[Any], name: str) -> bool:
    """Return whether an agent has a tool of this name, among those that are known before a run."""
    return name in agent._toolbox


def system_template_of(agent: Agent[Any]) -> str:
    """Return an agent's whole system prompt, with its placeholders unfilled."""
    return agent._system_template()


def default_prompt(ctx: Context, task: Any) -> str:
    """Return the prompt of an agent that has none. It shows the team's task too, if its own is another."""
    if task is ctx.task or task == ctx.task:
        return "{input}"
    return IN_A_TEAM.text


def as_judge(member: Member[Any], ctx: Context, assignment: Any) -> Member[Any]:
    """Return a member in the role of a check or a critic of work on `assignment`.

    An agent is given a judge's prompt and output, unless it has its own. A person is asked for a yes or a no.
    """
    if isinstance(member, Human) and member.output is None:
        return Approver(**{name: getattr(member, name) for name in member.model_fields_set})
    if not isinstance(member, Agent):
        return member
    is_whole_task = default_prompt(ctx, assignment) == "{input}"
    prompt = DRAFT.text if is_whole_task else DRAFT_OF_A_PART.text
    if member.output is None:
        return _as_reviewer(member, member.prompt or f"{prompt}\n\n{REVIEW.text}")
    return member.model_copy(update={"prompt": member.prompt or prompt})


def _as_input_judge(member: Member[Any], ctx: Context) -> Member[Any]:
    """Return a member in the role of an input check."""
    if not isinstance(member, Agent):
        return as_judge(member, ctx, None)
    if member.output is None:
        return _as_reviewer(member, member.prompt or REVIEW_INPUT.text)
    return member.model_copy(update={"prompt": member.prompt or "{draft}"})


def validate_judge(scope: CheckScope, member: Member[Any]) -> None:
    """Check, before the run, a member that will be a check or a critic."""
    if isinstance(member, Agent) and member.output is None:
        _as_reviewer(member, member.prompt)
    scope.check(member, *JUDGE_VALUE_NAMES)


def _as_reviewer(agent: Agent[Any], prompt: str | None) -> Agent[Any]:
    reviewer = agent.model_copy(update={"output": Review, "prompt": prompt})
    try:
        _ = reviewer._examples
    except ValueError:
        raise agent._field_error(
            "examples",
            "as a critic or a check it answers with `feedback` and `approved`, so each example's output "
            "needs both. For feedback in plain text, set its `output` to str, or in a file to string.",
        ) from None
    return reviewer
