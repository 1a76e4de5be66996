"""Having a member choose among names, such as the next speaker or the best proposal."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from coterie._agent.agent import Agent
from coterie._agent.human import Human
from coterie._foundation.errors import OutputError
from coterie._foundation.jsonvalue import from_jsonable, to_jsonable
from coterie._foundation.names import fold_name
from coterie._foundation.numbers import normalized_number
from coterie._foundation.numbers_in_part import final_number_in_part
from coterie._patterns.members import copy_for_output
from coterie._team.context import Context, run_defaults
from coterie._team.member import Member, name_of

# Models put these characters in and around a name, as in "**tax_desk**" or "['Tax Desk']".
_NAME_PUNCTUATION = "_-.'\"`*[]"


async def choose(ctx: Context, member: Member[Any], question: str, names: Sequence[str]) -> str:
    """Ask a member a question, and return the one of `names` that it answers with.

    Raises `OutputError` if its answer is none of them.
    """
    choice_type = one_of(*names)
    if isinstance(member, Agent):
        member = copy_for_output(member, choice_type)
    elif isinstance(member, Human):
        member = member.model_copy(update={"output": choice_type})

    answer = await ctx.run(member, question, history=(), keep_task=True)
    # A member that cannot be given a type may put a number in a sentence, as in "I pick proposal 2".
    if names[0].isdigit() and isinstance(answer, str):
        if run_defaults(ctx).reads_ballots_in_part:
            answer = str(final_number_in_part(answer) or answer)
        else:
            answer = normalized_number(answer) or answer
    try:
        return str(from_jsonable(to_jsonable(answer), choice_type))
    except ValueError:
        problem = f"{name_of(member)} answered {answer!r:.80}, which is none of: {', '.join(names)}."
        raise OutputError(problem, path=ctx.path) from None


def numbered_choices(count: int) -> list[str]:
    """Return "1", "2" and so on, as the names of that many anonymous answers."""
    return [str(number) for number in range(1, count + 1)]


@lru_cache(maxsize=256)
def one_of(*names: str) -> Any:
    """Return a type that offers these names. It forgives case, spacing and quotes if just one name fits."""

    def recognise(answer: Any) -> Any:
        matches = [name for name in names if same_name(name, answer)]
        if answer not in names and len(matches) == 1:
            return matches[0]
        return answer

    return Annotated[Literal[names], BeforeValidator(recognise)]


def same_name(first: object, second: object) -> bool:
    """Return whether two names differ only in case, spacing and punctuation."""
    folded = fold_name(str(first), separators=_NAME_PUNCTUATION)
    return folded == fold_name(str(second), separators=_NAME_PUNCTUATION)
