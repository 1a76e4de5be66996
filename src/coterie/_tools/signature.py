"""A tool's parameters: the JSON Schema that a model is sent, and the check of the arguments that it gives."""

from __future__ import annotations

from functools import partial
from inspect import Parameter
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic_core import from_json

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import describe_validation_error, strip_titles
from coterie._store.defaults import Defaults
from coterie._tools.arguments import Place, fit_arguments
from coterie._tools.descriptions import add_annotated_text, add_description, read_docstring, read_first_part
from coterie._tools.loose_json import read_loose_json, write_json
from coterie._tools.parameters import ABSENT, VARIADIC, offered_parameters
from coterie._types.function import Function, Unresolved, wrapper_chain


class Arguments(NamedTuple):
    """The Python values with which to call a tool."""

    args: list[Any]
    kwargs: dict[str, Any]


class InvalidArguments(ValueError):
    """A function's parameters do not take some arguments.

    Attributes:
        places: For each fault, the parameter's name and the keys and indexes that lead to it.
    """

    def __init__(self, message: str, places: list[Place]) -> None:
        super().__init__(message)
        self.places = places


class FunctionSignature:
    """The parameters of a Python function, read from its annotations and its docstring.

    The run's `defaults` decide how much the schema says, and how arguments are read.

    Attributes:
        description: What the docstring says of the function as a whole.
        schema: The JSON Schema of its arguments.

    Raises:
        ConfigError: If a model could never call the function.
    """

    def __init__(self, function: Function, *, defaults: Defaults) -> None:
        is_in_part = defaults.describes_tools_in_part
        if is_in_part:
            docstring = read_first_part(function.doc)
            parameters = [parameter for parameter in function.parameters if parameter.kind not in VARIADIC]
        else:
            docstring = read_docstring(function)
            parameters = offered_parameters(function, docstring)
        self.description = docstring.description
        self._fixed_names = _names_fixed_by_partials(function)

        # Pydantic checks the arguments, as the fields of a model. The fields get neutral names, since a
        # parameter may be called `schema` or `_id` and a field may not.
        self._parameters_by_field = {f"p{index}": parameter for index, parameter in enumerate(parameters)}
        fields: dict[str, Any] = {}
        for field, parameter in self._parameters_by_field.items():
            description = docstring.parameters.get(parameter.name) if is_in_part else None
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

        self._keywords_name = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        if not is_in_part:
            self._add_descriptions(model, docstring.parameters)
        if self._keywords_name:
            self._open_schema(self._keywords_name)

    def bind(self, arguments_json: str) -> Arguments:
        """Return a model's arguments as their annotated types, or raise ValueError with what is wrong."""
        if self._keywords_name:
            arguments_json = self._gather_keywords(arguments_json, self._keywords_name)
        try:
            validated = self._reader.read(arguments_json)
        except ValidationError as error:
            places = [details["loc"] for details in error.errors()]
            places = [place[1:] if place[:1] == (self._keywords_name,) else place for place in places]
            raise InvalidArguments(describe_validation_error(error), places) from None

        parameters = self._parameters_by_field
        takes_more_args = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters.values())
        args = []
        kwargs = {}
        for field, parameter in parameters.items():
            value = getattr(validated, field)
            if parameter.kind is parameter.VAR_POSITIONAL:
                args += value
            elif parameter.kind is parameter.VAR_KEYWORD:
                kwargs.update(value)
            elif parameter.kind is parameter.POSITIONAL_ONLY or (
                takes_more_args and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
            ):
                args.append(value)
            # A default of `Field(...)` only describes a value, so the function cannot be left to use it.
            elif field in validated.model_fields_set or isinstance(parameter.default, FieldInfo):
                kwargs[parameter.name] = value
        return Arguments(args, kwargs)

    def fit_and_bind(self, written: str, tool_name: str) -> tuple[Arguments, str]:
        """Return what `bind` does, and the JSON that it read. Only the values that it refuses are fitted.

        The schema cannot tell which those are, since a validator may take a form that it does not show.
        """
        text = fit_arguments(written, self.schema, tool_name, only=[])
        while True:
            try:
                return self.bind(text), text
            except Exception as error:  # A validator of the user's may raise anything.
                places = error.places if isinstance(error, InvalidArguments) else None
                fitted = fit_arguments(text, self.schema, tool_name, only=places)
                if fitted == text:
                    raise
                text = fitted

    def _add_descriptions(self, model: type[BaseModel], from_docstring: dict[str, str | None]) -> None:
        definitions = dict(self.schema.get("$defs", {}))
        for field, parameter in self._parameters_by_field.items():
            schema = self.schema["properties"].get(model.model_fields[field].validation_alias, {})
            add_annotated_text(schema, _type_of_field(parameter), definitions)
            add_description(schema, from_docstring.get(parameter.name))

    # `**kwargs` is checked as one field that holds a dict, but a model gives its items beside the others.

    def _open_schema(self, name: str) -> None:
        keywords = self.schema["properties"].pop(name)
        values = keywords.get("additionalProperties")
        values = values if isinstance(values, dict) else {}
        add_description(values, keywords.get("description"))
        self.schema["additionalProperties"] = values or True

    def _gather_keywords(self, arguments_json: str, name: str) -> str:
        given = _as_object(read_loose_json(arguments_json))
        keywords = {key: given.pop(key) for key in list(given) if key not in self.schema["properties"]}
        fixed = sorted(keywords.keys() & self._fixed_names)
        if fixed:
            raise ValueError(f"{fixed[0]}: it cannot be set")
        return write_json(given | {name: keywords})


class ServerSignature:
    """The parameters of a tool that came with its own schema. Its server checks the arguments."""

    description = ""

    def __init__(self, schema: dict[str, Any]) -> None:
        self.schema = {"type": "object", "properties": {}} | schema

    def bind(self, arguments_json: str) -> Arguments:
        """Return a model's arguments as keywords, or raise ValueError if they are not a JSON object."""
        return Arguments([], _as_object(from_json(arguments_json)))

    def fit_and_bind(self, written: str, tool_name: str) -> tuple[Arguments, str]:
        """Return what `bind` does once the arguments are fitted to the schema, and the JSON that it read."""
        text = fit_arguments(written, self.schema, tool_name)
        return self.bind(text), text


Signature = FunctionSignature | ServerSignature


def _as_object(arguments: Any) -> dict[str, Any]:
    if not isinstance(arguments, dict):
        raise ValueError("they should be a JSON object")
    return arguments


def _names_fixed_by_partials(function: Function) -> set[str]:
    """Return the keywords that the author has set, which Python would let a caller replace."""
    partials = [layer for layer in wrapper_chain(function.call) if isinstance(layer, partial)]
    return {name for layer in partials for name in layer.keywords}


def _type_of_field(parameter: Parameter) -> Any:
    annotation: Any = parameter.annotation
    if parameter.kind is parameter.VAR_POSITIONAL:
        return list[annotation]
    if parameter.kind is parameter.VAR_KEYWORD:
        return dict[str, annotation]
    return annotation


def _define_field(function: Function, parameter: Parameter, description: str | None) -> tuple[Any, Any]:
    """Return the annotation and the default of a parameter's field, as `create_model` takes them."""
    if isinstance(parameter.annotation, Unresolved):
        raise ConfigError(
            f"The annotation of {parameter.name} in {function.name}, {parameter.annotation.text}, "
            "cannot be found at run time. Define or import it at the top of the module."
        )
    annotation: Any = Annotated[_type_of_field(parameter), Field(alias=parameter.name)]
    if description:
        annotation = Annotated[annotation, Field(description=description)]
    if parameter.kind in VARIADIC or parameter.default is ABSENT:
        return annotation, Field(default_factory=tuple)  # The schema then shows no default.
    if parameter.default is parameter.empty:
        return annotation, ...  # Pydantic takes an ellipsis to mean that the field is required.
    return annotation, parameter.default
