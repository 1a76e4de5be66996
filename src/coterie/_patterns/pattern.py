"""What all patterns share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, ClassVar, Self, TypeVar

from pydantic import Field, model_validator

from coterie._agent.agent import Agent
from coterie._foundation.errors import ConfigError, OutputError
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.names import did_you_mean
from coterie._foundation.template import fill_template, placeholders, unknown_placeholder
from coterie._team.context import Context
from coterie._team.member import CheckScope, DeclaredMember, Member, name_of
from coterie._types.events import Failure
from coterie._types.function import inspect_function
from coterie._types.model import ModelChoice
from coterie._types.prompts import Prompt, recorded_text

T = TypeVar("T")

BRIEF = (
    "{text}\n\nSummarise the text above in at most {words} words. Keep the facts, figures and conclusions."
)
_CHARACTERS_A_TOKEN = 4


class BadTask(ConfigError):
    """A task that a pattern cannot take. Where a model wrote it, that is one member's failure."""

    stored_as = "BadTask"


class Pattern(DeclaredMember):
    _prompts: ClassVar[dict[str, str]] = {}
    _whole_prompts: ClassVar[tuple[str, ...]] = ()  # these replace an agent's `prompt`, and can read as much

    brief: int | None = Field(
        default=None, ge=20, description="Summarise what passes between members above this many tokens."
    )
    prompts: dict[str, str] = Field(default={}, description="Replacements for its built-in prompts, by name.")

    def _say(self, prompt: str, /, **values: Any) -> str:
        return "".join(fill_template(self._template(prompt), values))

    def _template(self, prompt: str) -> str:
        if prompt in self.prompts:
            return self.prompts[prompt]
        return Prompt(f"{self._kind}.{prompt}", self._prompts.get(prompt, BRIEF)).text

    @model_validator(mode="after")
    def _knows_its_prompts(self) -> Self:
        built_in = {"brief": BRIEF} | self._prompts
        for name, template in self.prompts.items():
            if name not in built_in:
                raise ValueError(f"prompts: it has none called {name!r}. {did_you_mean(name, built_in)}")
            known = placeholders(built_in[name])
            if name not in self._whole_prompts and (missing := unknown_placeholder(template, known)):
                raise ValueError(f"prompts: {name} has no {{{missing}}}. {did_you_mean(missing, known)}")
        return self

    def _uses(self) -> Iterable[tuple[Member[Any] | None, float]]:
        """Each member, and the most times that it is run."""
        return ()

    def _check(self, scope: CheckScope) -> None:
        for member, _ in self._uses():
            if member:
                scope.check(member)

    def _max_calls(self, count: Callable[[Any], float]) -> float:
        summary = 3 if self.brief else 0
        each = [(count(member) + summary, times) for member, times in self._uses() if member]
        return sum(calls * times for calls, times in each if calls and times)

    async def _briefed(self, ctx: Context, output: Any, author: Member[Any], *readers: Member[Any]) -> Any:
        """What other members get to see of an output. The whole stays in the trace, and functions get it."""
        if self.brief is None or len(text := as_text(output)) <= self.brief * _CHARACTERS_A_TOKEN:
            return output
        if not all(isinstance(each, DeclaredMember) for each in readers):
            return output
        model = _model_of(author) or _model_of(self)
        summariser = Agent("brief", prompt="{input}", model=model, max_tokens=self.brief, on_length="keep")
        return await ctx.run(summariser, self._say("brief", text=text, words=self.brief // 2), history=())


def _model_of(member: Any) -> ModelChoice | None:
    inner = [each for each, _ in member._uses()] if isinstance(member, Pattern) else []
    return getattr(member, "model", None) or next(filter(None, map(_model_of, inner)), None)


def hearing(ctx: Context, task: Any, member: T) -> T:
    """A member that is sure to see what a pattern hands it, even if its own prompt has no {input}.

    What it is handed holds the pattern's `task`, so the team's is added only where that is another.
    """
    if not isinstance(member, Agent) or "input" in placeholders(member.prompt or ""):
        return member
    if member.prompt:
        return member.model_copy(update={"prompt": f"{member.prompt}\n\n{{input}}"})
    return member.model_copy(update={"prompt": "{input}"}) if task == ctx.task else member


def same(text: str) -> str:
    return " ".join(text.casefold().split())


def distinct(members: Sequence[Member[Any]]) -> Sequence[Member[Any]]:
    for name, times in Counter(map(name_of, members)).items():
        if times > 1:
            raise ValueError(f"two are called {name!r}, and each needs a name of its own.")
    return members


def unmistakable(members: Sequence[Member[Any]]) -> Sequence[Member[Any]]:
    """One member may sit twice, but two agents may not share a name."""
    distinct(list({id(each): each for each in members if isinstance(each, DeclaredMember)}.values()))
    return members


async def outcome(ctx: Context, name: str, work: Awaitable[T]) -> T | Exception:
    """A member's output, or its failure, which is noted. A mistake in the team is raised all the same."""
    try:
        return await work
    except Exception as error:
        if isinstance(error, ConfigError) and not isinstance(error, BadTask):
            raise
        ctx.note(f"{name} failed: {Failure.of(error)}", kind="error")
        return error


def give_up(ctx: Context, why: str, outcomes: Iterable[Any]) -> OutputError:
    """An error whose causes are tried again when the run is resumed."""
    failures = [each for each in outcomes if isinstance(each, Exception)]
    error = OutputError(
        f"{why} The first error: {Failure.of(failures[0])}" if failures else why, path=ctx.path
    )
    error.__cause__ = ExceptionGroup("members failed", failures) if failures else None
    return error


def reported(result: Any) -> Any:
    return {"error": recorded_text(str(Failure.of(result)))} if isinstance(result, Exception) else result


def labelled(outputs: Iterable[tuple[str, Any]]) -> str:
    return "\n\n".join(f"{label}:\n{as_text(output)}" for label, output in outputs)


def roster(members: Iterable[Member[Any]]) -> str:
    lines = []
    for member in members:
        about, able = _about(member), ", ".join(capabilities_of(member))
        lines.append(f"- {name_of(member)}{f': {about}' if about else ''}{f' (can: {able})' if able else ''}")
    return "\n".join(lines)


def _unwrapped(member: Member[Any]) -> Any:
    """The agent or pattern within `tool(...)`, or else the member itself."""
    return member if isinstance(member, DeclaredMember) else inspect_function(member).call


def _about(member: Member[Any]) -> str:
    own = "" if isinstance(member, DeclaredMember) else inspect_function(member).description
    if isinstance(inner := _unwrapped(member), DeclaredMember):
        return own or inner.description or str(getattr(inner, "role", ""))
    return own or inspect_function(inner).doc.partition("\n")[0]


def capabilities_of(member: Member[Any]) -> Sequence[str]:
    return getattr(_unwrapped(member), "capabilities", ())
