"""`Provider` and `Wrapper`, which users subclass to reach any model, or to stand between a run and one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, ClassVar

from coterie._foundation.errors import ConfigError
from coterie._foundation.usage import Usage
from coterie._types.provider import OnText, Reply, Request

if TYPE_CHECKING:
    from coterie._types.model import Model

Complete = Callable[[Request, OnText], Awaitable[tuple[Reply, Usage | None]]]

# While a run calls a wrapper, this has the wrapper and the run's own way to call what it wraps.
passing_on: ContextVar[tuple[Wrapper, Complete] | None] = ContextVar("coterie_passing_on", default=None)


class Provider(ABC):
    """A model that your own code calls. Set `name`, write `complete`, and pass an instance as `model=`.

    Budgets, retries, fallbacks, `forbid_real_calls` and the journal all work around it. One instance may be
    called by many runs at once.

    Attributes:
        name: The model's name in traces and reports. A recorded reply is reused only under the same name.
        price: Dollars for a million tokens, such as `{"input": 1.0, "output": 4.0}`. A budget in dollars
            needs it.
        context_window: How many tokens of prompt and reply the model can hold, if you know.
        inputs: What it takes, of "text", "image" and "pdf". With the last two, a message's `parts` and a tool
            result's `attachments` may hold an `Attachment`. By default it takes only text.
        retries: How often a failed request is sent again. By default it is 7, or 2 with a fallback.
        fallback: The model to use when this one fails: a string, a `Model` or another provider.

    Example:
        ```python
        from coterie import Agent, run_sync
        from coterie.providers import Message, Provider, Reply, Usage


        class Shouter(Provider):
            name = "shouter"

            async def complete(self, request, on_text):
                text = request.messages[-1].text.upper()
                return Reply(Message("assistant", (text,))), Usage(input_tokens=2, output_tokens=2)


        assert run_sync(Agent("echo"), "Hello.", model=Shouter()).output == "HELLO."
        ```
    """

    name: str = ""
    price: Mapping[str, float] | None = None
    context_window: int | None = None
    inputs: Sequence[str] | None = None
    retries: int | None = None
    fallback: str | Model | Provider | None = None

    # A script costs nothing and bills exactly, and an error in it is the test's own.
    _is_scripted: ClassVar[bool] = False

    @abstractmethod
    async def complete(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        """Make one attempt to answer a request. A run calls this for you.

        Args:
            request: What the model is asked. Keep the reply within its `max_tokens`, on which budgets rest.
            on_text: A function to call with each piece of the reply's text, if the model streams.

        Returns:
            The whole reply, and what it used, or None if that is not known. If the usage has a `cost`, that
                is charged in place of the `price`.

        Raises:
            ModelError: If there is no whole reply. Pass `retryable=True` for a failure that may pass, with
                `retry_after` if the server named a wait.
        """


class Wrapper(Provider):
    """A provider that passes each request on to another model. Override `complete` to act before and after.

    It has the name, price, limits, retries and fallbacks of that model, unless you set your own. A request
    that goes to one of those fallbacks passes through the wrapper too.

    Args:
        wrapped: The model: a string such as "openai:gpt-5.5", a `Model` or another provider.

    Raises:
        ConfigError: If `wrapped` is none of those.

    Example:
        ```python
        from coterie import Agent, run_sync
        from coterie.providers import Wrapper
        from coterie.testing import ScriptedModel


        class Logged(Wrapper):
            async def complete(self, request, on_text):
                reply, usage = await super().complete(request, on_text)
                print(request.agent, usage.tokens)
                return reply, usage


        run_sync(Agent("poet"), "Describe the sea.", model=Logged(ScriptedModel("It is wide.")))
        ```
    """

    def __init__(self, wrapped: str | Model | Provider) -> None:
        from coterie._types.model import Model  # That module needs this one.

        if not isinstance(wrapped, str | Model | Provider):
            raise ConfigError(f"A Wrapper takes a model string, a Model or a Provider, not {type(wrapped)}.")
        self.wrapped = wrapped
        self._wrapped_name = wrapped if isinstance(wrapped, str) else wrapped.name
        self.name = self.name or self._wrapped_name

    async def complete(self, request: Request, on_text: OnText) -> tuple[Reply, Usage | None]:
        """Pass a request on to the wrapped model.

        Args:
            request: What the model is asked.
            on_text: A function that is called with each piece of the reply's text.

        Returns:
            The model's reply and its usage, as `Provider.complete` describes.

        Raises:
            ModelError: If the model fails.
        """
        wrapper, complete = passing_on.get() or (None, None)
        if complete and wrapper is self:
            return await complete(request, on_text)
        if isinstance(self.wrapped, Provider):
            return await self.wrapped.complete(request, on_text)
        raise ConfigError(f"{self._wrapped_name} can be called only by a run whose model is this wrapper.")


def own_name(provider: Provider) -> str:
    """Return the name that a provider has set, or "" for a wrapper that takes that of its model."""
    if not isinstance(provider, Wrapper):
        return provider.name
    if not hasattr(provider, "_wrapped_name"):
        raise ConfigError(f"{type(provider).__name__}.__init__ must call super().__init__ with a model.")
    return "" if provider.name == provider._wrapped_name else provider.name
