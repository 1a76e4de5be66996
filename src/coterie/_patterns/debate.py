"""The debate pattern: members answer, read each other's answers, and defend or update their own.

One member may take part several times, so a debater is known by its seat, which is its index in `members`.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from coterie._foundation.concurrency import gather_fail_fast
from coterie._foundation.errors import ModelError
from coterie._patterns.failures import catch_failure, is_lost, pattern_error, warn_of_failures
from coterie._patterns.members import ensure_sees_input, format_sections, refuse_name_clashes
from coterie._patterns.pattern import MemberUse, Pattern
from coterie._patterns.routing import choose, numbered_choices
from coterie._patterns.vote_count import CountBy, VoteCount, answer_key
from coterie._team.context import Context
from coterie._team.member import AnyMember, Member, Name, name_of
from coterie._types.budget import Budget

SIDE = "{task}\n\nArgue this side: {side}"
UPDATE = "{task}\n\n{answers}\n\nWeigh the other answers. Then defend or update yours, and give it in full."
REBUT = "{task}\n\n{answers}\n\nAnswer your opponents, and make your best case for this side: {side}"
SYNTHESISE = "{task}\n\n{answers}\n\nWeigh these, and give the final answer."
PICK = "{task}\n\n{answers}\n\nWhich answer is best? Reply with its number."

AnswersBySeat = dict[int, Any]


class Debate(Pattern):
    """Has members answer alone, then read each other and update, until they agree or the rounds run out.

    A judge then writes the final answer, or picks one. Without a judge, the last answers are counted, with
    a warning if they differ. A member whose answer is unfit stands by its last one. If a member is lost, as
    in an outage, the debate fails after that round, and resuming buys only what was lost.

    Args:
        *members: The debaters, at least two. One member may be listed several times. Unless they have
            `sides`, each reads only the two that are listed next to it.
        rounds: The most rounds after the independent first answers.
        judge: A member that reads the last answers, and has the last word.
        pick: Have the judge pick an answer in place of writing one. It sees no names, and is asked in both
            orders. If its two verdicts differ, the answers are counted.
        sides: A position for each member to argue. They then argue every round, and need a judge.
        by: What agreement is measured by: the name of a field, "number", or a pure function of an answer.
            By default answers are compared as in a `Vote`, so typed outputs must agree in every field.
        quorum: The fewest debaters with which a round goes on when others are lost.
        name: Its name in paths and in prompts.
        description: What other members are told about it.
        capabilities: What it can do, for patterns that choose among members.
        budget: Caps on each use of it, such as "10 calls".
        brief: Summarise an answer for the other debaters and the judge if it is over this many tokens.
        prompts: Replacements for the built-in prompts `side`, `update`, `rebut`, `synthesise`, `pick` and
            `brief`, by name.

    Returns:
        When it is run, the judge's answer, the answer that it picked, or the most common last answer.

    Raises:
        ConfigError: If there is not one side for each member, or `sides` or `pick` has no judge.
        OutputError: When it is run, if a member is lost, none answers, a side is not heard, no answer can be
            counted, or the judge gives no verdict.

    Example:
        ```python
        from coterie import Agent, Debate, run_sync

        judge = Agent("judge", "Say which side argued better, and why.")
        debate = Debate(Agent("proposer"), Agent("opposer"), sides=["for", "against"], rounds=1, judge=judge)

        print(run_sync(debate, "Schools should start at ten o'clock.").output)
        ```
    """

    _kind = "debate"
    _default_prompts: ClassVar = {
        "side": SIDE,
        "update": UPDATE,
        "rebut": REBUT,
        "synthesise": SYNTHESISE,
        "pick": PICK,
    }
    _positional = ("*members",)

    members: Annotated[tuple[AnyMember, ...], AfterValidator(refuse_name_clashes)] = Field(
        min_length=2, description="The debaters."
    )
    rounds: int = Field(default=2, ge=0, description="The most rounds after the independent first answers.")
    judge: AnyMember | None = Field(default=None, description="Has the last word.")
    pick: bool = Field(default=False, description="The judge picks an answer, unnamed and in both orders.")
    sides: Sequence[str] = Field(default=(), description="A position for each member to argue.")
    by: CountBy | None = Field(default=None, description="What agreement is measured by, as in a vote.")
    quorum: int | None = Field(
        default=None, ge=1, description="The fewest debaters with which it goes on when others are lost."
    )
    name: Name = "debate"

    async def __call__(self, ctx: Context, task: Any, /) -> Any:
        answers: AnswersBySeat = {}
        # The other debaters and the judge read these, which are the answers or summaries of them.
        shown: AnswersBySeat = {}
        agreed = False

        for round_number in range(self.rounds + 1):
            outcomes = await self._ask_everyone(ctx, task, shown)
            new_answers = _answers_among(outcomes)
            answers = _updated(answers, new_answers)
            self._require_quorum(ctx, answers, outcomes, is_last_round=round_number == self.rounds)
            self._require_answers(ctx, answers, outcomes)

            agreed = self._all_agree(ctx, answers)
            if agreed:
                ctx.note("The members agree.")
            has_next_round = not agreed and round_number < self.rounds
            if has_next_round or self.judge:
                shown = _updated(shown, await self._summarise_answers(ctx, new_answers))
            if agreed:
                break
        # A member that failed in an earlier round has answered since.
        warn_of_failures(ctx, zip(map(name_of, self.members), outcomes, strict=True))

        if self.judge and not self.pick:
            return await self._synthesise(ctx, self.judge, task, shown)
        if self.judge and not agreed:
            winning_seat = await self._pick_in_both_orders(ctx, self.judge, task, shown)
            if winning_seat is not None:
                return answers[winning_seat]
        return self._most_common(ctx, list(answers.values()))

    async def _ask_everyone(self, ctx: Context, task: Any, shown: AnswersBySeat) -> list[Any]:
        """Hold one round, and return each debater's answer or failure."""
        questions = [self._question_for(seat, task, shown) for seat in range(len(self.members))]
        calls = []
        for member, question in zip(self.members, questions, strict=True):
            if question is not task:
                member = ensure_sees_input(ctx, member, includes=task)
            calls.append(catch_failure(ctx, name_of(member), ctx.run(member, question, keep_task=True)))
        return await gather_fail_fast(calls)

    def _question_for(self, seat: int, task: Any, shown: AnswersBySeat) -> Any:
        """Return what a debater is asked: the task alone at first, and then with the last answers."""
        side = self.sides[seat] if self.sides else None
        if not shown:
            return self._render("side", task=task, side=side) if side else task

        sections = []
        if seat in shown:
            sections.append(("Your answer", shown[seat]))
        # Without sides, each reads only its neighbours, which costs a large group far less and does as well.
        neighbours = {(seat - 1) % len(self.members), (seat + 1) % len(self.members)}
        for other, answer in shown.items():
            if other != seat and (side or other in neighbours):
                sections.append((self._heading(other), answer))
        prompt_name = "rebut" if side else "update"
        return self._render(prompt_name, task=task, answers=format_sections(sections), side=side)

    def _heading(self, seat: int) -> str:
        if self.sides:
            return f"The case {self.sides[seat]!r}"
        return f"The answer of debater {seat + 1}"

    def _require_quorum(
        self, ctx: Context, answers: AnswersBySeat, outcomes: list[Any], *, is_last_round: bool
    ) -> None:
        """Raise `OutputError` if a round lost a member, unless a quorum is left or the winner is certain."""
        lost = [outcome for outcome in outcomes if is_lost(ctx, outcome)]
        if not lost or (self.quorum and len(outcomes) - len(lost) >= self.quorum):
            return
        # Nobody reads the answers of the last round if there is no judge, so they are only ballots.
        if is_last_round and not self.judge:
            count = VoteCount()
            for seat, outcome in enumerate(outcomes):
                if is_lost(ctx, outcome):
                    count.add_lost()
                elif seat in answers:
                    count.add(self._key(ctx, answers[seat]))
            if count.is_decided(0):
                return
        advice = f"Its quorum is {self.quorum}." if self.quorum else "To go on with the others, set a quorum."
        raise pattern_error(ctx, f"It lost {len(lost)} of its {len(outcomes)} debaters. {advice}", lost)

    def _require_answers(self, ctx: Context, answers: AnswersBySeat, outcomes: list[Any]) -> None:
        """Raise `OutputError` if there are too few answers for the debate to go on."""
        if self.sides and len(answers) < len(self.members):
            raise pattern_error(ctx, "A side has not been heard.", outcomes)
        if not answers:
            raise pattern_error(ctx, "No member answered.", outcomes)

    def _key(self, ctx: Context, answer: Any) -> str | None:
        return answer_key(ctx, answer, self.by)

    def _all_agree(self, ctx: Context, answers: AnswersBySeat) -> bool:
        keys = {self._key(ctx, answer) for answer in answers.values()}
        if self.sides or len(answers) < 2:
            return False
        return len(keys) == 1 and None not in keys

    def _count_as_same(self, ctx: Context, first: Any, second: Any) -> bool:
        key = self._key(ctx, first)
        return key == self._key(ctx, second) and key is not None

    async def _summarise_answers(self, ctx: Context, answers: AnswersBySeat) -> AnswersBySeat:
        calls = [self._summarise_if_long(ctx, answer, self.members[seat]) for seat, answer in answers.items()]
        return dict(zip(answers, await gather_fail_fast(calls), strict=True))

    async def _synthesise(self, ctx: Context, judge: Member[Any], task: Any, shown: AnswersBySeat) -> Any:
        """Return the final answer as the judge writes it."""
        sections = [(self._heading(seat), answer) for seat, answer in shown.items()]
        question = self._render("synthesise", task=task, answers=format_sections(sections))
        return await ctx.run(ensure_sees_input(ctx, judge, includes=task), question, keep_task=True)

    async def _pick_in_both_orders(
        self, ctx: Context, judge: Member[Any], task: Any, shown: AnswersBySeat
    ) -> int | None:
        """Return the seat whose answer the judge picks, or None for a tie.

        Judges favour a position in the list, so a verdict counts only if it survives reversing the order.
        """
        backwards = dict(reversed(shown.items()))
        picks = [self._pick_once(ctx, judge, task, order) for order in (shown, backwards)]
        verdicts = await gather_fail_fast([catch_failure(ctx, name_of(judge), pick) for pick in picks])

        seats = [verdict for verdict in verdicts if isinstance(verdict, int)]
        if not seats or any(isinstance(verdict, ModelError) or is_lost(ctx, verdict) for verdict in verdicts):
            raise pattern_error(ctx, "The judge gave no verdict.", verdicts)
        if len(seats) == 2:
            first, second = seats
            if first == second or self._count_as_same(ctx, shown[first], shown[second]):
                return first
        ctx.note(
            "The judge did not pick the same answer in both orders, so it is a tie.", kind="no_agreement"
        )
        return None

    async def _pick_once(self, ctx: Context, judge: Member[Any], task: Any, shown: AnswersBySeat) -> int:
        """Show the judge the answers in this order, without names, and return the seat that it picks."""
        seats_by_number = dict(zip(numbered_choices(len(shown)), shown, strict=True))
        sections = [(f"Answer {number}", shown[seat]) for number, seat in seats_by_number.items()]
        question = self._render("pick", task=task, answers=format_sections(sections))
        judge = ensure_sees_input(ctx, judge, includes=task)
        return seats_by_number[await choose(ctx, judge, question, list(seats_by_number))]

    def _most_common(self, ctx: Context, answers: list[Any]) -> Any:
        """Return the answer with the most support, and note the count unless it is unanimous."""
        count = VoteCount()
        for answer in answers:
            count.add(self._key(ctx, answer))
        if count.leader is None:
            raise pattern_error(ctx, "No answer can be counted.")

        # With a judge, the run has a warning of the tie already.
        kind = "info" if self.judge else "no_agreement"
        if count.is_tied:
            text = "No answer has more support than the first, which stands."
            ctx.note(text, kind=kind, ballots=count.ballots)
        elif len(set(count.ballots)) > 1:
            ctx.note("The members did not agree, so a majority decides.", kind=kind, ballots=count.ballots)
        return answers[count.ballots.index(count.leader)]

    def _why_brief_is_useless(self) -> str | None:
        return None if self.rounds or self.judge else "no member reads another's answer"

    def _uses(self) -> Iterable[MemberUse]:
        debaters = [MemberUse(member, self.rounds + 1) for member in self.members]
        return [*debaters, MemberUse(self.judge, 2 if self.pick else 1)]

    @model_validator(mode="after")
    def _validate_sides_and_judge(self) -> Self:
        if self.sides and len(self.sides) != len(self.members):
            raise ValueError(f"it has {len(self.members)} members, and {len(self.sides)} sides.")
        if (self.sides or self.pick) and not self.judge:
            raise ValueError("with sides or pick, it needs a judge.")
        if self.quorum and self.quorum > len(self.members):
            raise ValueError(f"its quorum is {self.quorum}, and it has only {len(self.members)} members.")
        return self

    if TYPE_CHECKING:

        def __init__(
            self,
            *members: Member[Any],
            rounds: int = 2,
            judge: Member[Any] | None = None,
            pick: bool = False,
            sides: Sequence[str] = (),
            by: CountBy | None = None,
            quorum: int | None = None,
            name: str = "debate",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...


def _answers_among(outcomes: list[Any]) -> AnswersBySeat:
    """Return the answers of one round, without the seats that failed or returned None."""
    answers = {}
    for seat, outcome in enumerate(outcomes):
        if outcome is not None and not isinstance(outcome, Exception):
            answers[seat] = outcome
    return answers


def _updated(old: AnswersBySeat, new: AnswersBySeat) -> AnswersBySeat:
    """Return the latest answer of each seat, in seat order. A seat without a new answer keeps its old one."""
    return dict(sorted((old | new).items()))
