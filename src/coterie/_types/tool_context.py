"""`ToolContext`: what a tool can use beside its arguments."""

from __future__ import annotations

from copy import deepcopy
from typing import Any, Generic, NamedTuple, cast

from typing_extensions import TypeVar

from coterie._foundation.errors import ConfigError
from coterie._foundation.redaction import redact_value
from coterie._types.events import StepEnded
from coterie._types.tool_state import (
    CARRIED_LABEL,
    SharedValues,
    ToolState,
    as_recordable,
    hash_of,
    take_uses,
)

D = TypeVar("D", covariant=True, default=Any)

HOW_TO_GIVE_DEPS = "Pass deps=, or name a function that makes them with make_deps or --make-deps."


class ToolContext(Generic[D]):
    """The caller's `deps`, and the run's shared state, for one call of a tool.

    Give a tool or a step a parameter of this type. The model is not told of that parameter. The function,
    sync or async, is a recorded step like any other, so it may do any I/O and runs once.

    With `ToolContext[Deps]`, a run that has no `deps` is refused before any call.

    Args:
        deps: For calling a tool yourself, as in a test. Its state then begins empty.

    Attributes:
        state: The run's shared state, with `state[key]`, `get`, `set`, `update` and `keys`. Its writes are
            recorded with the result, and a rerun reuses that only if what it read is unchanged.

    Example:
        ```python
        from dataclasses import dataclass

        from coterie import Agent, ToolContext, run_sync
        from coterie.testing import ScriptedModel, call


        @dataclass
        class Deps:
            orders: dict[str, str]


        def status(call: ToolContext[Deps], order: str) -> str:
            call.state["order"] = order
            return call.deps.orders[order]


        clerk = Agent("clerk", "Help with orders.", tools=[status])
        model = ScriptedModel(call("status", order="A1"), "It has been shipped.")
        print(run_sync(clerk, "Where is A1?", model=model, deps=Deps({"A1": "shipped"})).output)
        ```
    """

    def __init__(self, deps: D | None = None) -> None:
        self.state = ToolState(SharedValues({}, {}), "")
        self._deps = deps
        self._carried: Any = None
        self._to_carry: list[Any] = []

    @property
    def deps(self) -> D:
        """What the run's caller passed as `deps`, or what `make_deps` built. It is never stored."""
        return cast(D, self._deps)

    @property
    def carried(self) -> Any:
        """What this tool passed to `carry` in an earlier turn of the chat, or None."""
        self.state._reads.setdefault(CARRIED_LABEL, hash_of(self._carried))
        return deepcopy(self._carried)

    def carry(self, value: Any) -> None:
        """Keep a value for the chat's later turns, where this agent's same tool reads it as `carried`.

        Args:
            value: Anything that JSON can hold.

        Raises:
            ConfigError: If JSON cannot hold it.

        Example:
            ```python
            from coterie import ToolContext, run_sync


            def count_turns(call: ToolContext, message: str) -> int:
                turns = (call.carried or 0) + 1
                call.carry(turns)
                return turns


            run_sync(count_turns, "Hello.", chat="ada")
            print(run_sync(count_turns, "Again.", chat="ada").output)
            ```
        """
        self._to_carry = [as_recordable(value, "What is carried")]


class Surroundings(NamedTuple):
    """What team code lends to a step that takes a `ToolContext`."""

    shared: SharedValues
    carried: Any

    def make_context(self, path: str, deps: Any) -> ToolContext[Any]:
        context = ToolContext(deps)
        context.state = ToolState(self.shared, path)
        context._carried = self.carried
        return context

    def changed_reads(self, earlier: StepEnded) -> list[str]:
        """Return the name of each thing that an earlier call read, and that is different now."""
        return self.shared.changed_reads(earlier.reads, self.carried)


def record_uses(context: ToolContext[Any], outcome: StepEnded) -> None:
    """Move into a step's outcome what its function has read, written and carried so far."""
    outcome.reads, writes = take_uses(context.state)
    outcome.writes = redact_value(writes)
    outcome.carried = redact_value(context._to_carry)
    context._to_carry = []


def missing_deps_error(function_name: str) -> ConfigError:
    return ConfigError(f"{function_name} needs deps, and this run has none. {HOW_TO_GIVE_DEPS}")
