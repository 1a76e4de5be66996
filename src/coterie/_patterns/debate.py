"""Members answer, read each other, and defend or update."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, Unpack

from pydantic import AfterValidator, Field, model_validator

from coterie._foundation.concurrency import gather_fail_fast
from coterie._foundation.errors import ModelError
from coterie._patterns.pattern import Pattern, give_up, hearing, labelled, outcome, unmistakable
from coterie._patterns.routing import choose
from coterie._patterns.vote_count import By, VoteCount, key_of
from coterie._team.context import Context
from coterie._team.member import AnyMember, Member, Name, PatternFields, name_of

SIDE = "{task}\n\nArgue this side: {side}"
UPDATE = "{task}\n\n{answers}\n\nWeigh the other answers. Then defend or update yours, and give it in full."
REBUT = "{task}\n\n{answers}\n\nAnswer your opponents, and make your best case for this side: {side}"
SYNTHESISE = "{task}\n\n{answers}\n\nWeigh these, and give the final answer."
PICK = "{task}\n\n{answers}\n\nWhich answer is best? Reply with its number."


class Debate(Pattern):
    """It ends early on agreement. A judge synthesises or picks; else the last answers are counted."""

    _kind = "debate"
    _prompts: ClassVar = {
        "side": SIDE,
        "update": UPDATE,
        "rebut": REBUT,
        "synthesise": SYNTHESISE,
        "pick": PICK,
    }
    _positional = ("*members",)

    members: Annotated[tuple[AnyMember, ...], AfterValidator(unmistakable)] = Field(
        min_length=2, description="The debaters."
    )
    rounds: int = Field(default=2, ge=0, description="The most rounds after the independent first answers.")
    judge: AnyMember | None = Field(default=None, description="Has the last word.")
    pick: bool = Field(default=False, description="The judge picks an answer, unnamed and in both orders.")
    sides: Sequence[str] = Field(default=(), description="A position for each member to argue.")
    by: By | None = Field(default=None, description="What agreement is measured by, as in a vote.")
    name: Name = "debate"

    if TYPE_CHECKING:

        def __init__(
            self,
            *members: Member[Any],
            rounds: int = 2,
            judge: Member[Any] | None = None,
            pick: bool = False,
            sides: Sequence[str] = (),
            by: By | None = None,
            **common: Unpack[PatternFields],
        ) -> None: ...

    async def __call__(self, ctx: Context, task: Any, /) -> Any:
        seats = range(len(self.members))
        answers: dict[int, Any] = {}
        shown: dict[int, Any] = {}
        for round in range(self.rounds + 1):
            asked = [self._turn(task, seat, shown) for seat in seats]
            said = await gather_fail_fast(
                [
                    outcome(ctx, name_of(m), ctx.run(m if each is task else hearing(ctx, task, m), each))
                    for m, each in zip(self.members, asked, strict=True)
                ]
            )
            fresh = {
                seat: each
                for seat, each in enumerate(said)
                if each is not None and not isinstance(each, Exception)
            }
            answers = dict(sorted((answers | fresh).items()))  # a member that fails stands by its last answer
            if len(answers) < (len(seats) if self.sides else 1):
                raise give_up(
                    ctx, "A side has not been heard." if self.sides else "No member answered.", said
                )
            keys = {key_of(each, self.by) for each in answers.values()}
            if agreed := not self.sides and len(answers) > 1 and len(keys) == 1 and None not in keys:
                ctx.note("The members agree.")
            if not self.judge and (agreed or round == self.rounds):
                break
            briefs = await gather_fail_fast(
                [self._briefed(ctx, each, self.members[seat]) for seat, each in fresh.items()]
            )
            shown = dict(sorted((shown | dict(zip(fresh, briefs, strict=True))).items()))
            if agreed:
                break
        if self.judge and not self.pick:
            listed = labelled((self._label(seat), each) for seat, each in shown.items())
            return await ctx.run(
                hearing(ctx, task, self.judge), self._say("synthesise", task=task, answers=listed)
            )
        if (
            self.judge
            and not agreed
            and (picked := await self._picked(ctx, self.judge, task, shown)) is not None
        ):
            return answers[picked]
        return self._most_common(ctx, list(answers.values()))

    def _turn(self, task: Any, seat: int, last: dict[int, Any]) -> Any:
        side = self.sides[seat] if self.sides else None
        if not last:
            return self._say("side", task=task, side=side) if side else task
        size = len(self.members)
        # In a larger group each reads only its neighbours, which costs far less and does as well.
        heard = [
            other for other in last if other != seat and (side or (other - seat) % size in (1, size - 1))
        ]
        own = [("Your answer", last[seat])] if seat in last else []
        listed = labelled([*own, *((self._label(other), last[other]) for other in heard)])
        return self._say("rebut" if side else "update", task=task, answers=listed, side=side)

    def _label(self, seat: int) -> str:
        return f"The case {self.sides[seat]!r}" if self.sides else f"The answer of debater {seat + 1}"

    async def _picked(self, ctx: Context, judge: Member[Any], task: Any, shown: dict[int, Any]) -> int | None:
        """Judges favour a position, so a verdict counts only if it survives reversing the order."""

        async def verdict(order: list[int]) -> int:
            numbers = [str(number + 1) for number in range(len(order))]
            listed = labelled((f"Answer {n}", shown[seat]) for n, seat in zip(numbers, order, strict=True))
            question = self._say("pick", task=task, answers=listed)
            return order[int(await choose(ctx, hearing(ctx, task, judge), question, numbers)) - 1]

        orders = [*shown], [*reversed(shown)]
        first, second = await gather_fail_fast(
            [outcome(ctx, name_of(judge), verdict(order)) for order in orders]
        )
        if isinstance(first, int) and isinstance(second, int):
            if first == second or key_of(shown[first], self.by) == key_of(shown[second], self.by) is not None:
                return first
        elif not any(isinstance(each, int) for each in (first, second)) or any(
            isinstance(each, ModelError) for each in (first, second)
        ):
            raise give_up(ctx, "The judge gave no verdict.", [first, second])
        ctx.note("The judge did not pick the same answer in both orders, so it is a tie.", kind="tie")
        return None

    def _most_common(self, ctx: Context, answers: list[Any]) -> Any:
        keys = [key_of(each, self.by) for each in answers]
        tally = VoteCount([(key, 1) for key in keys])
        if tally.leader is None:
            raise give_up(ctx, "No answer can be counted.", [])
        if len(set(keys)) > 1:
            result = (
                "No answer has more support than the first, which stands."
                if tally.is_tied
                else "A majority decides."
            )
            ctx.note(result, kind="tie" if tally.is_tied and not self.judge else "info", ballots=keys)
        return answers[keys.index(str(tally.leader))]

    def _uses(self) -> Iterable[tuple[Member[Any] | None, float]]:
        return [*((each, self.rounds + 1) for each in self.members), (self.judge, 1 + self.pick)]

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.sides and len(self.sides) != len(self.members):
            raise ValueError(f"it has {len(self.members)} members, and {len(self.sides)} sides.")
        if (self.sides or self.pick) and not self.judge:
            raise ValueError("with sides or pick, it needs a judge.")
        return self
