"""`Feed`: what the user of a served run is shown while it goes on. Every protocol streams from it.

That is the text of the answer as it is written, and which agent is at work. It holds no prompt, no other
agent's text, and no text that a check may yet refuse.
"""

from __future__ import annotations

import asyncio
import re
from collections.abc import AsyncGenerator, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from coterie._agent.streamed_text import StreamedAnswer
from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._patterns.answering import agent_names, answering_agents
from coterie._team.member import Member
from coterie._types.events import Event, Text
from coterie._types.paths import parent_path

# A stream sends something at least this often, in seconds, so that nobody takes it for dead.
KEEP_ALIVE_INTERVAL = 10.0


class Piece(NamedTuple):
    """More of the text of the reply at `path`. It follows `offset` characters of that reply."""

    at: float
    path: str
    agent: str
    text: str
    offset: int


class Withdrawn(NamedTuple):
    """The text that was sent for `path` is not used after all, as when its call broke off."""

    at: float
    path: str
    agent: str


class Working(NamedTuple):
    """An agent has begun its work, or has ended it."""

    at: float
    agent: str
    has_ended: bool


Update = Piece | Withdrawn | Working


class Speakers:
    """The agents of one team whose text is streamed: those that are named, or else those that answer."""

    def __init__(self, team: Member[Any], names: Collection[str] | None) -> None:
        self._names = names
        self._paths = re.compile("|".join(each.path for each in answering_agents(team)))

    def has(self, text: Text) -> bool:
        return self.is_answering(text.path) if self._names is None else text.agent in self._names

    def is_answering(self, call_path: str) -> bool:
        return self._paths.fullmatch(parent_path(call_path)) is not None


def speakers_by_team(teams: Mapping[str, Member[Any]], names: Collection[str] | None) -> dict[str, Speakers]:
    """Return each team's speakers. A team that has none of the agents in `names` keeps those that answer.

    Raises:
        ConfigError: If one of the names is surely no agent's.
    """
    if names is None:
        return {title: Speakers(team, None) for title, team in teams.items()}
    if not isinstance(names, Collection) or not all(isinstance(name, str) for name in names):
        raise ConfigError(f"stream is a list of agents' names, not {names!r:.60}.")
    named = {names} if isinstance(names, str) else set(names)
    agents_by_team = {title: agent_names(team) for title, team in teams.items()}
    known = {name for agents in agents_by_team.values() for name in agents or ()}
    if None not in agents_by_team.values() and named - known:
        name = min(named - known)
        raise ConfigError(
            f"stream: no team has an agent called {name!r}. {did_you_mean(name, sorted(known))}"
        )

    speakers = {}
    for title, agents in agents_by_team.items():
        keeps_its_own = named and agents is not None and not named & agents
        speakers[title] = Speakers(teams[title], None if keeps_its_own else named)
    return speakers


@dataclass(slots=True)
class _Reply:
    """A speaker's reply that has begun."""

    agent: str
    answer: StreamedAnswer
    draft: str = ""
    unsent: str = ""
    sent_length: int = 0
    has_ended: bool = False


class Feed:
    """The updates of one run, for as long as this process drives it. Any number of clients may read them."""

    def __init__(self, speakers: Speakers) -> None:
        self.updates: list[Update] = []
        self.is_closed = False
        self._speakers = speakers
        # These are by path. One reply is sent at a time, so that none are interleaved.
        self._replies: dict[str, _Reply] = {}
        self._agents_by_sent_path: dict[str, str] = {}
        self._working_agents: dict[str, str] = {}  # By path.
        self._has_news = asyncio.Event()

    async def follow(self, interval: float = KEEP_ALIVE_INTERVAL) -> AsyncGenerator[Update | None, None]:
        """Yield all updates until the feed closes, and None every `interval` seconds."""
        loop = asyncio.get_running_loop()
        count = 0
        next_tick = loop.time() + interval
        while count < len(self.updates) or not self.is_closed:
            if loop.time() >= next_tick:
                next_tick = loop.time() + interval
                yield None
            elif count < len(self.updates):
                count += 1
                yield self.updates[count - 1]
            else:
                await self.wait_for_news(next_tick - loop.time())

    async def wait_for_news(self, seconds: float) -> None:
        """Wait for the next update or for the feed to close, but no longer than this."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._has_news.wait()

    def close(self) -> None:
        self.is_closed = True
        self._tell_readers()

    def on_event(self, event: Event) -> None:
        """Take note of the run's next event."""
        if event.type == "text" and self._speakers.has(event):
            self._add_text(event)
        elif event.type == "reply" and event.path in self._replies:
            reply = self._replies[event.path]
            # No check judges what the answering agent writes beside a tool call, unless its text is held.
            if event.reply and event.reply.message.calls and self._speakers.is_answering(event.path):
                reply.unsent += reply.answer.feed(reply.draft)
            self._end(reply)
        elif event.type == "abandoned":
            self._withdraw(event.at, event.path)
        elif event.type == "member_started" and event.kind == "agent":
            self._working_agents[event.path] = event.name
            self._publish(Working(event.at, event.name, has_ended=False))
        elif event.type == "member_ended":
            self._end_member(event.at, event.path)
        else:
            return
        self._send_text(event.at)

    def _add_text(self, text: Text) -> None:
        if text.path not in self._replies:
            self._replies[text.path] = _Reply(text.agent, StreamedAnswer(text.tool_names))
        reply = self._replies[text.path]
        if text.is_draft:
            reply.draft += text.text
        else:
            reply.unsent += reply.answer.feed(text.text)

    def _end(self, reply: _Reply) -> None:
        reply.unsent += reply.answer.finish()
        reply.has_ended = True

    def _end_member(self, at: float, path: str) -> None:
        # The text of an agent with checks comes after its reply, so only this says that there is no more.
        for call_path, reply in self._replies.items():
            if parent_path(call_path) == path:
                self._end(reply)
        self._send_text(at)
        if path in self._working_agents:
            self._publish(Working(at, self._working_agents.pop(path), has_ended=True))

    def _withdraw(self, at: float, path: str) -> None:
        self._replies.pop(path, None)
        if path in self._agents_by_sent_path:
            self._publish(Withdrawn(at, path, self._agents_by_sent_path.pop(path)))

    def _send_text(self, at: float) -> None:
        for path, reply in list(self._replies.items()):
            if reply.unsent:
                self._publish(Piece(at, path, reply.agent, reply.unsent, reply.sent_length))
                self._agents_by_sent_path[path] = reply.agent
                reply.sent_length += len(reply.unsent)
                reply.unsent = ""
            if reply.has_ended:
                del self._replies[path]
            elif reply.sent_length:
                return

    def _publish(self, update: Update) -> None:
        self.updates.append(update)
        self._tell_readers()

    def _tell_readers(self) -> None:
        self._has_news.set()
        self._has_news = asyncio.Event()


class Rest(NamedTuple):
    """The part of an answer that a client has not been sent."""

    text: str
    continues_last_reply: bool
    precedes_last_reply: bool = False


def rest_of(answer: str, sent: Collection[str]) -> Rest:
    """Return what an answer adds to the replies that were streamed. It may begin with several of them."""
    if not sent:
        return Rest(answer, continues_last_reply=False)
    *earlier, last = sent
    for text in earlier:
        answer = answer.removeprefix(f"{text}\n\n")
    if answer.startswith(last):
        return Rest(answer.removeprefix(last), continues_last_reply=True)
    before = answer.removesuffix(f"\n\n{last}")
    return Rest(before, continues_last_reply=False, precedes_last_reply=before != answer)
