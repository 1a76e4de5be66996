"""Frozen, validated descriptions: one field list gives a constructor, its YAML and its JSON Schema."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean


class FieldError(ConfigError):
    """A mistake in one field of a spec. A team file turns `location` into a line."""

    stored_as = "FieldError"

    def __init__(self, owner: str, location: tuple[str | int, ...], problem: str) -> None:
        where = ".".join(map(str, location))
        self.cause = f"{where}: {problem}" if where else problem
        self.location = location
        super().__init__(f"{owner}: {self.cause}")


class Spec(BaseModel):
    """Takes the fields in `_positional` by position, and reports mistakes as `ConfigError`."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
    )
    _positional: ClassVar[tuple[str, ...]] = ()

    if not TYPE_CHECKING:  # type checkers derive each constructor from its fields

        def __init__(self, *args: Any, **fields: Any) -> None:
            cls = type(self)
            if cls._positional == ("*members",):
                given, args = {"members": args} if args else {}, ()
            else:
                given = dict(zip(cls._positional, args, strict=False))
            if len(args) > len(cls._positional) or given.keys() & fields.keys():
                takes = ", ".join(cls._positional) or "nothing"
                raise ConfigError(f"{cls.__name__} takes {takes} by position, and each other field by name.")
            fields.update(given)
            owner = cls.__name__
            if isinstance(fields.get("name"), str):
                owner += f" {fields['name']!r}"
            try:
                super().__init__(**fields)
            except ValidationError as error:
                raise _explain(owner, cls, error) from None

    def _step_identity(self) -> Any:
        """Return what decides the result of a step that is one of this object's methods."""
        return self

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        copy = super().model_copy(update=update, deep=deep)
        for name in copy.__dict__.keys() - type(self).model_fields.keys():
            del copy.__dict__[name]  # cached properties were worked out from the old fields
        return copy


def _explain(owner: str, cls: type[Spec], error: ValidationError) -> FieldError:
    # A misspelt field is also a missing one, and the spelling is the more useful news.
    first = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
    location = first["loc"]
    if first["type"] == "extra_forbidden":
        return FieldError(
            owner, location, f"no such field. {did_you_mean(str(location[-1]), cls.model_fields)}"
        )
    if first["type"] == "missing":
        return FieldError(owner, location, "is required.")
    if first["type"] in ("too_short", "string_too_short"):
        least = first.get("ctx", {}).get("min_length", 1)
        return FieldError(
            owner, location, "should not be empty." if least == 1 else f"needs at least {least}."
        )
    if first["type"] == "value_error":
        return FieldError(owner, location, first["msg"].removeprefix("Value error, "))
    problem = first["msg"].replace("Input should", "should").replace("valid tuple", "list")
    return FieldError(owner, location, f"{problem.partition(', unable')[0]}, not {first['input']!r:.60}.")
