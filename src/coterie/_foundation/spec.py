"""`Spec`, the frozen pydantic model behind agents, patterns, toolsets, models and budgets.

One list of fields gives a class its constructor, its form in a team file and its JSON Schema.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean


class FieldError(ConfigError):
    """A mistake in one field of a spec.

    Attributes:
        location: The names and indexes that lead to the field. A team file turns them into a line number.
        cause: The message without the name of the spec.
    """

    stored_as = "FieldError"

    def __init__(self, owner: str, location: tuple[str | int, ...], problem: str) -> None:
        field = ".".join(map(str, location))
        self.cause = f"{field}: {problem}" if field else problem
        self.location = location
        super().__init__(f"{owner}: {self.cause}")


class Spec(BaseModel):
    """A frozen, validated description whose constructor reports a mistake as `ConfigError`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
    )

    # These fields may be passed by position. `("*members",)` gathers all such arguments into `members`.
    _positional: ClassVar[tuple[str, ...]] = ()

    # Type checkers must not see this constructor, so that they derive each subclass's from its fields.
    if not TYPE_CHECKING:

        def __init__(self, *args: Any, **fields: Any) -> None:
            cls = type(self)
            if args:
                fields.update(cls._name_arguments(args, fields))
            try:
                super().__init__(**fields)
            except ValidationError as error:
                raise _to_field_error(error, cls, fields.get("name")) from None

    @classmethod
    def _name_arguments(cls, args: tuple[Any, ...], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """Return the constructor's positional arguments by the names of their fields."""
        if cls._positional == ("*members",):
            named = {"members": args}
            has_too_many = False
        else:
            named = dict(zip(cls._positional, args, strict=False))
            has_too_many = len(args) > len(cls._positional)
        if has_too_many or named.keys() & keywords.keys():
            accepted = ", ".join(cls._positional) or "nothing"
            raise ConfigError(f"{cls.__name__} takes {accepted} by position, and each other field by name.")
        return named

    def _step_identity(self) -> Any:
        """Return what decides the result of a step that is one of this object's methods."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickle cannot find a class such as `Agent[Invoice]` by its name, and only type checkers need it.
        cls = self.__pydantic_generic_metadata__["origin"] or type(self)
        return object.__new__, (cls,), self.__getstate__()

    def __getstate__(self) -> dict[Any, Any]:
        """Leave cached properties out of a pickle. They hold such things as classes that have no name."""
        state = super().__getstate__()
        fields = type(self).model_fields
        return state | {"__dict__": {name: value for name, value in vars(self).items() if name in fields}}

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Return a copy, with the fields in `update` replaced. As in pydantic, those are not validated."""
        copy = super().model_copy(update=update, deep=deep)
        # Cached properties are dropped, since they were worked out from the old fields.
        for name in copy.__dict__.keys() - type(self).model_fields.keys():
            del copy.__dict__[name]
        return copy


def _to_field_error(error: ValidationError, cls: type[Spec], name: object) -> FieldError:
    """Return the most useful of pydantic's complaints about a spec, in plain words."""
    problems = error.errors()
    # A misspelt field is also a missing one, and the spelling is the more useful news.
    unknown_fields = [problem for problem in problems if problem["type"] == "extra_forbidden"]
    problem = unknown_fields[0] if unknown_fields else problems[0]
    owner = cls.__name__
    if isinstance(name, str):
        owner += f" {name!r}"
    return FieldError(owner, problem["loc"], _describe_problem(problem, cls))


def _describe_problem(problem: ErrorDetails, cls: type[Spec]) -> str:
    match problem["type"]:
        case "extra_forbidden":
            field = str(problem["loc"][-1])
            return f"no such field. {did_you_mean(field, cls.model_fields)}"
        case "missing":
            return "is required."
        case "too_short" | "string_too_short":
            min_length = problem.get("ctx", {}).get("min_length", 1)
            if min_length == 1:
                return "should not be empty."
            return f"needs at least {min_length}."
        case "value_error":
            return problem["msg"].removeprefix("Value error, ")
        case _:
            message = problem["msg"].replace("Input should", "should").replace("valid tuple", "list")
            expectation = message.partition(", unable")[0]
            return f"{expectation}, not {problem['input']!r:.60}."
