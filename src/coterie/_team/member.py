"""Members: agents, patterns, team functions and plain functions, each of which fits wherever one does."""

from __future__ import annotations

import inspect
import math
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeAlias, TypedDict

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema
from typing_extensions import TypeVar

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.spec import Spec
from coterie._foundation.template import missing_value_message, unknown_placeholder
from coterie._types.budget import Budget, BudgetField
from coterie._types.function import inspect_function
from coterie._types.model import ModelChoice

if TYPE_CHECKING:
    from coterie._team.context import Context
else:
    Context = Any  # that module imports this one, and a user's `Member[T]` must resolve without it

T = TypeVar("T", default=Any)

# To a type checker, an agent or a pattern is a team function too.
AsyncMember: TypeAlias = Callable[[Context, Any], Awaitable[T]] | Callable[[Any], Awaitable[T]]
Member: TypeAlias = AsyncMember[T] | Callable[[Any], T]


KINDS_WITH_INBOX = ("agent", "team")  # kinds of member


def _check_name(name: str) -> str:
    if not (name := " ".join(to_jsonable(name).split())) or len(name) > 100 or not name.isprintable():
        raise ValueError("should be 1 to 100 printable characters.")
    return name


Name = Annotated[str, AfterValidator(_check_name), Field(description="Its name in paths and in prompts.")]


class DeclaredMember(Spec):
    """A member made of fields, which can therefore be checked before it runs: an agent or a pattern."""

    _kind: ClassVar[str]
    name: Name = ""
    description: str = Field(default="", description="What other members are told about it.")
    capabilities: Sequence[str] = Field(default=(), description="What it can do, for patterns that choose.")
    budget: BudgetField = Field(default=None, description="Caps on each use of it, such as 10 calls.")

    @abstractmethod
    async def __call__(self, ctx: Context, task: Any, /) -> Any: ...

    def __hash__(self) -> int:
        return hash(self.name)

    def _check(self, scope: CheckScope) -> None:
        """Raise `ConfigError` for what would fail at run time, here or in any member within."""

    def _max_calls(self, count: Callable[[Any], float]) -> float:
        """The most model calls of one use, given how to `count` those of its own members."""
        return math.inf

    @cached_property
    def _lines(self) -> dict[str, str]:
        """Where each field was written, as "team.yaml:12", if in a file."""
        return {}

    def _field_error(self, field: str, problem: str) -> ConfigError:
        line = self._lines.get(field)
        return ConfigError(f"{f'{line}: ' if line else ''}{self._kind} {self.name!r}: {field}: {problem}")

    def _check_template(self, field: str, template: str, names: Collection[str]) -> None:
        if name := unknown_placeholder(template, names):
            raise self._field_error(field, missing_value_message(name, names))


class CheckScope:
    """What a member can count on where it stands in a team. Checking gathers the models in use."""

    def __init__(self, settings: Collection[str], model: ModelChoice | None) -> None:
        self.settings = frozenset(settings)  # the values that the user set
        self.names = self.settings | {"task", "input"}
        self.asked = self.model = model  # a team file changes `model`, unless the user asked for one
        self.priced = False  # whether a cap in dollars applies here
        self.models: list[tuple[ModelChoice | None, bool]] = []
        self.members: dict[str, None] = {}  # the names of those with an inbox, in order
        self._checked: set[object] = set()  # one member may stand in very many places

    def check(self, member: Member[Any], *names: str) -> None:
        """Check a member that is also given the values `names`. Functions are checked as they run."""
        if kind_of(member) in KINDS_WITH_INBOX:
            self.members[name_of(member)] = None
        if isinstance(member, DeclaredMember):
            outer = self.names, self.priced
            self.names = self.names.union(names)
            self.priced |= isinstance(member.budget, Budget) and member.budget.dollars is not None
            if (seen := (id(member), id(self.model), self.names, self.priced)) not in self._checked:
                self._checked.add(seen)
                member._check(self)
            self.names, self.priced = outer


class PatternFields(TypedDict, total=False):
    """The fields of every pattern, for the constructors that are spelt out for type checkers."""

    name: str
    description: str
    budget: Budget | str | None
    capabilities: Sequence[str]
    brief: int | None
    prompts: dict[str, str]


def max_calls(team: Member[Any]) -> float:
    """The most model calls that a team can make, or infinity where only running it would tell."""
    known: dict[int, tuple[Any, float]] = {}  # holding each member keeps its id its own

    def count(member: Any) -> float:
        if not isinstance(member, DeclaredMember):
            return math.inf if inspect_function(member).takes_context else 0
        if id(member) not in known:
            cap = member.budget.calls if isinstance(member.budget, Budget) else None
            known[id(member)] = member, min(member._max_calls(count), math.inf if cap is None else cap)
        return known[id(member)][1]

    return count(team)


def name_of(member: Any) -> str:
    return member.name if isinstance(member, DeclaredMember) else inspect_function(member).name


def title_of(team: Member[Any]) -> str:
    """Its file's stem, or else its name."""
    return str(getattr(team, "origin", {}).get("title") or name_of(team))


def kind_of(member: Member[Any]) -> str:
    if isinstance(member, DeclaredMember):
        return member._kind
    return "team" if inspect_function(member).takes_context else "function"


def check_member(member: Any) -> Any:
    """Return `member`, or raise ValueError if it cannot be one."""
    if isinstance(member, DeclaredMember):
        return member
    if isinstance(member, list | tuple):
        raise ValueError("should be one member, not a list. Give several one by one, or unpack them with *.")
    try:
        function = inspect_function(member)
    except ConfigError as error:
        raise ValueError(str(error)) from None
    try:
        inspect.Signature(function.parameters).bind("task")
    except TypeError:
        shape = (
            "(ctx, task)" if function.takes_context else "(task), or (ctx: Context, task) as a team function"
        )
        raise ValueError(f"{function.name} cannot be a member unless it takes {shape}.") from None
    return member


# A team file knows from this marker which fields hold members.
MEMBER = WithJsonSchema({"x-coterie": "member"})
AnyMember = Annotated[Callable[..., Any], PlainValidator(check_member), MEMBER]
