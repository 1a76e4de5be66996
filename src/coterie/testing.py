"""Tools for testing teams: a model that follows a script, recordings, and a ban on real models."""

from __future__ import annotations

import inspect
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeAlias

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError, ModelError
from coterie._foundation.jsonvalue import encode_json, to_jsonable
from coterie._foundation.usage import Usage
from coterie._providers import ProviderRegistry
from coterie._providers.recorder import Recorder
from coterie._types.media import INPUTS
from coterie._types.messages import Message, ToolCall
from coterie._types.own_provider import Provider
from coterie._types.provider import OnText, Reply, Request

__all__ = ["Request", "ScriptedModel", "call", "cut", "forbid_real_calls", "recording"]

# A reply may be any object. Naming this type beside `object` tells a type checker what a lambda is given.
_ReplyFunction: TypeAlias = Callable[[Request], object]


class ScriptedModel(Provider):
    """A model that gives the replies that you wrote. Pass it wherever a model is asked for.

    Each reply of a script is one of these:

    - Text, or any other value, which is sent as JSON.
    - A `call`, or a list of calls to make in one turn.
    - A `cut`.
    - A `ModelError`, which is raised.
    - A function, sync or async, from the `Request` to one of the above. A function that comes last in its
      script answers every later request too.

    A request past the end of its script raises `ConfigError`. Calls are free, and count one token a word.
    It takes pictures and PDFs. Set its `inputs` to `["text"]` to stand in for a model that does not.

    Args:
        *replies: The script for every agent that has none of its own, in the order of the requests.
        **by_agent: A script for the agent of that name: a list of replies, or a single one.

    Attributes:
        requests: Every `Request` that the model has received, in order.

    Example:
        ```python
        from coterie import Agent, Pipeline, run_sync
        from coterie.testing import ScriptedModel

        team = Pipeline(Agent("writer", "Write a slogan."), Agent("editor", "Shorten it."))
        model = ScriptedModel(writer="Tea is good for you.", editor="Drink tea.")

        assert run_sync(team, "Tea", model=model).output == "Drink tea."
        assert "Tea is good for you." in model.requests[-1].messages[-1].text
        ```
    """

    name = "scripted"
    # With a price, a team can be tested under a budget in dollars.
    price = MappingProxyType({"input": 0.0, "output": 0.0})
    inputs: Sequence[str] | None = INPUTS
    retries = 0
    _is_scripted = True

    def __init__(
        self,
        /,
        *replies: _ReplyFunction | object,
        **by_agent: _ReplyFunction | list[_ReplyFunction | object] | object,
    ) -> None:
        self.requests: list[Request] = []
        self._shared_script: deque[Any] = deque(replies)
        self._scripts_by_agent: dict[str, deque[Any]] = {}
        for agent, script in by_agent.items():
            entries = script if isinstance(script, list) else [script]
            self._scripts_by_agent[agent] = deque(entries)

    async def complete(self, request: Request, on_text: OnText) -> tuple[Reply, Usage]:
        """Answer a request with the next reply of its agent's script. A run calls this for you.

        Args:
            request: What the model is asked.
            on_text: A function that is called once with the reply's text, if it has any.

        Returns:
            The reply, cut short if it has more words than the request's `max_tokens`, and its usage.

        Raises:
            ConfigError: If the script has no reply left.
        """
        self.requests.append(request)
        entry = self._next_entry(request.agent)
        try:
            if callable(entry):
                entry = entry(request)
            if inspect.isawaitable(entry):
                entry = await entry
            if isinstance(entry, BaseException):
                raise entry
        except ModelError as error:
            # A scripted failure stands for a request that was rejected, unless it says what it used.
            error.usage = error.usage or Usage(calls=1)
            raise

        reply = _to_reply(entry, turn=len(request.messages))
        if request.max_tokens:
            words = reply.message.text.split()
            if len(words) > request.max_tokens:
                reply = cut(" ".join(words[: request.max_tokens]))
        text = reply.message.text
        if text:
            on_text(text)
        output_tokens = len(text.split()) + len(reply.message.calls)
        return reply, Usage(calls=1, input_tokens=_count_words(request), output_tokens=output_tokens)

    def _next_entry(self, agent: str) -> Any:
        script = self._scripts_by_agent.get(agent, self._shared_script)
        if not script:
            raise ConfigError(f"The script has no reply left for {agent} (request {len(self.requests)}).")
        if len(script) == 1 and callable(script[0]):
            return script[0]
        return script.popleft()


def _to_reply(entry: Any, turn: int) -> Reply:
    """Return a script's entry as a reply. `turn` makes the ids of its calls unique in the conversation."""
    if isinstance(entry, Reply):
        return entry
    if isinstance(entry, str):
        return Reply(Message("assistant", (to_jsonable(entry),)))
    parts = list(entry) if isinstance(entry, list) else [entry]
    if not any(isinstance(part, ToolCall) for part in parts):
        return Reply(Message("assistant", (encode_json(entry).decode(),)))
    for index, part in enumerate(parts):
        if isinstance(part, ToolCall):
            parts[index] = replace(part, id=f"call_{turn}_{index}")
    return Reply(Message("assistant", tuple(parts)))


def _count_words(request: Request) -> int:
    in_messages = sum(len(message.text.split()) for message in request.messages)
    return len(request.system.split()) + in_messages


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """Script a reply that calls a tool.

    Args:
        tool: The name of the tool.
        **arguments: The arguments to call it with.

    Returns:
        A reply to give to `ScriptedModel`.

    Raises:
        ValueError: If an argument cannot be written as JSON.

    Example:
        ```python
        from coterie import Agent, run_sync
        from coterie.testing import ScriptedModel, call


        def add(a: int, b: int) -> int:
            return a + b


        model = ScriptedModel(call("add", a=2, b=3), "It is 5.")
        run_sync(Agent("clerk", "Do sums.", tools=[add]), "What is 2 + 3?", model=model)
        assert model.requests[-1].messages[-1].results[0].text == "5"
        ```
    """
    return ToolCall(id="", name=tool, arguments=encode_json(arguments).decode())


def cut(text: str) -> Reply:
    """Script a reply that the cap on tokens cut short.

    Args:
        text: What the model wrote before it was stopped.

    Returns:
        A reply to give to `ScriptedModel`.

    Example:
        ```python
        from coterie import Agent, OutputError, run_sync
        from coterie.testing import ScriptedModel, cut

        model = ScriptedModel(lambda request: cut("The sea is"))
        try:
            run_sync(Agent("poet", "Answer in one line."), "Describe the sea.", model=model)
        except OutputError as error:
            print(error)
        ```
    """
    return Reply(Message("assistant", (text,)), cut=True)


@contextmanager
def forbid_real_calls() -> Iterator[None]:
    """Make any run that would call a real model raise `ConfigError`, in every thread, within a `with` block.

    A `ScriptedModel` still answers. Use this in a fixture, so that no test can spend money by mistake.

    Example:
        ```python
        from coterie import Agent, run_sync
        from coterie.testing import ScriptedModel, forbid_real_calls

        poet = Agent("poet", "Answer in one line.")
        with forbid_real_calls():
            run = run_sync(poet, "Describe the sea.", model=ScriptedModel("It is wide."))
        assert run.output == "It is wide."
        ```
    """
    ProviderRegistry.real_calls_forbidden += 1
    try:
        yield
    finally:
        ProviderRegistry.real_calls_forbidden -= 1


@contextmanager
def recording(path: str | os.PathLike[str]) -> Iterator[None]:
    """Record the model calls of a `with` block in a file, and from then on answer them from that file.

    A replay needs no key and costs nothing, while your tools run for real. With COTERIE_RECORD=1, the calls
    that the file lacks are made, and it is written again.

    Args:
        path: The file, which is JSON. If it does not exist, the real models are called.

    Raises:
        ConfigError: If a request is not in the file, or a call in the file is not made. The message shows how
            the request differs.

    Example:
        ```python
        from coterie import Agent, run_sync
        from coterie.testing import recording

        for attempt in ("recorded", "replayed"):
            with recording("poem.json"):
                print(run_sync(Agent("poet"), "Describe the sea.").output)
        ```
    """
    if ProviderRegistry.recorder:
        raise ConfigError("A recording is open already, and a process can have only one at a time.")
    may_record = read_setting("COTERIE_RECORD").lower() not in ("", "0", "false", "no", "off")
    recorder = Recorder(Path(path).absolute(), may_record=may_record)
    ProviderRegistry.recorder = recorder
    has_failed = True
    try:
        yield
        has_failed = False
    finally:
        ProviderRegistry.recorder = None
        recorder.finish(has_failed=has_failed)
