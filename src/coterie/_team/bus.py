"""`ctx.bus`: messages between the members of a run. It is plain memory, which replay rebuilds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, get_args

from coterie._foundation.errors import TeamError
from coterie._foundation.names import did_you_mean
from coterie._foundation.references import restore_attachments
from coterie._kernel import Kernel, Signal

if TYPE_CHECKING:
    from coterie._team.frame import Frame

MailType = Literal["task", "result", "query", "response", "error", "status"]

_EVERY_MEMBER = None


@dataclass(frozen=True, slots=True)
class Mail:
    """A message on the bus.

    Attributes:
        id: Its id within the run, such as "m3".
        type: One of "task", "result", "query", "response", "error" and "status".
        sender: The name of the member that sent it.
        receiver: The name of the member that it is for.
        content: A JSON value.
        time: When it was sent, in seconds since the epoch.
        reply_to: The id of the message that it answers, if any.
    """

    id: str
    type: MailType
    sender: str
    receiver: str
    content: Any
    time: float
    reply_to: str | None = None


def _copy_of(mail: Mail) -> Mail:
    return replace(mail, content=restore_attachments(deepcopy(mail.content)))


class Mailboxes:
    """The contents of one run's bus."""

    def __init__(self, kernel: Kernel, members: Iterable[str]) -> None:
        self.members = dict.fromkeys(members)  # A dict keeps their order, which a set would not.
        self.log: list[Mail] = []
        self.by_id: dict[str, Mail] = {}
        self.unread: dict[str, list[Mail]] = defaultdict(list)
        self.signals: dict[str | None, Signal] = defaultdict(partial(Signal, kernel))
        self.awaiting_reply: set[str | None] = set()
        """The ids of the messages whose replies are kept for `Bus.ask`."""

    def add_member(self, name: str) -> None:
        self.members[name] = None

    def deliver(self, mail: Mail) -> None:
        self.log.append(mail)
        self.by_id[mail.id] = mail
        self.unread[mail.receiver].append(mail)
        self.signals[mail.receiver].wake()
        self.signals[_EVERY_MEMBER].wake()

    def can_receive(self, mail: Mail) -> bool:
        """Return whether `Bus.receive` may take a message. It may not if `Bus.ask` is waiting for it."""
        return mail.reply_to not in self.awaiting_reply

    def has_mail_for(self, name: str) -> bool:
        return any(self.can_receive(mail) for mail in self.unread[name])


class Bus:
    """Messages between the members of a run.

    Members are addressed by name, and members of the same name share an inbox. Messages are read in the order
    in which they were sent.

    Example:
        ```python
        import asyncio

        from coterie import Context, run_sync


        async def clerk(ctx: Context, task: str) -> None:
            question = await ctx.bus.receive()
            ctx.bus.reply(question, "At noon.")


        async def team(ctx: Context, task: str) -> str:
            _, reply = await asyncio.gather(ctx.run(clerk, task), ctx.bus.ask("clerk", task))
            return reply.content


        print(run_sync(team, "When is high tide?").output)
        ```
    """

    def __init__(self, frame: Frame, *, breaks_deadlock: bool = False) -> None:
        # With `breaks_deadlock`, a wait that nothing can end fails by itself, and the run goes on.
        self._frame = frame
        self._breaks_deadlock = breaks_deadlock

    @property
    def _mailboxes(self) -> Mailboxes:
        self._frame.run_state.kernel.require_team_code()
        return self._frame.run_state.mailboxes

    def add(self, *names: str) -> None:
        """Give an inbox to members that team code will run later, so that messages can wait for them.

        Args:
            *names: The members' names.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                ctx.bus.add("editor")
                return ctx.bus.send("editor", "Keep it short.").id


            print(run_sync(team, "Go.").output)
            ```
        """
        mailboxes = self._mailboxes
        for name in names:
            mailboxes.add_member(str(name))

    def send(self, to: str, content: Any, *, type: MailType = "task", reply_to: str | None = None) -> Mail:
        """Put a message in a member's inbox.

        Args:
            to: The member's name.
            content: Anything that JSON can hold.
            type: One of "task", "result", "query", "response", "error" and "status".
            reply_to: The id of the message that this one answers.

        Returns:
            The message.

        Raises:
            TeamError: If there is no such member, type or message, or JSON cannot hold the content.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                ctx.bus.add("editor")
                return ctx.bus.send("editor", {"words": 200}, type="status").receiver


            print(run_sync(team, "Go.").output)
            ```
        """
        frame = self._frame
        mailboxes = self._mailboxes
        if not isinstance(to, str) or to not in mailboxes.members:
            hint = did_you_mean(str(getattr(to, "name", to)), mailboxes.members)
            raise self._error(f"The bus knows no member named {to!r:.60}. {hint}")
        if reply_to is not None:
            self._find(reply_to)
        content = frame.to_json(content, "A message", strict=True)
        self._check_type(type)
        id = f"m{len(mailboxes.log) + 1}"
        mail = Mail(id, type, frame.name, to, content, frame.run_state.kernel.now, reply_to)
        mailboxes.deliver(mail)
        details = {"id": id, "type": type, "to": to, "reply_to": reply_to}
        frame.note_value(f"{id}, {type} to {to}:", "message", content, details)
        return _copy_of(mail)

    def broadcast(self, content: Any, *, type: MailType = "status") -> list[Mail]:
        """Send a message to every known member but the sender.

        Args:
            content: Anything that JSON can hold.
            type: The type of message, as for `send`.

        Returns:
            The messages, one for each member.

        Raises:
            TeamError: As `send` does.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                ctx.bus.add("writer", "editor")
                return len(ctx.bus.broadcast("The deadline has moved."))


            print(run_sync(team, "Go.").output)
            ```
        """
        others = [name for name in self._mailboxes.members if name != self._frame.name]
        return [self.send(name, content, type=type) for name in others]

    def reply(self, message: Mail | str, content: Any, *, type: MailType | None = None) -> Mail:
        """Answer a message.

        Args:
            message: The message, or its id.
            content: Anything that JSON can hold.
            type: By default a "task" is answered with a "result", and any other message with a "response".

        Returns:
            The reply.

        Raises:
            TeamError: If there is no such message, and as `send` does.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                ctx.bus.send("team", "Count the buoys.")
                return ctx.bus.reply(await ctx.bus.receive(), 12).type


            print(run_sync(team, "Go.").output)
            ```
        """
        original = self._find(message.id if isinstance(message, Mail) else message)
        if not type:
            type = "result" if original.type == "task" else "response"
        return self.send(original.sender, content, type=type, reply_to=original.id)

    async def receive(
        self, *, type: MailType | None = None, sender: str | None = None, timeout: float | None = None
    ) -> Mail:
        """Take the oldest message from this member's inbox, waiting for one if need be.

        Args:
            type: Take only a message of this type.
            sender: Take only a message from this member.
            timeout: The most seconds to wait.

        Returns:
            The message.

        Raises:
            TimeoutError: If none comes in time.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                ctx.bus.send("team", "A note to myself.")
                return (await ctx.bus.receive(timeout=60)).content


            print(run_sync(team, "Go.").output)
            ```
        """
        if type:
            self._check_type(type)
        description = f"a {type or 'message'}"
        if sender:
            description += f" from {sender}"

        def is_wanted(mail: Mail) -> bool:
            return self._mailboxes.can_receive(mail) and _matches(mail, type, sender)

        return await self._take(is_wanted, description, timeout)

    async def ask(
        self, to: str, content: Any, *, type: MailType = "query", timeout: float | None = None
    ) -> Mail:
        """Send a message, and wait for its reply.

        Args:
            to: The member's name.
            content: Anything that JSON can hold.
            type: The type of message, as for `send`.
            timeout: The most seconds to wait.

        Returns:
            The reply.

        Raises:
            TeamError: If the reply is of the type "error", and as `send` does.
            TimeoutError: If no reply comes in time.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                ctx.bus.add("clerk")
                try:
                    return (await ctx.bus.ask("clerk", "Anyone there?", timeout=0.1)).content
                except TimeoutError:
                    return "Nobody answered."


            print(run_sync(team, "Go.").output)
            ```
        """
        question = self.send(to, content, type=type)
        mailboxes = self._mailboxes
        mailboxes.awaiting_reply.add(question.id)
        try:
            description = f"{question.receiver}'s reply to {question.id}"
            reply = await self._take(lambda mail: mail.reply_to == question.id, description, timeout)
        finally:
            # A reply that is still in the inbox can be received from now on.
            mailboxes.awaiting_reply.discard(question.id)
            mailboxes.signals[question.sender].wake()
        if reply.type == "error":
            raise self._error(f"{reply.sender} answered with an error: {reply.content}")
        return reply

    def subscribe(
        self, *, type: MailType | None = None, sender: str | None = None, receiver: str | None = None
    ) -> AsyncIterator[Mail]:
        """Follow the messages from now on, whoever they are for. This takes nothing from any inbox.

        Args:
            type: Follow only messages of this type.
            sender: Follow only messages from this member.
            receiver: Follow only messages to this member.

        Returns:
            An endless async iterator of copies of the messages, in order.

        Example:
            ```python
            from coterie import Context, run_sync


            async def team(ctx: Context, task: str):
                messages = ctx.bus.subscribe(type="status")
                ctx.bus.send("team", "Halfway.", type="status")
                async for message in messages:
                    return message.content


            print(run_sync(team, "Go.").output)
            ```
        """
        mailboxes = self._mailboxes
        if type:
            self._check_type(type)
        signal = mailboxes.signals[_EVERY_MEMBER]
        following = signal.follow(mailboxes.log, len(mailboxes.log), "a message on the bus")
        return (_copy_of(mail) async for mail in following if _matches(mail, type, sender, receiver))

    async def _take(self, is_wanted: Callable[[Mail], bool], description: str, timeout: float | None) -> Mail:
        inbox = self._mailboxes.unread[self._frame.name]
        await self._mailboxes.signals[self._frame.name].wait_until(
            lambda: any(map(is_wanted, inbox)), description, timeout, breaks_deadlock=self._breaks_deadlock
        )
        oldest = next(index for index, mail in enumerate(inbox) if is_wanted(mail))
        return _copy_of(inbox.pop(oldest))

    def _find(self, id: str) -> Mail:
        if not isinstance(id, str) or id not in self._mailboxes.by_id:
            raise self._error(f"There is no message {id!r:.60} to reply to.")
        return self._mailboxes.by_id[id]

    def _check_type(self, type: MailType) -> None:
        if type not in get_args(MailType):
            hint = did_you_mean(str(type), get_args(MailType))
            raise self._error(f"{type!r:.60} is not a type of message. {hint}")

    def _error(self, message: str) -> TeamError:
        return TeamError(message, path=self._frame.path)


def _matches(mail: Mail, type: MailType | None, sender: str | None, receiver: str | None = None) -> bool:
    return type in (None, mail.type) and sender in (None, mail.sender) and receiver in (None, mail.receiver)
