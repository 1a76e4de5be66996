"""Independent answers, of which the most common wins."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Literal, Self, Unpack, cast, overload

from pydantic import AfterValidator, Field, PositiveFloat, model_validator
from typing_extensions import TypeVar

from coterie._agent.agent import Agent, as_judge, check_judge
from coterie._agent.checks import check_values, run_check
from coterie._foundation.concurrency import gather_fail_fast
from coterie._patterns.pattern import Pattern, give_up, labelled, outcome, unmistakable
from coterie._patterns.routing import choose
from coterie._patterns.vote_count import By, VoteCount, key_of
from coterie._team.context import Context
from coterie._team.member import AnyMember, AsyncMember, CheckScope, Member, Name, PatternFields, name_of

T = TypeVar("T", default=Any)

BALLOT = "The task:\n{task}\n\n{proposals}\n\nWhich proposal is best? Answer with its number."


class _Options(PatternFields, total=False):
    samples: int
    by: By | None
    weights: Sequence[float]
    check: Member[Any] | None
    stop: Literal["decided", "confident", "all"]
    on: Literal["answers", "proposals"]


class Vote(Pattern, Generic[T]):
    """Returns the first answer of the winning kind. Blank, failed and refused answers abstain."""

    _kind = "vote"
    _prompts: ClassVar = {"ballot": BALLOT}
    _positional = ("*members",)

    members: Annotated[tuple[AnyMember, ...], AfterValidator(unmistakable)] = Field(
        min_length=1, description="The voters."
    )
    samples: int = Field(default=1, ge=1, le=1000, description="The ballots of each member.")
    by: By | None = Field(default=None, description="What to compare: a field, `number`, or a function.")
    weights: Sequence[PositiveFloat] = Field(default=(), description="One for each member, in order.")
    check: AnyMember | None = Field(default=None, description="An answer that it refuses abstains.")
    stop: Literal["decided", "confident", "all"] = Field(
        default="decided", description="When to stop asking."
    )
    on: Literal["answers", "proposals"] = Field(
        default="answers", description="With proposals, members propose and then vote."
    )
    name: Name = "vote"

    if TYPE_CHECKING:

        @overload
        def __init__(self, *members: AsyncMember[T], **options: Unpack[_Options]) -> None: ...
        @overload
        def __init__(self: Vote[Any], *members: Member[Any], **options: Unpack[_Options]) -> None: ...
        def __init__(self, *members: Any, **fields: Any) -> None: ...

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        if self.on == "answers":
            return cast(T, await self._count(ctx, lambda member: self._answer(ctx, member, task), self.by))
        made = await gather_fail_fast(
            [outcome(ctx, name_of(each), self._answer(ctx, each, task)) for each in self.members]
        )
        distinct: dict[str | None, tuple[Any, Member[Any]]] = {}
        for proposal, author in zip(made, self.members, strict=True):
            distinct.setdefault(None if proposal is None else key_of(proposal, self.by), (proposal, author))
        proposals: list[tuple[T, Member[Any]]] = [each for key, each in distinct.items() if key is not None]
        if not proposals:
            raise give_up(ctx, "No member made a proposal.", made)
        if len(proposals) == 1:
            return proposals[0][0]
        shown = await gather_fail_fast([self._briefed(ctx, *proposal) for proposal in proposals])
        numbers = [str(number + 1) for number in range(len(proposals))]
        listed = labelled((f"Proposal {number}", each) for number, each in zip(numbers, shown, strict=True))
        ballot = self._say("ballot", task=task, proposals=listed)
        winner = await self._count(ctx, lambda each: choose(ctx, _unprompted(each), ballot, numbers), None)
        return proposals[int(winner) - 1][0]

    async def _answer(self, ctx: Context, member: Member[Any], task: Any) -> Any:
        answer = await ctx.run(member, task)
        if self.check and (
            reason := await run_check(
                ctx, as_judge(self.check, ctx, task), answer, check_values(answer, task)
            )
        ):
            return ctx.note(f"An answer of {name_of(member)} abstains: {reason}", kind="check")
        return answer

    async def _count(self, ctx: Context, ask: Callable[[Member[Any]], Awaitable[Any]], by: By | None) -> Any:
        voters = self.members * self.samples
        weights = [*(self.weights or [1.0] * len(self.members))] * self.samples
        answers: list[Any] = []
        ballots: list[tuple[Hashable, float]] = []
        while not self._is_over(ballots, weights):
            wave = voters[len(answers) : len(answers) + self._wave(ballots, weights)]
            for answer in await gather_fail_fast(
                [outcome(ctx, name_of(member), ask(member)) for member in wave]
            ):
                ballots.append((None if answer is None else key_of(answer, by), weights[len(answers)]))
                answers.append(answer)
        tally = VoteCount(ballots)
        if tally.leader is None:
            raise give_up(ctx, "Every member abstained.", answers)
        result = "A tie, which goes to the answer seen first" if tally.is_tied else "The winner"
        ctx.note(
            f"{result} has {tally.counts[tally.leader]} of {len(ballots)} ballots.",
            kind="tie" if tally.is_tied else "info",
            ballots=[
                {"member": name_of(voter), "answer": key}
                for voter, (key, _) in zip(voters, ballots, strict=False)
            ],
        )
        return answers[[key for key, _ in ballots].index(tally.leader)]

    def _is_over(self, ballots: list[tuple[Hashable, float]], weights: list[float]) -> bool:
        if len(ballots) == len(weights) or self.stop == "all":
            return len(ballots) == len(weights)
        tally = VoteCount(ballots)
        return tally.is_decided(sum(weights[len(ballots) :])) or (
            self.stop == "confident" and tally.is_confident()
        )

    def _wave(self, ballots: list[tuple[Hashable, float]], weights: list[float]) -> int:
        """The fewest further ballots that could end the vote. A call that is cancelled is billed anyway."""
        leader = VoteCount(ballots).leader or "anything"
        hoped = [*ballots]
        while not self._is_over(hoped, weights):
            hoped.append((leader, weights[len(hoped)]))
        return len(hoped) - len(ballots)

    def _uses(self) -> Iterable[tuple[Member[Any] | None, float]]:
        proposing = self.on == "proposals"
        checks = len(self.members) * (1 if proposing else self.samples)
        return [*((each, self.samples + proposing) for each in self.members), (self.check, checks)]

    def _check(self, scope: CheckScope) -> None:
        for member in self.members:
            scope.check(member)
        if self.check:
            check_judge(scope, self.check)

    @model_validator(mode="after")
    def _has_a_weight_each(self) -> Self:
        if self.weights and len(self.weights) != len(self.members):
            raise ValueError(f"it has {len(self.members)} members, and {len(self.weights)} weights.")
        return self


def _unprompted(member: Member[Any]) -> Member[Any]:
    """Its own prompt asks for a proposal, and not for a ballot."""
    return member.model_copy(update={"prompt": "{input}"}) if isinstance(member, Agent) else member
