"""What all patterns share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeVar

from pydantic import Field

from ..agent import Agent
from ..context import Context
from ..errors import ConfigError, OutputError
from ..events import Failure
from ..jsonvalue import as_text
from ..member import Declared, Member, Scope, name_of

T = TypeVar("T")

BRIEF = "{input}\n\nSummarise the text above in at most WORDS words. Keep the facts, figures and conclusions."
_CHARACTERS_A_TOKEN = 4


class Pattern(Declared):
    capabilities: Sequence[str] = Field(default=(), description="What it can do, for patterns that choose.")
    brief: int | None = Field(
        default=None, ge=20, description="Summarise what passes between members above this many tokens."
    )

    def _uses(self) -> Iterable[tuple[Member[Any] | None, float]]:
        """Each member, and the most times that it is run."""
        return ()

    def _check(self, scope: Scope) -> None:
        for member, _ in self._uses():
            if member:
                scope.check(member)

    def _most_calls(self, count: Callable[[Any], float]) -> float:
        summary = 3 if self.brief else 0
        each = [(count(member) + summary, times) for member, times in self._uses() if member]
        return sum(calls * times for calls, times in each if calls and times)

    async def _briefed(self, ctx: Context, output: Any, author: Member[Any]) -> Any:
        """What other members get to see of an output. The whole of it stays in the trace."""
        if self.brief is None or len(text := as_text(output)) <= self.brief * _CHARACTERS_A_TOKEN:
            return output
        prompt, model = BRIEF.replace("WORDS", str(self.brief // 2)), getattr(author, "model", None)
        summariser = Agent("brief", prompt=prompt, model=model, max_tokens=self.brief, on_length="keep")
        return await ctx.run(summariser, text, history=())


def distinct(members: Sequence[Member[Any]]) -> Sequence[Member[Any]]:
    for name, times in Counter(map(name_of, members)).items():
        if times > 1:
            raise ValueError(f"two are called {name!r}, and each needs a name of its own.")
    return members


def unmistakable(members: Sequence[Member[Any]]) -> Sequence[Member[Any]]:
    """One member may sit twice, but two agents may not share a name."""
    distinct(list({id(each): each for each in members if isinstance(each, Declared)}.values()))
    return members


async def outcome(ctx: Context, name: str, work: Awaitable[T]) -> T | Exception:
    """A member's output, or its failure, which is noted. A mistake in the team is raised all the same."""
    try:
        return await work
    except ConfigError:
        raise
    except Exception as error:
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
    return {"error": str(Failure.of(result))} if isinstance(result, Exception) else result


def labelled(outputs: Iterable[tuple[str, Any]]) -> str:
    return "\n\n".join(f"{label}:\n{as_text(output)}" for label, output in outputs)


def roster(members: Iterable[Member[Any]]) -> str:
    lines = []
    for member in members:
        about = getattr(member, "description", "") or getattr(member, "role", "")
        if not isinstance(member, Declared):
            about = (member.__doc__ or "").strip().partition("\n")[0]
        able = ", ".join(getattr(member, "capabilities", ()))
        lines.append(f"- {name_of(member)}{f': {about}' if about else ''}{f' (can: {able})' if able else ''}")
    return "\n".join(lines)
