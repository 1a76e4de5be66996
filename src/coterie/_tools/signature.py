"""A tool's schema, from its signature and docstring, and its arguments, from a model's JSON."""

from __future__ import annotations

import inspect
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import from_json

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import describe_validation_error, strip_titles
from coterie._types.function import Function, Unresolved

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Signature:
    """Raises `ConfigError` if a parameter is of a type that a model cannot supply."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._parameters = [each for each in function.parameters if each.kind not in _VARIADIC]
        self.description, explained = _read_docstring(function.doc)
        # Fields get neutral names, since a parameter may be called `schema` or `_id` and a field may not.
        fields: dict[str, Any] = {
            f"p{index}": self._field(parameter, explained.get(parameter.name))
            for index, parameter in enumerate(self._parameters)
        }
        try:
            self._model: type[BaseModel] = create_model(
                "Arguments", __config__=ConfigDict(extra="forbid"), **fields
            )
            self.schema: dict[str, Any] = strip_titles(self._model.model_json_schema())
        except PydanticUserError as error:
            cause = error.message.partition(". ")[0]
            raise ConfigError(
                f"{function.name} has a parameter that cannot come from JSON: {cause}."
            ) from None

    def _field(self, parameter: inspect.Parameter, description: str | None) -> tuple[Any, Any]:
        if isinstance(parameter.annotation, Unresolved):
            raise ConfigError(
                f"The annotation of {parameter.name} in {self._function.name}, {parameter.annotation.text}, "
                "cannot be found at run time. Define or import it at the top of the module."
            )
        annotation = Annotated[parameter.annotation, Field(alias=parameter.name)]  # type: ignore[name-defined]
        if description:
            annotation = Annotated[annotation, Field(description=description)]  # type: ignore[misc]
        return annotation, ... if parameter.default is parameter.empty else parameter.default

    def bind(self, arguments: str) -> tuple[list[Any], dict[str, Any]]:
        """Positional and keyword arguments. Raises ValueError with what the model got wrong."""
        try:
            given = self._model.model_validate_json(arguments)
        except ValidationError as error:
            raise ValueError(describe_validation_error(error)) from None
        args, kwargs = [], {}
        for index, parameter in enumerate(self._parameters):
            value = getattr(given, f"p{index}")
            if parameter.kind is parameter.POSITIONAL_ONLY:
                args.append(value)
            elif f"p{index}" in given.model_fields_set or isinstance(parameter.default, FieldInfo):
                kwargs[parameter.name] = value
        return args, kwargs


class GivenSignature:
    """A schema that came with its tool, whose server checks the arguments."""

    description = ""

    def __init__(self, schema: dict[str, Any]) -> None:
        self.schema = {"type": "object", "properties": {}} | schema

    def bind(self, arguments: str) -> tuple[list[Any], dict[str, Any]]:
        if not isinstance(given := from_json(arguments), dict):
            raise ValueError("they should be a JSON object")
        return [], given


def _read_docstring(text: str) -> tuple[str, dict[str, str | None]]:
    """The description and each parameter's, in Google, NumPy or Sphinx style."""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    try:
        parsed = docstring_parser.parse(text)
    except docstring_parser.ParseError:
        return text, {}
    return (parsed.description or "").strip(), {each.arg_name: each.description for each in parsed.params}
