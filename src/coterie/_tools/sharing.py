"""The shared state and the message bus as an agent's tools.

The tools that wait have no time limit. If nothing else in the run can go on, one of the waits ends in an
error, which goes to its agent.

A model is sent each function's name and parameters, and stored runs hold hashes of those, so they are fixed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from coterie._team.bus import Bus, Mail, MailType
from coterie._team.context import Context, frame_of
from coterie._team.state import State
from coterie._types.tool import tool

# A message to this name goes to every member, unless a member has the name.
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


# The shared state


async def read_state(ctx: Context, key: str = "") -> Any:
    state = ctx.state
    if key and key not in state:
        known_keys = ", ".join(state) or "none"
        return f"There is no {key!r} yet. The keys are: {known_keys}."
    keys = [key] if key else list(state)
    return {name: {"value": state[name], "version": state.version(name)} for name in keys}


async def write_state(ctx: Context, key: str, value: Any, expect: int | None = None) -> str:
    version = ctx.state.set(key, value, expect=expect)
    return f"Wrote version {version} of {key}."


async def append_state(ctx: Context, key: str, text: str) -> str:
    if not isinstance(ctx.state.get(key, []), list):
        raise ValueError(f"{key!r} holds something other than a list.")
    items = ctx.state.update(key, lambda earlier: [*earlier, text], [])
    return f"Added item {len(items)} to {key}."


async def wait_for_state(ctx: Context, key: str) -> Any:
    state = State(frame_of(ctx), breaks_deadlock=True)
    return await state.wait(key)


# The message bus


async def send_message(ctx: Context, to: str, text: str, type: MailType = "status") -> str:
    members = frame_of(ctx).run_state.mailboxes.members
    if to == EVERYONE and to not in members:
        sent = ctx.bus.broadcast(text, type=type)
    else:
        sent = [ctx.bus.send(to, text, type=type)]
    receivers = ", ".join(mail.receiver for mail in sent) or "nobody"
    return f"Sent to {receivers}."


async def ask_member(ctx: Context, to: str, question: str) -> Any:
    bus = Bus(frame_of(ctx), breaks_deadlock=True)
    reply = await bus.ask(to, question)
    return reply.content


async def read_messages(ctx: Context, wait: bool = False) -> Any:
    frame = frame_of(ctx)
    bus = Bus(frame, breaks_deadlock=True)
    received = []
    if wait:
        received.append(await bus.receive())
    while frame.run_state.mailboxes.has_mail_for(frame.name):
        received.append(await bus.receive())
    if not received:
        return "There are no messages."
    return [_mail_as_json(mail) for mail in received]


async def reply_to_message(ctx: Context, id: str, text: str) -> str:
    reply = ctx.bus.reply(id, text)
    return f"Sent to {reply.receiver}."


def _mail_as_json(mail: Mail) -> dict[str, Any]:
    return {"id": mail.id, "type": mail.type, "from": mail.sender, "content": mail.content}


# The functions as tools


def _as_tools(*functions: Callable[..., Any]) -> tuple[Callable[..., Any], ...]:
    return tuple(
        tool(function, description=DESCRIPTIONS[function.__name__], team=True) for function in functions
    )


STATE_TOOLS = _as_tools(read_state, write_state, append_state, wait_for_state)
BUS_TOOLS = _as_tools(send_message, ask_member, read_messages, reply_to_message)

# An agent can name a whole set in its `tools`, or a single tool of one.
TOOLS_BY_NAME = {"state": STATE_TOOLS, "bus": BUS_TOOLS}
TOOLS_BY_NAME.update({function.__name__: (function,) for function in STATE_TOOLS + BUS_TOOLS})
