"""The base class of the patterns: replaceable prompts, summaries of long outputs, and checks before a run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import Field, model_validator

from coterie._agent.agent import Agent
from coterie._agent.summary import MAX_SUMMARY_TRIES, summarise
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.names import did_you_mean
from coterie._foundation.references import count_references
from coterie._foundation.template import fill_template, placeholders, unknown_placeholder
from coterie._foundation.usage import estimate_tokens
from coterie._store.defaults import Defaults
from coterie._team.context import Context
from coterie._team.member import CheckScope, DeclaredMember, Member
from coterie._types.model import ModelChoice
from coterie._types.prompts import Prompt

BRIEF = (
    "{text}\n\nSummarise the text above in at most {words} words. Keep the facts, figures and conclusions."
)

# A summary is asked for in words and capped in tokens. Two tokens a word leave it room to finish.
_SUMMARY_TOKENS_PER_WORD = 2
# The model calls that are allowed for one summary when the most calls of a team are worked out.
_MAX_SUMMARY_CALLS = 3 * MAX_SUMMARY_TRIES

# A pattern's `_summarise_if_long`, for code that works on its behalf. It takes (ctx, output, author).
Summarise = Callable[[Context, Any, Member[Any]], Awaitable[Any]]


class MemberUse(NamedTuple):
    """A member of a pattern, and the most times that the pattern runs it."""

    member: Member[Any] | None  # None stands for an optional member that was left out.
    max_runs: float


class Pattern(DeclaredMember):
    """A member that is made of other members.

    A subclass declares its fields, does its work in `__call__`, and lists its members in `_uses`.
    """

    # The pattern's built-in prompts, under the names by which `prompts` replaces them.
    _default_prompts: ClassVar[dict[str, str]] = {}
    # These prompts stand in for an agent's own `prompt`, so they may use any placeholder that it could.
    _agent_prompts: ClassVar[tuple[str, ...]] = ()

    brief: int | None = Field(
        default=None, ge=20, description="Summarise what passes between members above this many tokens."
    )
    prompts: dict[str, str] = Field(default={}, description="Replacements for its built-in prompts, by name.")

    def _render(self, prompt_name: str, /, **values: Any) -> str:
        """Return one of the pattern's prompts with its placeholders filled."""
        return "".join(fill_template(self._template(prompt_name), values))

    def _template(self, prompt_name: str) -> str:
        """Return the user's replacement for a prompt, or else the built-in wording as this run has it."""
        if prompt_name in self.prompts:
            return self.prompts[prompt_name]
        latest = self._default_prompts.get(prompt_name, BRIEF)
        return Prompt(f"{self._kind}.{prompt_name}", latest).text

    async def _summarise_if_long(
        self, ctx: Context, output: Any, author: Member[Any], *readers: Member[Any]
    ) -> Any:
        """Return what other members see of an output: a summary if it is over `brief` tokens, else itself.

        The whole output stays in the trace. It is also passed on whole if any of `readers` is a function,
        if it holds an attachment, or if no summary fits.
        """
        if self.brief is None:
            return output
        text = as_text(output)
        if estimate_tokens(len(text)) <= self.brief:
            return output
        if not all(map(reads_summaries, readers)) or count_references(text):
            return output

        model = _first_model(author) or _first_model(self)
        summariser = Agent("brief", prompt="{input}", model=model, max_tokens=self.brief)
        request = self._render("brief", text=text, words=self.brief // _SUMMARY_TOKENS_PER_WORD)
        return await summarise(ctx, summariser, request) or output

    def _why_brief_is_useless(self) -> str | None:
        """Return why nothing in this pattern could be summarised, or None if something could."""
        return None

    def _check_settings(self, defaults: Defaults) -> None:
        if self.brief is None or defaults.keeps_cut_summaries:
            return
        reason = self._why_brief_is_useless()
        if reason:
            raise self._field_error("brief", f"it would have no effect, since {reason}. Remove it.")

    def _uses(self) -> Iterable[MemberUse]:
        """Return each member, with the most times that it is run."""
        return ()

    def _check(self, scope: CheckScope) -> None:
        for use in self._uses():
            if use.member:
                scope.check(use.member)

    def _max_calls(self, count: Callable[[Any], float]) -> float:
        summary_calls = _MAX_SUMMARY_CALLS if self.brief else 0
        total: float = 0
        for member, max_runs in self._uses():
            if not member:
                continue
            calls_per_run = count(member) + summary_calls
            # Either number may be infinite, and infinity times zero is not a number.
            if calls_per_run and max_runs:
                total += calls_per_run * max_runs
        return total

    @model_validator(mode="after")
    def _validate_prompts(self) -> Self:
        """Refuse a replacement for a prompt that does not exist, or one with an unknown placeholder."""
        defaults = {"brief": BRIEF} | self._default_prompts
        for name, template in self.prompts.items():
            if name not in defaults:
                raise ValueError(f"prompts: it has none called {name!r}. {did_you_mean(name, defaults)}")
            if name in self._agent_prompts:
                continue
            known = placeholders(defaults[name])
            unknown = unknown_placeholder(template, known)
            if unknown:
                raise ValueError(f"prompts: {name} has no {{{unknown}}}. {did_you_mean(unknown, known)}")
        return self


def reads_summaries(member: Member[Any] | None) -> bool:
    """Return whether a member may be given a summary. A function always gets the whole text."""
    return isinstance(member, DeclaredMember)


def _first_model(member: Member[Any] | None) -> ModelChoice | None:
    """Return the model that a member names, or the first that any member within it names."""
    model: ModelChoice | None = getattr(member, "model", None)
    if model:
        return model
    if isinstance(member, Pattern):
        for use in member._uses():
            model = _first_model(use.member)
            if model:
                return model
    return None


def members_of(pattern: Pattern) -> list[Any]:
    """Return every member that a pattern may run, in whatever role."""
    return [use.member for use in pattern._uses() if use.member]
