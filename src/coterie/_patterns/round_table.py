"""The round table pattern: personas discuss a topic, speaking in turn."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, TypedDict, cast, overload

from pydantic import AfterValidator, Field
from typing_extensions import TypeVar

from coterie._agent.agent import Agent
from coterie._foundation.enum_names import as_prompt_text
from coterie._foundation.jsonvalue import as_text
from coterie._patterns.members import ensure_sees_input, format_roster, require_unique_names
from coterie._patterns.pattern import MemberUse, Pattern
from coterie._patterns.routing import choose
from coterie._team.context import Context
from coterie._team.member import AnyMember, AsyncMember, Member, Name, name_of
from coterie._types.budget import Budget
from coterie._types.prompts import Prompt

T = TypeVar("T", default=Any)

TURN = "The topic: {topic}\n\nIt is your turn. Speak as {name} alone, and add something new."
NEXT = "The topic: {topic}\n\n{said}\n\nWho should speak next?\n{roster}"
OR_END = Prompt("round_table.or_end", "\nAnswer '{enough}' if the discussion is complete.")
# The moderator picks this name to end the discussion.
NOBODY = "nobody"


class _Remark(TypedDict):
    """What the table heard from one speaker."""

    speaker: str
    text: str


class _Discussion(TypedDict):
    """What a table carries to the next message of a chat. Runs store it under these keys."""

    topic: str
    rounds: int
    heard: list[_Remark]


class RoundTable(Pattern, Generic[T]):
    """Has members discuss a topic in turn, and returns the transcript or its `summary`.

    The task is the topic. In a chat, each later message comes from the host to the same table.

    Args:
        *members: The speakers, each with a name of its own.
        rounds: The number of rounds. A round has as many turns as there are speakers.
        window: How many of the latest messages a speaker sees. By default it sees all.
        opening: A first message, from the host.
        moderator: A member that picks each speaker, and may end the discussion early.
        summary: A member that gets the transcript, and gives the output.
        name: Its name in paths and in prompts.
        description: What other members are told about it.
        capabilities: What it can do, for patterns that choose among members.
        budget: Caps on each use of it, such as "10 calls".
        brief: Summarise a message for those who read it if it is over this many tokens.
        prompts: Replacements for the built-in prompts `turn`, `next` and `brief`, by name.

    Returns:
        When it is run, the output of `summary`. Without one it is the transcript: a list of dicts with the
        keys `round`, `turn`, `speaker` and `text`.

    Raises:
        ConfigError: If a field is invalid, or two speakers share a name.
        OutputError: When it is run, if the moderator picks someone who is not at the table.

    Example:
        ```python
        from coterie import Agent, RoundTable, run_sync

        chief = Agent("chief", "You are the chief executive. State one decision.")
        security = Agent("security", "You lead security. Name one step to contain the attack.")
        table = RoundTable(chief, security, rounds=2)

        for line in run_sync(table, "Ransomware has locked our database.").output:
            print(f"{line['speaker']}: {line['text']}")
        ```
    """

    _kind = "round_table"
    _default_prompts: ClassVar = {"turn": TURN, "next": NEXT}
    _positional = ("*members",)

    members: Annotated[tuple[AnyMember, ...], AfterValidator(require_unique_names)] = Field(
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

    async def __call__(self, ctx: Context, task: Any, /) -> T:
        discussion: _Discussion
        if ctx.carried:
            discussion = ctx.carried
            host_text = as_text(task)
        else:
            discussion = _Discussion(topic=as_text(task), rounds=0, heard=[])
            host_text = self.opening
        earlier_remarks = len(discussion["heard"])
        if host_text:
            discussion["heard"].append(_Remark(speaker="host", text=host_text))

        transcript = await self._discuss(ctx, discussion)
        ctx.carry({**discussion, "heard": self._in_window(discussion["heard"])})

        if not self.summary:
            return cast(T, transcript)
        script = _format_remarks(discussion["heard"][earlier_remarks:])
        return cast(T, await ctx.run(ensure_sees_input(ctx, self.summary), script, keep_task=True))

    async def _discuss(self, ctx: Context, discussion: _Discussion) -> list[dict[str, Any]]:
        """Hold the rounds, add them to `discussion`, and return their transcript."""
        topic = discussion["topic"]
        first_round = discussion["rounds"] + 1
        transcript = []
        for turns_taken in range(self.rounds * len(self.members)):
            recent = self._in_window(discussion["heard"])
            speaker = await self._next_speaker(ctx, topic, recent, turns_taken)
            if speaker is None:
                break

            name = name_of(speaker)
            round_number = first_round + turns_taken // len(self.members)
            turn_number = turns_taken % len(self.members) + 1
            text = await self._speak(ctx, speaker, topic, recent, f"round {round_number}, turn {turn_number}")
            transcript.append({"round": round_number, "turn": turn_number, "speaker": name, "text": text})

            shown = await self._summarise_if_long(ctx, text, speaker)
            discussion["heard"].append(_Remark(speaker=name, text=as_prompt_text(shown)))
            discussion["rounds"] = round_number
        return transcript

    async def _next_speaker(
        self, ctx: Context, topic: str, recent: list[_Remark], turns_taken: int
    ) -> Member[Any] | None:
        """Return who speaks next, or None if the moderator ends the discussion."""
        if not self.moderator:
            return self.members[turns_taken % len(self.members)]

        speakers = {name_of(member): member for member in self.members}
        roster = format_roster(self.members)
        question = self._render("next", topic=topic, said=_format_remarks(recent), roster=roster)
        choices = list(speakers)
        if turns_taken > 0 and NOBODY not in speakers:
            question += OR_END(enough=NOBODY)
            choices.append(NOBODY)
        moderator = ensure_sees_input(ctx, self.moderator, includes=topic)
        return speakers.get(await choose(ctx, moderator, question, choices))

    async def _speak(
        self, ctx: Context, speaker: Member[Any], topic: str, recent: list[_Remark], key: str
    ) -> str:
        """Return a speaker's next remark. An agent gets the recent ones as history, and others as text."""
        name = name_of(speaker)
        request = self._render("turn", topic=topic, name=name)
        history = []
        if isinstance(speaker, Agent):
            # Later in a chat, the team's task has reached the speaker already, as the host's remark.
            included_task = ctx.task if ctx.carried else topic
            speaker = ensure_sees_input(ctx, speaker, includes=included_task)
            history = [_as_message(remark, listener=name) for remark in recent]
        elif recent:
            request = f"{_format_remarks(recent)}\n\n{request}"
        output = await ctx.run(speaker, request, history=history, key=key, keep_task=True)
        return _strip_own_name(as_prompt_text(output), name)

    def _in_window(self, remarks: list[_Remark]) -> list[_Remark]:
        """Return the latest remarks, as many as a speaker may see."""
        if self.window is None:
            return list(remarks)
        return remarks[-self.window :]

    def _uses(self) -> Iterable[MemberUse]:
        all_turns = self.rounds * len(self.members)
        # A moderator may give every turn to one speaker.
        max_turns = all_turns if self.moderator else self.rounds
        speakers = [MemberUse(member, max_turns) for member in self.members]
        return [*speakers, MemberUse(self.moderator, all_turns), MemberUse(self.summary, 1)]

    if TYPE_CHECKING:
        # These signatures tell a type checker that the output is a list, or has the type of `summary`'s.
        @overload
        def __init__(
            self: RoundTable[list[dict[str, Any]]],
            *members: Member[Any],
            rounds: int = 2,
            window: int | None = None,
            opening: str = "",
            moderator: Member[Any] | None = None,
            summary: None = None,
            name: str = "round_table",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        @overload
        def __init__(
            self,
            *members: Member[Any],
            rounds: int = 2,
            window: int | None = None,
            opening: str = "",
            moderator: Member[Any] | None = None,
            summary: AsyncMember[T],
            name: str = "round_table",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        @overload
        def __init__(
            self,
            *members: Member[Any],
            rounds: int = 2,
            window: int | None = None,
            opening: str = "",
            moderator: Member[Any] | None = None,
            summary: Member[T],
            name: str = "round_table",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        @overload
        def __init__(
            self: RoundTable[Any],
            *members: Member[Any],
            rounds: int = 2,
            window: int | None = None,
            opening: str = "",
            moderator: Member[Any] | None = None,
            summary: Member[Any] | None,
            name: str = "round_table",
            description: str = "",
            capabilities: Sequence[str] = (),
            budget: Budget | str | None = None,
            brief: int | None = None,
            prompts: dict[str, str] = ...,
        ) -> None: ...
        def __init__(self, *members: Any, **fields: Any) -> None: ...


def _format_remarks(remarks: list[_Remark]) -> str:
    return "\n\n".join(f"{remark['speaker']}: {remark['text']}" for remark in remarks)


def _as_message(remark: _Remark, listener: str) -> dict[str, str]:
    """Return a remark as a message in the listener's history, where its own remarks are its own turns."""
    if remark["speaker"] == listener:
        return {"role": "assistant", "content": remark["text"]}
    return {"role": "user", "content": _format_remarks([remark])}


def _strip_own_name(text: str, name: str) -> str:
    """Remove a leading "name:" or "**name:**", which models copy from the remarks that they are shown."""
    label = rf"[\s*\[]*{re.escape(name)}[*\]]*\s*:(?:\*\*)?\s*"
    return re.sub(rf"^(?:{label})+(?=\S)", "", text, flags=re.IGNORECASE)
