"""A tool's parameters: the JSON Schema that a model is sent, and the check of the arguments that it gives."""

from __future__ import annotations

import inspect
from typing import Annotated, Any, NamedTuple

from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import from_json

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import describe_validation_error, strip_titles
from coterie._store.defaults import Defaults
from coterie._types.function import Function, Unresolved

_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


class Arguments(NamedTuple):
    """The Python values with which to call a tool."""

    args: list[Any]
    kwargs: dict[str, Any]


class FunctionSignature:
    """The parameters of a Python function, read from its annotations and its docstring.

    The run's `defaults` decide how much the schema says, and how arguments are read.

    Attributes:
        description: What the docstring says of the function as a whole.
        schema: The JSON Schema of its arguments. `*args` and `**kwargs` are left out.

    Raises:
        ConfigError: If a parameter is of a type that a model cannot supply.
    """

    def __init__(self, function: Function, *, defaults: Defaults) -> None:
        docstring = _parse_docstring(function.doc)
        self.description = docstring.description

        # Pydantic checks the arguments, as the fields of a model. The fields get neutral names, since a
        # parameter may be called `schema` or `_id` and a field may not.
        self._parameters_by_field = {
            f"p{index}": parameter
            for index, parameter in enumerate(function.parameters)
            if parameter.kind not in _VARIADIC
        }
        fields: dict[str, Any] = {}
        for field, parameter in self._parameters_by_field.items():
            description = docstring.parameters.get(parameter.name)
            fields[field] = _define_field(function, parameter, description)

        config = ConfigDict(extra="forbid")
        try:
            model = create_model("Arguments", __config__=config, **fields)
            self._reader = defaults.json_reader(model)
            self.schema: dict[str, Any] = strip_titles(self._reader.json_schema())
        except PydanticUserError as error:
            first_sentence = error.message.partition(". ")[0]
            message = f"{function.name} has a parameter that cannot come from JSON: {first_sentence}."
            raise ConfigError(message) from None

    def bind(self, arguments_json: str) -> Arguments:
        """Return a model's arguments as their annotated types, or raise ValueError with what is wrong."""
        try:
            validated = self._reader.read(arguments_json)
        except ValidationError as error:
            raise ValueError(describe_validation_error(error)) from None

        args = []
        kwargs = {}
        for field, parameter in self._parameters_by_field.items():
            value = getattr(validated, field)
            if parameter.kind is parameter.POSITIONAL_ONLY:
                args.append(value)
            # A default of `Field(...)` only describes a value, so the function cannot be left to use it.
            elif field in validated.model_fields_set or isinstance(parameter.default, FieldInfo):
                kwargs[parameter.name] = value
        return Arguments(args, kwargs)


class ServerSignature:
    """The parameters of a tool that came with its own schema. Its server checks the arguments."""

    description = ""

    def __init__(self, schema: dict[str, Any]) -> None:
        self.schema = {"type": "object", "properties": {}} | schema

    def bind(self, arguments_json: str) -> Arguments:
        """Return a model's arguments as keywords, or raise ValueError if they are not a JSON object."""
        kwargs = from_json(arguments_json)
        if not isinstance(kwargs, dict):
            raise ValueError("they should be a JSON object")
        return Arguments([], kwargs)


Signature = FunctionSignature | ServerSignature


def _define_field(
    function: Function, parameter: inspect.Parameter, description: str | None
) -> tuple[Any, Any]:
    """Return the annotation and the default of a parameter's field, as `create_model` takes them."""
    if isinstance(parameter.annotation, Unresolved):
        raise ConfigError(
            f"The annotation of {parameter.name} in {function.name}, {parameter.annotation.text}, "
            "cannot be found at run time. Define or import it at the top of the module."
        )
    annotation: Any = Annotated[parameter.annotation, Field(alias=parameter.name)]
    if description:
        annotation = Annotated[annotation, Field(description=description)]
    if parameter.default is parameter.empty:
        return annotation, ...  # Pydantic takes an ellipsis to mean that the field is required.
    return annotation, parameter.default


class _Docstring(NamedTuple):
    description: str
    parameters: dict[str, str | None]


def _parse_docstring(text: str) -> _Docstring:
    """Return what a docstring in Google, NumPy or Sphinx style says of its function and each parameter."""
    if "\n" not in text:
        return _Docstring(text, {})
    # The import is late, since a docstring of one line needs no parser.
    import docstring_parser

    try:
        parsed = docstring_parser.parse(text)
    except docstring_parser.ParseError:
        return _Docstring(text, {})
    description = (parsed.description or "").strip()
    parameters = {parameter.arg_name: parameter.description for parameter in parsed.params}
    return _Docstring(description, parameters)
