"""The vote pattern: members answer independently, and the most common answer wins."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    Self,
    cast,
    overload,
)

from pydantic import AfterValidator, Field, PositiveFloat, model_validator
from typing_extensions import TypeVar

from coterie._agent.agent import Agent, as_judge, validate_judge
from coterie._agent.checks import run_check, values_for_judge
from coterie._foundation.concurrency import gather_fail_fast
from coterie._foundation.names import fold_name
from coterie._patterns.branches import Branch
from coterie._patterns.failures import catch_failure, is_lost, pattern_error, warn_of_failures
from coterie._patterns.members import format_sections, refuse_name_clashes
from coterie._patterns.pattern import MemberUse, Pattern
from coterie._patterns.routing import choose, numbered_choices
from coterie._patterns.vote_count import CountBy, VoteCount, answer_key
from coterie._team.context import Context
from coterie._team.member import AnyMember, AsyncMember, CheckScope, Member, Name, name_of
from coterie._types.budget import Budget

T = TypeVar("T", default=Any)

BALLOT = "The task:\n{task}\n\n{proposals}\n\nWhich proposal is best? Answer with its number."


class _Proposal(NamedTuple):
    answer: Any
    author: Member[Any]
    branch: Branch


class Vote(Pattern, Generic[T]):
    """Has members answer independently, and returns the most common answer.

    Blank, unfit and refused answers abstain. If ballots are lost, as in an outage, and could have changed the
    winner, the vote fails, and resuming buys only those. A tie goes to the answer that was seen first, with a
    warning. Members are asked in order, in the smallest groups that could end the vote.

    Args:
        *members: The voters. One member may be listed several times.
        samples: The number of ballots of each member.
        by: What to compare: the name of a field, "number", or a pure function of an answer. By default
            texts are compared as by the scorer "exact", apart from case, spacing, quotes and a full stop.
            Typed outputs are compared whole, so name a field to leave out one such as `reasoning`.
        weights: The weight of each member's ballots, in the members' order.
        check: A member that judges each answer. An answer that it refuses abstains.
        stop: When to stop asking. "decided" stops once the remaining ballots cannot change the winner.
            "confident" also stops once the leader is very likely to win. "all" asks everyone at once.
        on: With "proposals", each member proposes an answer, and then all vote among the unnamed proposals.
        quorum: The fewest ballots, abstentions included, with which it goes on when others are lost.
        name: Its name in paths and in prompts.
        description: What other members are told about it.
        capabilities: What it can do, for patterns that choose among members.
        budget: Caps on each use of it, such as "10 calls".
        brief: Summarise a proposal for the voters if it is over this many tokens.
        prompts: Replacements for the built-in prompts `ballot` and `brief`, by name.

    Returns:
        When it is run, the first of the answers that won, as its member gave it. Of texts that differ in
        their quotes or full stops, it is the first in the commonest form.

    Raises:
        ConfigError: If there is not one weight for each member. When it is run, if the answers lack the
            field that `by` names.
        OutputError: When it is run, if every member abstains, none makes a proposal, or what is lost could
            have changed the winner.

    Example:
        ```python
        from coterie import Agent, Vote, run_sync

        geographer = Agent("geographer", "Answer with the name of a city, and nothing else.")

        print(run_sync(Vote(geographer, samples=5), "What is the capital of Australia?").output)
        ```
    """

    _kind = "vote"
    _default_prompts: ClassVar = {"ballot": BALLOT}
    _positional = ("*members",)

    members: Annotated[tuple[AnyMember, ...], AfterValidator(refuse_name_clashes)] = Field(
        min_length=1, description="The voters."
    )
    samples: int = Field(default=1, ge=1, le=1000, description="The ballots of each member.")
    by: CountBy | None = Field(default=None, description="What to compare: a field, `number`, or a function.")
    weights: Sequence[PositiveFloat] = Field(default=(), description="One for each member, in order.")
    check: AnyMember | None = Field(default=None, description="An answer that it refuses abstains.")
    stop: Literal["decided", "confident", "all"] = Field(
        default="decided", description="When to stop asking."
    )
    on: Literal["answers", "proposals"] = Field(
        default="answers", description="With proposals, members propose and then vote."
    )
    quorum: int | None = Field(
        default=None, ge=1, description="The fewest ballots with which it goes on when others are lost."
    )
    name: Name = "vote"

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        if self.on == "proposals":
            return cast(T, await self._vote_on_proposals(ctx, task))
        return cast(T, await self._hold_vote(ctx, partial(self._answer, task=task), self.by))

    async def _hold_vote(
        self, ctx: Context, ask: Callable[[Context, Member[Any]], Awaitable[Any]], by: CountBy | None
    ) -> Any:
        """Ask the voters, a group at a time, until the vote is over. Return the winning answer."""
        # These two lists have an entry for each ballot that could be cast.
        voters = self.members * self.samples
        weights = list(self.weights or [1.0] * len(self.members)) * self.samples

        answers: list[Any] = []
        branches: list[Branch] = []
        count = VoteCount()
        while not self._is_over(count, weights):
            start = len(answers)
            group = voters[start : start + self._next_group_size(count, weights)]
            branches += [Branch(ctx) for _ in group]
            pairs = zip(group, branches[start:], strict=True)
            calls = [catch_failure(ctx, name_of(voter), ask(branch.ctx, voter)) for voter, branch in pairs]
            for answer in await gather_fail_fast(calls):
                weight = weights[len(answers)]
                if is_lost(ctx, answer):
                    count.add_lost(weight)
                else:
                    count.add(None if answer is None else answer_key(ctx, answer, by), weight)
                answers.append(answer)

        unasked_weight = sum(weights[len(answers) :])
        is_settled = count.is_decided(unasked_weight) or (self.stop == "confident" and count.is_confident())
        if not is_settled:
            self._require_quorum(ctx, answers, "ballots", self.quorum)
        if count.leader is None:
            raise pattern_error(ctx, "Every member abstained.", answers)
        _warn_of_missing_ballots(ctx, count, voters, weights, answers)
        _note_result(ctx, count, voters)
        winners = [place for place, key in enumerate(count.ballots) if key == count.leader]
        winner = winners[_commonest_form([answers[place] for place in winners]) if by is None else 0]
        if self.on == "answers":
            branches[winner].keep()
        return answers[winner]

    def _require_quorum(self, ctx: Context, outcomes: list[Any], what: str, quorum: int | None) -> None:
        """Raise `OutputError` if any ballots or proposals were lost, unless a quorum of them arrived."""
        lost = [outcome for outcome in outcomes if is_lost(ctx, outcome)]
        arrived = len(outcomes) - len(lost)
        if not lost or (quorum and arrived >= quorum):
            return
        reason = f"It lost {len(lost)} of {len(outcomes)} {what}, which could have changed the winner."
        advice = f"Its quorum is {quorum}." if quorum else "To go on with the others, set a quorum."
        raise pattern_error(ctx, f"{reason} {advice}", lost)

    def _is_over(self, count: VoteCount, weights: list[float]) -> bool:
        remaining_weights = weights[len(count.ballots) :]
        if not remaining_weights:
            return True
        if self.stop == "all":
            return False
        if count.is_decided(sum(remaining_weights)):
            return True
        return self.stop == "confident" and count.is_confident()

    def _next_group_size(self, count: VoteCount, weights: list[float]) -> int:
        """Return the fewest further ballots that could end the vote, which is if all go to the leader.

        Asking more voters and cancelling the rest would save nothing, since a cancelled call is billed.
        """
        # Until some answer leads, any key will do for the one that all the ballots go to.
        leader = count.leader or "anything"
        best_case = count.copy()
        while not self._is_over(best_case, weights):
            best_case.add(leader, weights[len(best_case.ballots)])
        return len(best_case.ballots) - len(count.ballots)

    async def _answer(self, ctx: Context, member: Member[Any], task: Any) -> Any:
        """Return a member's answer to the task, or None if `check` refuses it."""
        answer = await ctx.run(member, task, keep_task=True)
        if not self.check:
            return answer
        judge = as_judge(self.check, ctx, task)
        objection = await run_check(ctx, judge, answer, values_for_judge(answer, task))
        if objection:
            ctx.note(f"An answer of {name_of(member)} abstains: {objection}", kind="check")
            return None
        return answer

    async def _vote_on_proposals(self, ctx: Context, task: Any) -> Any:
        """Have each member propose an answer, and return the proposal that wins a vote among them."""
        proposals = await self._collect_proposals(ctx, task)
        if len(proposals) == 1:
            proposals[0].branch.keep()
            return proposals[0].answer

        calls = [self._summarise_if_long(ctx, proposal.answer, proposal.author) for proposal in proposals]
        shown = await gather_fail_fast(calls)
        numbers = numbered_choices(len(proposals))
        sections = [(f"Proposal {number}", text) for number, text in zip(numbers, shown, strict=True)]
        ballot = self._render("ballot", task=task, proposals=format_sections(sections))

        async def ask(ctx: Context, voter: Member[Any]) -> str:
            if isinstance(voter, Agent):
                # The agent's own prompt asks for a proposal, and not for a ballot.
                voter = voter.model_copy(update={"prompt": "{input}"})
            return await choose(ctx, voter, ballot, numbers)

        winner = proposals[numbers.index(await self._hold_vote(ctx, ask, by=None))]
        winner.branch.keep()
        return winner.answer

    async def _collect_proposals(self, ctx: Context, task: Any) -> list[_Proposal]:
        """Ask every member for an answer. Of those that count as the same, keep the first."""
        branches = [Branch(ctx) for _ in self.members]
        calls = [
            catch_failure(ctx, name_of(member), self._answer(branch.ctx, member, task))
            for member, branch in zip(self.members, branches, strict=True)
        ]
        outcomes = await gather_fail_fast(calls)
        self._require_quorum(ctx, outcomes, "proposals", self.quorum and min(self.quorum, len(outcomes)))

        proposals: dict[str, _Proposal] = {}
        for author, outcome, branch in zip(self.members, outcomes, branches, strict=True):
            key = None if outcome is None else answer_key(ctx, outcome, self.by)
            if key is not None and key not in proposals:
                proposals[key] = _Proposal(outcome, author, branch)
        if not proposals:
            raise pattern_error(ctx, "No member made a proposal.", outcomes)
        warn_of_failures(ctx, zip(map(name_of, self.members), outcomes, strict=True))
        return list(proposals.values())

    def _why_brief_is_useless(self) -> str | None:
        if self.on == "answers" or len(self.members) == 1:
            return "no member reads another's answer"
        return None

    def _uses(self) -> Iterable[MemberUse]:
        if self.on == "proposals":
            runs_per_member = 1 + self.samples
            checked_answers = len(self.members)
        else:
            runs_per_member = self.samples
            checked_answers = len(self.members) * self.samples
        voters = [MemberUse(member, runs_per_member) for member in self.members]
        return [*voters, MemberUse(self.check, checked_answers)]

    def _shows_task_to_members(self) -> bool:
        return True

    def _check(self, scope: CheckScope) -> None:
        for member in self.members:
            scope.check(member)
        if self.check:
            validate_judge(scope, self.check)

    @model_validator(mode="after")
    def _validate_numbers(self) -> Self:
        if self.weights and len(self.weights) != len(self.members):
            raise ValueError(f"it has {len(self.members)} members, and {len(self.weights)} weights.")
        ballots = len(self.members) * self.samples
        if self.quorum and self.quorum > ballots:
            raise ValueError(f"its quorum is {self.quorum}, and it has only {ballots} ballots.")
        return self

    if TYPE_CHECKING:
        # These signatures tell a type checker that the output has the voters' type, if they share one.
        @overload
        def __init__(
            self,
            *members: AsyncMember[T],
            samples: int = 1,
            by: CountBy | None = None,
            weights: Sequence[float] = (),
            check: Member[Any] | None = None,
            stop: Literal["decided", "confident", "all"] = "decided",
            on: Literal["answers", "proposals"] = "answers",
            quorum: int | None = None,
            name: str = "vote",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        @overload
        def __init__(
            self: Vote[Any],
            *members: Member[Any],
            samples: int = 1,
            by: CountBy | None = None,
            weights: Sequence[float] = (),
            check: Member[Any] | None = None,
            stop: Literal["decided", "confident", "all"] = "decided",
            on: Literal["answers", "proposals"] = "answers",
            quorum: int | None = None,
            name: str = "vote",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        def __init__(self, *members: Any, **fields: Any) -> None: ...


def _commonest_form(winners: list[Any]) -> int:
    """Return the place of the first answer in the commonest form, since quotes matter in some, as in code."""
    if not all(isinstance(answer, str) for answer in winners):
        return 0
    forms = [fold_name(answer, separators="") for answer in winners]
    return forms.index(max(forms, key=forms.count))


def _warn_of_missing_ballots(
    ctx: Context, count: VoteCount, voters: Sequence[Member[Any]], weights: list[float], answers: list[Any]
) -> None:
    """Warn of the ballots that were lost, and of unfit ones too if they could have changed the winner."""
    failed = [index for index, answer in enumerate(answers) if isinstance(answer, Exception)]
    if_all_were_lost = replace(count, lost={index: weights[index] for index in failed})
    missing = list(count.lost) if if_all_were_lost.is_decided(0) else failed
    warn_of_failures(ctx, [(name_of(voters[index]), answers[index]) for index in missing])


def _note_result(ctx: Context, count: VoteCount, voters: Sequence[Member[Any]]) -> None:
    """Put the result of a vote in the trace, with every ballot that was cast."""
    ballots = []
    for voter, key in zip(voters, count.ballots, strict=False):
        ballots.append({"member": name_of(voter), "answer": key})
    share = f"{count.counts[count.leader]} of {len(ballots)} ballots"
    if count.is_tied:
        text = f"A tie, which goes to the answer seen first. It has {share}."
        ctx.note(text, kind="no_agreement", ballots=ballots)
    else:
        ctx.note(f"The winner has {share}.", ballots=ballots)
