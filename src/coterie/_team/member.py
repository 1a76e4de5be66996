"""Members: agents, patterns, team functions and plain functions. Each fits wherever any other does."""

from __future__ import annotations

import inspect
import math
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, TypeAlias, cast

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema
from typing_extensions import TypeVar

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._foundation.spec import Spec
from coterie._foundation.template import missing_value_message, unknown_placeholder
from coterie._store.defaults import CURRENT_DEFAULTS, Defaults
from coterie._team.toolset import Toolset
from coterie._types.budget import Budget, BudgetField
from coterie._types.function import inspect_function
from coterie._types.model import Model, ModelChoice

if TYPE_CHECKING:
    from coterie._team.context import Context
else:
    # That module imports this one, and a user's `Member[T]` must be resolvable at run time without it.
    Context = Any

T = TypeVar("T", default=Any)

# To a type checker, an agent or a pattern is a team function too.
AsyncMember: TypeAlias = Callable[[Context, Any], Awaitable[T]] | Callable[[Any], Awaitable[T]]
Member: TypeAlias = AsyncMember[T] | Callable[[Any], T]
"""Anything that can be run on a task: an agent, a pattern, a team function or a plain function.

Use it in annotations. `Member[T]` is a member whose output is a `T`.
"""

KINDS_WITH_INBOX = ("agent", "team")
MAX_NAME_LENGTH = 100


def _check_name(name: str) -> str:
    name = " ".join(to_jsonable(name).split())
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable():
        raise ValueError(f"should be 1 to {MAX_NAME_LENGTH} printable characters.")
    return name


Name = Annotated[str, AfterValidator(_check_name), Field(description="Its name in paths and in prompts.")]


class TeamDefaults(NamedTuple):
    """What a member brings to a run of which it is the whole team. So far, only a team file brings any."""

    budget: Budget | None = None
    """The run's budget, unless the caller gives one."""
    models: Mapping[str, Model] = MappingProxyType({})
    """The models that can be asked for by a name of their own."""
    origin: Mapping[str, Any] = MappingProxyType({})
    """Where the team came from. It is stored with the run."""
    inner: Member[Any] | None = None
    """The member that does the work, if this one only wraps it."""
    make_deps: Callable[[Any], Any] | None = None
    """What builds the run's `deps` from its summary, if the caller gives neither."""

    def without_budget(self, team: Member[Any]) -> Member[Any]:
        """Return the team without the budget that has become the run's.

        A run's budget pauses the run, where the same budget on a member would fail it.
        """
        if self.budget and isinstance(team, DeclaredMember):
            return team.model_copy(update={"budget": None})
        return team


_NO_DEFAULTS = TeamDefaults()


class DeclaredMember(Spec):
    """A member that is made of fields, and so can be checked before it runs: an agent or a pattern.

    The methods with an underscore are Coterie's own interface to members, which users do not see.
    """

    _kind: ClassVar[str]

    name: Name = ""
    description: str = Field(default="", description="What other members are told about it.")
    capabilities: Sequence[str] = Field(default=(), description="What it can do, for patterns that choose.")
    budget: BudgetField = Field(default=None, description="Caps on each use of it, such as 10 calls.")

    @abstractmethod
    async def __call__(self, ctx: Context, task: Any, /) -> Any:
        """Do the member's work. Team code does not call this, but `ctx.run`."""

    def __hash__(self) -> int:
        return hash(self.name)

    def _shows_task_to_members(self) -> bool:
        """Return whether each of its members is sure to be run, and to be shown the task that it is given."""
        return False

    def _check(self, scope: CheckScope) -> None:
        """Raise `ConfigError` for whatever would fail at run time, here or in any member within."""

    def _note_task_reader(self, scope: CheckScope) -> None:
        """Add an agent to the scope's `task_readers`, if its prompt shows the task."""

    def _check_settings(self, defaults: Defaults) -> None:
        """Raise `ConfigError` for fields that a run with these defaults does not accept.

        It is called before a run, and again as the member starts, since a team function hides its members.
        """

    def _max_calls(self, count: Callable[[Any], float]) -> float:
        """Return the most model calls that one use makes, given a way to `count` those of its members."""
        return math.inf

    def _defaults(self) -> TeamDefaults:
        return _NO_DEFAULTS

    @cached_property
    def _lines(self) -> dict[str, str]:
        """Where each field was written, such as "team.yaml:12", if the member comes from a file."""
        return {}

    def _field_error(self, field: str, problem: str) -> ConfigError:
        message = f"{self._kind} {self.name!r}: {field}: {problem}"
        line = self._lines.get(field)
        return ConfigError(f"{line}: {message}" if line else message)

    def _check_template(self, field: str, template: str, names: Collection[str]) -> None:
        """Raise `ConfigError` if a field's template has a placeholder that is not among `names`."""
        unknown = unknown_placeholder(template, names)
        if unknown:
            raise self._field_error(field, missing_value_message(unknown, names))


class CheckScope:
    """What a member can count on where it stands in a team, for checking the team before it runs.

    As the check walks the team, it also gathers the models and the inboxes that the team needs.
    """

    def __init__(
        self, user_values: Collection[str], model: ModelChoice | None, defaults: Defaults = CURRENT_DEFAULTS
    ) -> None:
        self.defaults = defaults
        """The defaults of the run that the team is checked for."""
        self.user_values = frozenset(user_values)
        """The names of the values that the user set."""
        self.names = self.user_values | {"task", "input"}
        """The names that a prompt here can use."""
        self.asked = model
        """The model that the user asked for."""
        self.model = model
        """The model of an agent here that has none of its own. A team file may supply it."""
        self.priced = False
        """Whether a cap in dollars applies here."""
        self.models: list[tuple[ModelChoice | None, bool]] = []
        """Each agent's model, and whether a cap in dollars applies to it."""
        self.sees_task = True
        """Whether a member here is sure to be run, and to be shown the run's task."""
        self.task_readers: list[tuple[str, ModelChoice | None]] = []
        """The name and the model of each agent of which that is true."""
        self.members: dict[str, None] = {}
        """The names of the members that have an inbox, in order."""
        self.has_personal_memory = False
        """Whether some agent has a memory that names no scope, and so belongs to the run's `user`."""
        self.has_team_functions = False
        """Whether some member is a team function."""
        self.may_refuse_input = False
        """Whether some agent has `input_checks`, or some member is a plain function, which may be a guard."""
        self.needs_deps = ""
        """The name of a tool or a step that cannot work without deps."""
        self.overrides: Mapping[str, Mapping[str, Any]] = {}
        """The run's overrides, which the team that is checked has been given already."""
        self.folders: list[Path] = []
        """The folders that agents read through `Files`."""
        self.toolsets: dict[int, Toolset] = {}
        """The agents' toolsets, by their `id`."""
        self._checked: set[object] = set()

    def check(self, member: Member[Any], *names: str) -> None:
        """Check a member that is also given the values `names`. A function is checked only as it runs."""
        if kind_of(member) in KINDS_WITH_INBOX:
            self.members[name_of(member)] = None
        if not isinstance(member, DeclaredMember):
            if kind_of(member) == "team":
                self.has_team_functions = True
            else:
                self.may_refuse_input = True
            if inspect_function(member).needs_deps:
                self.needs_deps = name_of(member)
            return
        outer_names = self.names
        outer_priced = self.priced
        self.names = self.names.union(names)
        if isinstance(member.budget, Budget) and member.budget.dollars is not None:
            self.priced = True
        # One member may stand in very many places, so it is checked once for each distinct situation.
        situation = (id(member), id(self.model), self.names, self.priced, self.sees_task)
        saw_task = self.sees_task
        if situation not in self._checked:
            self._checked.add(situation)
            member._check_settings(self.defaults)
            if self.sees_task:
                member._note_task_reader(self)
            self.sees_task = saw_task and member._shows_task_to_members()
            member._check(self)
        self.sees_task = saw_task
        self.names = outer_names
        self.priced = outer_priced


def name_of(member: Any) -> str:
    if isinstance(member, DeclaredMember):
        return member.name
    return inspect_function(member).name


def kind_of(member: Member[Any]) -> str:
    """Return "agent", "human" or a pattern's name, or "team" for a team function, or "function"."""
    if isinstance(member, DeclaredMember):
        return member._kind
    return "team" if inspect_function(member).takes_context else "function"


def defaults_of(team: Member[Any]) -> TeamDefaults:
    return team._defaults() if isinstance(team, DeclaredMember) else _NO_DEFAULTS


def title_of(team: Member[Any]) -> str:
    """Return what a whole team is called: the stem of its file, or else its name."""
    return str(defaults_of(team).origin.get("title") or name_of(team))


def number_unnamed(members: Sequence[T]) -> tuple[T, ...]:
    """Return the members, with a name such as "pipeline_2" for each unnamed pattern whose name is taken."""
    taken = {name_of(member) for member in members if callable(member) and not _is_unnamed(member)}
    numbered = []
    for member in members:
        if isinstance(member, DeclaredMember) and _is_unnamed(member):
            renamed = _with_free_name(member, taken)
            taken.add(renamed.name)
            numbered.append(cast(T, renamed))
        else:
            numbered.append(member)
    return tuple(numbered)


def _is_unnamed(member: Any) -> bool:
    inner = defaults_of(member).inner or member
    return isinstance(inner, DeclaredMember) and "name" not in inner.model_fields_set


def _with_free_name(member: DeclaredMember, taken: Collection[str]) -> DeclaredMember:
    if member.name not in taken:
        return member
    number = 2
    while f"{member.name}_{number}" in taken:
        number += 1
    renamed = member.model_copy(update={"name": f"{member.name}_{number}"})
    renamed._lines.update(member._lines)
    return renamed


def has_personal_memory(team: Member[Any], user_values: Collection[str]) -> bool:
    """Return whether a team is seen to have a memory that belongs to the run's `user`."""
    scope = CheckScope([*user_values, "user"], None)
    with suppress(ConfigError):  # The check before a run reports that.
        scope.check(team)
    return scope.has_personal_memory


def max_calls(team: Member[Any]) -> float:
    """Return the most model calls that a team can make, or infinity if only running it would tell."""
    known: dict[int, tuple[Any, float]] = {}  # Holding each member keeps its id from being used again.

    def count(member: Any) -> float:
        if not isinstance(member, DeclaredMember):
            return math.inf if inspect_function(member).takes_context else 0
        if id(member) not in known:
            calls = member._max_calls(count)
            if isinstance(member.budget, Budget) and member.budget.calls is not None:
                calls = min(calls, member.budget.calls)
            known[id(member)] = (member, calls)
        return known[id(member)][1]

    return count(team)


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
        shape = "(task), or (ctx: Context, task) as a team function"
        if function.takes_context:
            shape = "(ctx, task)"
        raise ValueError(f"{function.name} cannot be a member unless it takes {shape}.") from None
    return member


# A team file knows by this marker which fields hold members.
MEMBER_MARKER = WithJsonSchema({"x-coterie": "member"})
AnyMember = Annotated[Callable[..., Any], PlainValidator(check_member), MEMBER_MARKER]
