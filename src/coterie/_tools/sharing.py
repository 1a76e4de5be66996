"""The shared state and the bus as an agent's tools.

Their waits have no time limit. If nothing else in the run can go on, one ends in an error for its agent.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from coterie._team.bus import Bus, Mail, MailType
from coterie._team.context import Context, frame_of
from coterie._team.state import State
from coterie._types.tool import tool

EVERYONE = "all"

# What a model is told about each tool. Stored runs hold hashes of these texts, so they are fixed.
DESCRIPTIONS = {
    "read_state": "Read the state that your team shares: one key, or with no key all of it.",
    "write_state": (
        "Write a value to the shared state. With `expect`, only if the key is still at that version."
    ),
    "append_state": "Add a text to a list in the shared state, keeping what others have added.",
    "wait_for_state": "Wait until another member has written a key of the shared state, and read it.",
    "send_message": 'Send a message to a member of your team by name, or to "all".',
    "ask_member": "Ask a member of your team by name, and wait for the reply.",
    "read_messages": (
        "Read the messages that have been sent to you. With `wait`, wait for one if there is none."
    ),
    "reply_to_message": "Answer a message that you have read, by its id.",
}


async def read_state(ctx: Context, key: str = "") -> Any:
    if key and key not in ctx.state:
        return f"There is no {key!r} yet. The keys are: {', '.join(ctx.state) or 'none'}."
    return {
        name: {"value": ctx.state[name], "version": ctx.state.version(name)}
        for name in ([key] if key else ctx.state)
    }


async def write_state(ctx: Context, key: str, value: Any, expect: int | None = None) -> str:
    return f"Wrote version {ctx.state.set(key, value, expect=expect)} of {key}."


async def append_state(ctx: Context, key: str, text: str) -> str:
    if not isinstance(ctx.state.get(key, []), list):
        raise ValueError(f"{key!r} holds something other than a list.")
    return f"Added item {len(ctx.state.update(key, lambda items: [*items, text], []))} to {key}."


async def wait_for_state(ctx: Context, key: str) -> Any:
    return await State(frame_of(ctx), breaks_deadlock=True).wait(key)


async def send_message(ctx: Context, to: str, text: str, type: MailType = "status") -> str:
    everyone = to == EVERYONE and to not in frame_of(ctx).run.mailboxes.members
    sent = ctx.bus.broadcast(text, type=type) if everyone else [ctx.bus.send(to, text, type=type)]
    return f"Sent to {', '.join(each.receiver for each in sent) or 'nobody'}."


async def ask_member(ctx: Context, to: str, question: str) -> Any:
    return (await Bus(frame_of(ctx), breaks_deadlock=True).ask(to, question)).content


async def read_messages(ctx: Context, wait: bool = False) -> Any:
    frame = frame_of(ctx)
    bus, read = Bus(frame, breaks_deadlock=True), list[Mail]()
    while (wait and not read) or frame.run.mailboxes.has_mail_for(frame.name):
        read.append(await bus.receive())
    shown = [
        {"id": each.id, "type": each.type, "from": each.sender, "content": each.content} for each in read
    ]
    return shown or "There are no messages."


async def reply_to_message(ctx: Context, id: str, text: str) -> str:
    return f"Sent to {ctx.bus.reply(id, text).receiver}."


def _described(*functions: Callable[..., Any]) -> tuple[Callable[..., Any], ...]:
    return tuple(tool(function, description=DESCRIPTIONS[function.__name__]) for function in functions)


SETS: dict[str, tuple[Callable[..., Any], ...]] = {
    "state": _described(read_state, write_state, append_state, wait_for_state),
    "bus": _described(send_message, ask_member, read_messages, reply_to_message),
}
SETS |= {each.__name__: (each,) for tools in SETS.values() for each in tools}
