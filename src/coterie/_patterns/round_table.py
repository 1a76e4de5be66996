"""Personas who speak in turn."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, Unpack, cast, overload

from pydantic import AfterValidator, Field
from typing_extensions import TypeVar

from coterie._agent.agent import Agent
from coterie._foundation.jsonvalue import as_text
from coterie._patterns.pattern import Pattern, distinct, hearing, roster
from coterie._patterns.routing import choose
from coterie._team.context import Context
from coterie._team.member import AnyMember, AsyncMember, Member, Name, PatternFields, name_of
from coterie._types.prompts import Prompt

T = TypeVar("T", default=Any)

TURN = "The topic: {topic}\n\nIt is your turn. Speak as {name} alone, and add something new."
NEXT = "The topic: {topic}\n\n{said}\n\nWho should speak next?\n{roster}"
ENOUGH = "nobody"
OR_END = Prompt("round_table.or_end", "\nAnswer '{enough}' if the discussion is complete.")

Line = dict[str, Any]  # round, turn, speaker and text


class _Options(PatternFields, total=False):
    rounds: int
    window: int | None
    opening: str
    moderator: Member[Any] | None


class RoundTable(Pattern, Generic[T]):
    """Returns the transcript, as a list of `round`, `turn`, `speaker` and `text`, or its `summary`."""

    _kind = "round_table"
    _prompts: ClassVar = {"turn": TURN, "next": NEXT}
    _positional = ("*members",)

    members: Annotated[tuple[AnyMember, ...], AfterValidator(distinct)] = Field(
        min_length=1, description="The speakers."
    )
    rounds: int = Field(default=2, ge=1, description="Each has as many turns as there are speakers.")
    window: int | None = Field(
        default=None, ge=1, description="How many messages a speaker sees; by default all."
    )
    opening: str = Field(default="", description="A first message, from the host.")
    moderator: AnyMember | None = Field(default=None, description="Picks each speaker, and may end it early.")
    summary: AnyMember | None = Field(default=None, description="Gets the transcript, and gives the output.")
    name: Name = "round_table"

    if TYPE_CHECKING:

        @overload
        def __init__(
            self: RoundTable[list[Line]],
            *members: Member[Any],
            summary: None = None,
            **options: Unpack[_Options],
        ) -> None: ...
        @overload
        def __init__(
            self, *members: Member[Any], summary: AsyncMember[T], **options: Unpack[_Options]
        ) -> None: ...
        @overload
        def __init__(
            self, *members: Member[Any], summary: Member[T], **options: Unpack[_Options]
        ) -> None: ...
        @overload
        def __init__(
            self: RoundTable[Any],
            *members: Member[Any],
            summary: Member[Any] | None,
            **options: Unpack[_Options],
        ) -> None: ...
        def __init__(self, *members: Any, **fields: Any) -> None: ...

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        earlier = ctx.carried or {"topic": as_text(task), "rounds": 0, "heard": []}
        topic, heard, transcript = earlier["topic"], [*earlier["heard"]], []
        if first := (as_text(task) if ctx.carried else self.opening):
            heard.append({"speaker": "host", "text": first})
        round = earlier["rounds"]
        for number in range(self.rounds * len(self.members)):
            recent = heard[-(self.window or len(heard)) :]
            if not (speaker := await self._next(ctx, topic, recent, number)):
                break
            round, turn = earlier["rounds"] + number // len(self.members) + 1, number % len(self.members) + 1
            text = await self._speak(ctx, speaker, topic, recent, f"round {round}, turn {turn}")
            transcript.append({"round": round, "turn": turn, "speaker": name_of(speaker), "text": text})
            heard.append(
                {"speaker": name_of(speaker), "text": as_text(await self._briefed(ctx, text, speaker))}
            )
        ctx.carry({"topic": topic, "rounds": round, "heard": heard[-(self.window or len(heard)) :]})
        if not self.summary:
            return cast(T, transcript)
        script = _script(heard[len(earlier["heard"]) :])
        return cast(T, await ctx.run(hearing(ctx, None, self.summary), script))

    async def _next(self, ctx: Context, topic: str, recent: list[Line], number: int) -> Member[Any] | None:
        if not self.moderator:
            return self.members[number % len(self.members)]
        by_name = {name_of(each): each for each in self.members}
        question = self._say("next", topic=topic, said=_script(recent), roster=roster(self.members))
        choices = [*by_name]
        if number > 0 and ENOUGH not in by_name:
            question, choices = question + OR_END(enough=ENOUGH), [*choices, ENOUGH]
        return by_name.get(await choose(ctx, hearing(ctx, topic, self.moderator), question, choices))

    async def _speak(
        self, ctx: Context, speaker: Member[Any], topic: str, recent: list[Line], key: str
    ) -> str:
        name = name_of(speaker)
        turn, history = self._say("turn", topic=topic, name=name), []
        if isinstance(speaker, Agent):
            speaker = hearing(ctx, ctx.task if ctx.carried else topic, speaker)
            history = [
                {"role": "assistant", "content": line["text"]}
                if line["speaker"] == name
                else {"role": "user", "content": _script([line])}
                for line in recent
            ]
        elif recent:
            turn = f"{_script(recent)}\n\n{turn}"
        said = as_text(await ctx.run(speaker, turn, history=history, key=key))
        return re.sub(
            rf"^(?:[\s*\[]*{re.escape(name)}[*\]]*\s*:(?:\*\*)?\s*)+(?=\S)", "", said, flags=re.IGNORECASE
        )

    def _uses(self) -> Iterable[tuple[Member[Any] | None, float]]:
        turns = self.rounds * len(self.members)
        speaking = [(each, turns if self.moderator else self.rounds) for each in self.members]
        return [*speaking, (self.moderator, turns), (self.summary, 1)]


def _script(lines: list[Line]) -> str:
    return "\n\n".join(f"{line['speaker']}: {line['text']}" for line in lines)
