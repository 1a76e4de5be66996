"""Having a member choose among names."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from coterie._agent.agent import Agent
from coterie._agent.human import Human
from coterie._foundation.errors import OutputError
from coterie._foundation.jsonvalue import from_jsonable, to_jsonable
from coterie._foundation.numbers import final_number
from coterie._team.context import Context
from coterie._team.member import Member, name_of


def fold(text: Any) -> str:
    return re.sub(r"""[\s_'"`*\[\].-]+""", " ", str(text)).strip().casefold()


@lru_cache(maxsize=256)
def one_of(*names: str) -> Any:
    """A type that offers these names, and forgives case, spacing and quotes where that leaves just one."""

    def recognise(given: Any) -> Any:
        alike = [name for name in names if fold(name) == fold(given)]
        return alike[0] if given not in names and len(alike) == 1 else given

    return Annotated[Literal[names], BeforeValidator(recognise)]


def recast(agent: Agent[Any], **fields: Any) -> Agent[Any]:
    """The same persona on another job, without what was tied to its own."""
    bare = {"output": None, "examples": (), "checks": (), "must_call": (), "tools": (), "memory": None}
    return agent.model_copy(update=bare | fields)


async def choose(ctx: Context, member: Member[Any], question: str, names: Sequence[str]) -> str:
    choice = one_of(*names)
    if isinstance(member, Agent):
        member = recast(member, output=choice)
    elif isinstance(member, Human):
        member = member.model_copy(update={"output": choice})
    answer = await ctx.run(member, question, history=())
    if names[0].isdigit() and isinstance(answer, str):  # as in "I pick proposal 2"
        answer = str(final_number(answer) or answer)
    try:
        return str(from_jsonable(to_jsonable(answer), choice))
    except ValueError:
        problem = f"{name_of(member)} answered {answer!r:.80}, which is none of: {', '.join(names)}."
        raise OutputError(problem, path=ctx.path) from None
