"""`ctx.bus`: messages between the members of a run. It is plain memory, which replay rebuilds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, get_args

from coterie._foundation.errors import TeamError
from coterie._foundation.names import did_you_mean
from coterie._kernel import Kernel, Signal

if TYPE_CHECKING:
    from coterie._team.context import Context

Kind = Literal["task", "result", "query", "response", "error", "status"]


@dataclass(frozen=True, slots=True)
class Mail:
    """A message on the bus. `time` is in seconds since the epoch, and `reply_to` is another's `id`."""

    id: str
    type: Kind
    sender: str
    receiver: str
    content: Any
    time: float
    reply_to: str | None = None


class Mailboxes:
    def __init__(self, kernel: Kernel, members: Iterable[str]) -> None:
        self.members = dict.fromkeys(members)
        self.log: list[Mail] = []
        self.by_id: dict[str, Mail] = {}
        self.unread: dict[str, list[Mail]] = defaultdict(list)
        self.signals: dict[str | None, Signal] = defaultdict(partial(Signal, kernel))  # None is anyone's
        self.asked: set[str | None] = set()  # the replies to these are kept for `ask`


class Bus:
    """Members are addressed by name, and those of one name share an inbox. Content is a JSON value.

    A message has an `id`, `type`, `sender`, `receiver`, `content`, `time` and `reply_to`. Its type is one of
    task, result, query, response, error and status. Messages are read in the order in which they were sent.
    """

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx

    @property
    def _post(self) -> Mailboxes:
        self._ctx._shared.kernel.require_team_code()
        return self._ctx._shared.post

    def add(self, *names: str) -> None:
        """Make members known that team code will run later, so that messages can wait for them."""
        self._post.members.update(dict.fromkeys(map(str, names)))

    def send(self, to: str, content: Any, *, type: Kind = "task", reply_to: str | None = None) -> Mail:
        """Put a message in a member's inbox. Raises `TeamError` if no member has that name."""
        ctx, post = self._ctx, self._post
        if not isinstance(to, str) or to not in post.members:
            hint = did_you_mean(str(getattr(to, "name", to)), post.members)
            raise TeamError(f"The bus knows no member named {to!r:.60}. {hint}", path=ctx.path)
        if reply_to is not None:
            self._sent(reply_to)
        content = ctx._json(content, "A message", strict=True)
        id = f"m{len(post.log) + 1}"
        mail = Mail(id, self._kind(type), ctx._name, to, content, ctx._shared.kernel.now, reply_to)
        post.log.append(mail)
        post.by_id[id] = mail
        post.unread[to].append(mail)
        post.signals[to].wake()
        post.signals[None].wake()
        ctx._report("message", f"{id}, {type} to {to}:", content, id=id, type=type, to=to, reply_to=reply_to)
        return deepcopy(mail)

    def broadcast(self, content: Any, *, type: Kind = "status") -> list[Mail]:
        """Send a message to every known member but the sender."""
        return [self.send(name, content, type=type) for name in self._others()]

    def reply(self, message: Mail | str, content: Any, *, type: Kind | None = None) -> Mail:
        """Answer a message, or its id: by default a task with a result, and any other with a response."""
        asked = self._sent(message.id if isinstance(message, Mail) else message)
        usual: Kind = "result" if asked.type == "task" else "response"
        return self.send(asked.sender, content, type=type or usual, reply_to=asked.id)

    async def receive(
        self, *, type: Kind | None = None, sender: str | None = None, timeout: float | None = None
    ) -> Mail:
        """Take the oldest message from the inbox, or the oldest of a type or sender. Raises TimeoutError."""
        kind = type and self._kind(type)
        what = f"a {kind or 'message'}{f' from {sender}' if sender else ''}"
        return await self._take(lambda mail: self._is_free(mail) and _fits(mail, kind, sender), what, timeout)

    async def ask(self, to: str, content: Any, *, type: Kind = "query", timeout: float | None = None) -> Mail:
        """Send a message and wait for its reply. Raises `TeamError` if that is an error, or TimeoutError."""
        return await self._ask(self.send(to, content, type=type), timeout)

    def subscribe(
        self, *, type: Kind | None = None, sender: str | None = None, receiver: str | None = None
    ) -> AsyncIterator[Mail]:
        """A copy of every message from now on, whoever it is for. It takes nothing from any inbox."""
        post, kind = self._post, type and self._kind(type)
        return (
            deepcopy(mail)
            async for mail in post.signals[None].follow(post.log, len(post.log), "a message on the bus")
            if _fits(mail, kind, sender) and receiver in (None, mail.receiver)
        )

    async def _ask(self, asked: Mail, timeout: float | None, yields: bool = False) -> Mail:
        post = self._post
        post.asked.add(asked.id)
        try:
            what = f"{asked.receiver}'s reply to {asked.id}"
            reply = await self._take(lambda mail: mail.reply_to == asked.id, what, timeout, yields)
        finally:
            post.asked.discard(asked.id)
            post.signals[asked.sender].wake()
        if reply.type == "error":
            raise TeamError(f"{reply.sender} answered with an error: {reply.content}", path=self._ctx.path)
        return reply

    async def _take(self, wanted: Any, what: str, timeout: float | None, yields: bool = False) -> Mail:
        name = self._ctx._name
        inbox = self._post.unread[name]
        await self._post.signals[name].until(lambda: any(map(wanted, inbox)), what, timeout, yields=yields)
        return deepcopy(inbox.pop(next(index for index, mail in enumerate(inbox) if wanted(mail))))

    def _is_free(self, mail: Mail) -> bool:
        return mail.reply_to not in self._post.asked

    def _others(self) -> list[str]:
        return [name for name in self._post.members if name != self._ctx._name]

    def _sent(self, id: str) -> Mail:
        if not isinstance(id, str) or id not in self._post.by_id:
            raise TeamError(f"There is no message {id!r:.60} to reply to.", path=self._ctx.path)
        return self._post.by_id[id]

    def _kind(self, type: Kind) -> Kind:
        if type not in get_args(Kind):
            hint = did_you_mean(str(type), get_args(Kind))
            raise TeamError(f"{type!r:.60} is not a type of message. {hint}", path=self._ctx.path)
        return type


def _fits(mail: Mail, type: Kind | None, sender: str | None) -> bool:
    return type in (None, mail.type) and sender in (None, mail.sender)
