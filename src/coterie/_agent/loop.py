"""The agent loop: ask the model, and then call its tools, ask it again, or take its answer.

This is the only loop between a model and its tools. Every pattern is built from agents that run it.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from coterie._agent import format_1_replies
from coterie._agent.conversation import Conversation
from coterie._agent.output import TypedOutput
from coterie._agent.reasoning import answer_in
from coterie._agent.written_calls import is_written_call
from coterie._documents.attachment import shown_attachments
from coterie._documents.citation import citations_in
from coterie._foundation.errors import ContentFiltered, ContextOverflow, ModelError, OutputError
from coterie._foundation.jsonvalue import as_text
from coterie._memory.agents import AgentMemory
from coterie._team.context import Context, frame_of, run_defaults
from coterie._team.frame import ModelReply
from coterie._tools import Finish, Toolbox
from coterie._tools.toolbox import provider_safe_name
from coterie._types.builtin_steps import builtin_step
from coterie._types.function import inspect_function
from coterie._types.prompts import recorded_text
from coterie._types.provider import Reply, Request
from coterie._types.settings import typed_settings
from coterie._types.tool import tool

if TYPE_CHECKING:
    from coterie._agent.agent import Agent

WRITTEN_CALL = (
    "it has a tool call written as text, and that runs nothing. Make a real tool call, or give your answer. "
    "To show a call as an example, put it in backticks within a sentence."
)
_REJECTING_STATUSES = (400, 413, 422)


class CallTools:
    """The model has called tools. They are run, and it is asked again with their results."""


class Retry(NamedTuple):
    """The reply cannot be used. The model is told why, and is asked again."""

    reason: str


class Done(NamedTuple):
    """The reply holds the agent's answer."""

    output: Any


NextStep = CallTools | Retry | Done


class AgentLoop:
    """One use of an agent, from its first request to its answer.

    Args:
        agent: The agent, for its settings.
        ctx: The agent's context.
        conversation: What the model is shown. It grows with each turn.
        toolbox: The tools that the model can call.
        typed_output: The type of the answer, unless it is text.
        run_checks: Returns what the agent's checks have against an answer, or None.
        memory: Where the answer is remembered, if anywhere.
    """

    def __init__(
        self,
        agent: Agent[Any],
        ctx: Context,
        conversation: Conversation,
        toolbox: Toolbox,
        typed_output: TypedOutput | None,
        run_checks: Callable[[Any], Awaitable[str | None]],
        memory: AgentMemory | None,
    ) -> None:
        self._agent = agent
        self._ctx = ctx
        self._conversation = conversation
        self._toolbox = toolbox
        self._typed_output = typed_output
        self._run_checks = run_checks
        self._memory = memory
        self._takes_replies_as_written = run_defaults(ctx).takes_replies_as_written
        self._tool_turns = 0
        self._tools_stopped_by: str | None = None  # Once this is set, the next turn is the last.
        self._tool_log: list[str] = []
        self._said_beside_calls: list[str] = []
        self._uncalled_tools: list[str] = []
        self._attempts = 0
        # Resuming a failure asks for these replies again. Any before a tool call stand, so that a model which
        # is asked again knows what its tools have done.
        self._rejected_paths: list[str] = []
        self._reply_path = ""
        self._frame = frame_of(ctx)
        # Nothing that is said within an agent with checks is streamed, since its judges may quote a refusal.
        self._releases_text = bool(agent.checks) and not self._frame.holds_text
        self._frame.holds_text |= self._releases_text

    async def run(self) -> Any:
        """Return the agent's answer. Raises `OutputError` if the model gives none that can be used."""
        self._find_required_tools()
        outer = shown_attachments.get()
        shown_attachments.set(self._conversation.attachments)
        try:
            return await self._converse()
        finally:
            shown_attachments.set(outer)

    async def _converse(self) -> Any:
        while True:
            path, reply = await self._ask_model()
            self._reply_path = path
            if reply.cut:
                self._accept_cut_reply(path, reply)
            match await self._decide(reply):
                case CallTools():
                    finish = await self._call_tools(reply)
                    if finish:
                        return await self._end_with(finish, reply)
                case Retry(reason):
                    self._reject(path, reply, reason)
                case Done(output):
                    # The checks of a typed answer have seen its value, and no text around that.
                    self._release_text(output)
                    if self._memory:
                        await self._memory.record(output)
                    return output

    def _find_required_tools(self) -> None:
        required = [provider_safe_name(name) for name in self._agent.must_call]
        self._uncalled_tools = [name for name in required if name in self._toolbox]
        if len(self._uncalled_tools) < len(required):
            self._ctx.note("It must hand off or delegate, but has no one to do that to here.", kind="warning")

    # Asking the model.

    async def _ask_model(self) -> ModelReply:
        """Make the next model call. If the conversation has outgrown the model, compact it and call again."""
        agent = self._agent
        conversation = self._conversation
        if self._toolbox.schemas and not self._tools_stopped_by and self._tool_turns >= agent.max_turns - 1:
            self._tools_stopped_by = f"max_turns ({agent.max_turns})"
            self._ctx.note(f"Reached {self._tools_stopped_by}, so tools are now off.", kind="limit")

        try:
            return await self._call_or_compact()
        except ModelError as error:
            # An earlier message whose turn failed may be what the provider rejects, and would end the chat.
            is_rejected = isinstance(error, ContentFiltered) or error.status in _REJECTING_STATUSES
            if isinstance(error, ContextOverflow) or not is_rejected or not conversation.hide_unanswered():
                raise
            first_blame = error.blame
        try:
            reply = await self._call_or_compact()
        except ModelError as error:
            error.blame = (*first_blame, *error.blame)
            raise
        conversation.note_rejected()
        return reply

    async def _call_or_compact(self) -> ModelReply:
        conversation = self._conversation
        can_shrink = self._agent._can_split_input or conversation.is_worth_compacting()
        try:
            return await self._call_model(
                can_shrink=can_shrink, history_size=conversation.size_of_kept_history()
            )
        except ContextOverflow:
            if not conversation.can_be_compacted():
                raise
        if await conversation.summarise_history():
            with suppress(ContextOverflow):
                return await self._call_model(can_shrink=conversation.is_worth_compacting())
        await conversation.compact()
        return await self._call_model(can_shrink=False)

    async def _call_model(self, *, can_shrink: bool, history_size: int = 0) -> ModelReply:
        """With `can_shrink`, a request that nearly fills the model's window is not sent, and overflows."""
        agent = self._agent
        conversation = self._conversation
        is_last_turn = bool(self._tools_stopped_by)
        if is_last_turn:
            conversation.announce_last_turn()
        request = Request(
            agent=agent.name,
            system=conversation.system,
            messages=tuple(conversation.messages),
            tools=self._toolbox.schemas,
            tools_off=is_last_turn,
            output=self._typed_output.schema if self._typed_output else None,
            max_tokens=agent.max_tokens,
            settings=agent.settings,
        )
        is_draft = bool(self._typed_output or self._uncalled_tools)
        return await self._frame.call_model(
            agent.model,
            request,
            can_shrink=can_shrink,
            history_size=history_size,
            is_draft=is_draft,
            needs_deps=self._toolbox.needs_deps,
        )

    def _accept_cut_reply(self, path: str, reply: Reply) -> None:
        """Raise `OutputError` for a reply that its token cap cut, unless the agent keeps such text."""
        agent = self._agent
        cap = f"max_tokens ({agent.max_tokens})" if agent.max_tokens else "the model's default token cap"
        is_text = not reply.message.calls and not self._typed_output and self._text_of(reply)
        if is_text and agent.on_length == "keep":
            self._ctx.note(f"Kept a reply that was cut by {cap}.", kind="cut")
            return
        advice = f"Give {agent.name} a higher max_tokens"
        if is_text:
            advice += ", or set on_length to 'keep'"
        self._frame.take_back_text(path, f"The reply was cut by {cap}.")
        blame = [*self._rejected_paths, path]
        raise OutputError(f"The reply was cut by {cap}. {advice}.", path=self._ctx.path, blame=blame)

    # Reading its reply.

    def _text_of(self, reply: Reply) -> str:
        """Return what a reply says, without the model's reasoning."""
        if self._takes_replies_as_written:
            return format_1_replies.answer_in(reply.message.text)
        return answer_in(reply.message.text, self._conversation.mentions)

    def _is_written_call(self, text: str) -> bool:
        """Return whether the model has put a tool call in its text, where it runs nothing."""
        if self._takes_replies_as_written or not self._toolbox.schemas:
            return False
        if not is_written_call(text, [schema.name for schema in self._toolbox.schemas]):
            return False
        # The agent's own type of answer may be a description of a call.
        return not (self._typed_output and self._typed_output.is_all_of(text))

    async def _decide(self, reply: Reply) -> NextStep:
        if reply.message.calls:
            if self._toolbox.schemas and not self._tools_stopped_by:
                return CallTools()
            return Retry(recorded_text("it called a tool, and none can be called now."))
        text = self._text_of(reply)
        if self._is_written_call(text):
            return Retry(recorded_text(WRITTEN_CALL))
        if self._uncalled_tools:
            names = ", ".join(self._uncalled_tools)
            return Retry(
                recorded_text(f"you have not called {names}. Saying so does nothing; make the call.")
            )
        if not text:
            return Retry(recorded_text("it is empty."))

        output: Any = text
        if self._typed_output:
            try:
                output, was_embedded = self._typed_output.read(text)
            except ValueError as error:
                return Retry(recorded_text(f"it does not match the schema: {error}."))
            if self._typed_output.has_default_factory:
                output = await self._record_defaults(text, output)
            if was_embedded:
                note = "The reply was not JSON alone, so the answer was taken from within it."
                self._ctx.note(note, kind="fallback")
        objection = await self._check_citations(output) or await self._run_checks(output)
        return Retry(objection) if objection else Done(output)

    async def _check_citations(self, output: Any) -> str | None:
        citations = list(citations_in(output)) if self._typed_output else []
        if not citations:
            return None
        from coterie._agent.citations import check_citations  # Most agents cite nothing.

        return await check_citations(self._frame, citations, self._toolbox, self._conversation.attachments())

    async def _record_defaults(self, text: str, output: Any) -> Any:
        """Record an output whose defaults, such as a new id, would be made differently on replay."""
        step = inspect_function(_defaults_step)
        return await self._frame.step(step, [text], partial(_identity, output), returns=self._agent.output)

    # Acting on it.

    async def _call_tools(self, reply: Reply) -> Finish | None:
        """Run a reply's tool calls. Return a `Finish` if one of the tools has supplied the agent's output."""
        calls = reply.message.calls
        said = self._text_beside_calls(reply)
        if said:
            self._said_beside_calls.append(said)
        in_order = len(calls) > 1 and self._settings().get("parallel_tool_calls") is False
        results, finish = await self._toolbox.answer(self._ctx, calls, in_order=in_order)
        for call, result in zip(calls, results, strict=True):
            self._tool_log.append(f"{call.name}({call.arguments}): {result.text}")
            if not result.error:
                called = self._toolbox.present_name(call.name)
                self._uncalled_tools = [name for name in self._uncalled_tools if name != called]
        self._conversation.note_tool_calls(reply.message, results)
        if finish and not finish.reason:
            finish.work = self._tool_log
            return finish
        self._conversation.add_tool_results(reply.message, results)
        self._tool_turns += 1
        self._rejected_paths.clear()
        if finish:
            self._tools_stopped_by = finish.reason
        return None

    def _settings(self) -> dict[str, Any]:
        """Return the agent's settings, over those of its model."""
        provider = self._frame.run_state.provider_of(self._agent.model or self._frame.model)
        return typed_settings({**provider.settings, **self._agent.settings})

    def _text_beside_calls(self, reply: Reply) -> str:
        """Some servers make a call and also leave it in the text, which then says nothing."""
        text = self._text_of(reply)
        return "" if self._is_written_call(text) else text

    async def _end_with(self, finish: Finish, reply: Reply) -> Any:
        """Return the output that a tool has supplied. What the model wrote beside it must pass the checks."""
        said = self._said_beside_calls
        needs_check = said and self._agent.checks and not run_defaults(self._ctx).drops_text_beside_handoffs
        # The checks of a typed output take that type, and cannot judge text.
        if needs_check and (self._typed_output or await self._run_checks("\n\n".join(said))):
            self._ctx.note(
                "Text beside its tool calls is left out, since no check approved it.", kind="warning"
            )
            return finish._final_output(self._ctx, "")
        if needs_check:
            self._release_text("\n\n".join(said))
        finish.said = said
        return finish._final_output(self._ctx, self._text_beside_calls(reply))

    def _release_text(self, passed: Any) -> None:
        """Stream what has passed the agent's checks."""
        if self._releases_text:
            self._frame.release_text(self._reply_path, as_text(passed))

    def _reject(self, path: str, reply: Reply, reason: str) -> None:
        """Send a reply back with the reason, or raise `OutputError` if no tries are left."""
        self._frame.take_back_text(path, f"The reply cannot be used: {reason}")
        self._rejected_paths.append(path)
        self._attempts += 1
        if self._tools_stopped_by:
            raise self._give_up(f"after being stopped by {self._tools_stopped_by}", reply, reason)
        attempts = self._attempts
        if attempts >= self._agent.max_attempts:
            raise self._give_up("in 1 try" if attempts == 1 else f"in {attempts} tries", reply, reason)
        self._ctx.note(f"Asking again: {reason}", kind="retry")
        self._conversation.send_back(reply.message, reason)

    def _give_up(self, when: str, reply: Reply, reason: str) -> OutputError:
        message = f"No usable answer {when}: {reason}"
        # An error may be shown to the user, from whom a check has kept the reply.
        may_quote = self._takes_replies_as_written or not self._frame.holds_text
        if may_quote and reply.message.text.strip():
            message += f" It last said: {reply.message.text!r:.200}"
        if self._is_written_call(self._text_of(reply)) and not self._tools_stopped_by:
            message += " If this goes on, check that the model's server is set up to parse its tool calls."
        return OutputError(message, path=self._ctx.path, blame=self._rejected_paths)


@tool(name="defaults", idempotent=True)
@builtin_step("xMpVshhkUHk1")
def _defaults_step() -> None:
    """Gives a name and a version to the step that records an output's defaults. It is never called."""


def _identity(value: Any) -> Any:
    return value
