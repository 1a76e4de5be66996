"""Gathering what an author wrote about a tool, in its docstring and its annotations, for a model to read."""

from __future__ import annotations

import inspect
import re
from contextlib import suppress
from types import UnionType
from typing import Annotated, Any, NamedTuple, NotRequired, Required, Union, get_args, get_origin

from typing_extensions import Doc, get_type_hints

from coterie._types.function import Function

Schema = dict[str, Any]

# The entries for parameters in Google, NumPy and Sphinx style, each of which goes into the schema instead.
_PARAMETER_SECTIONS = re.compile(
    r"""
      ^(?:Args|Arguments|Parameters|Params):\ *\n (?:\n*\ +.*\n)+
    | ^Parameters\n-+\n (?:\n*(?:\ +.*|[\w*]+(?:,\ \w+)*(?:\ *:.*)?)\n(?!-+\n))+
    | ^:(?:param|parameter|arg|argument|type)\ .*\n (?:\ +.*\n)*
    """,
    re.MULTILINE | re.VERBOSE,
)


class Docstring(NamedTuple):
    description: str
    """What it says of the function as a whole."""
    parameters: dict[str, str | None]


def read_first_part(text: str) -> Docstring:
    """Return a docstring's text before any section, and what it says of each parameter."""
    if "\n" not in text:
        return Docstring(text, {})
    # The import is late, since a docstring of one line needs no parser.
    import docstring_parser

    try:
        parsed = docstring_parser.parse(text)
    except docstring_parser.ParseError:
        return Docstring(text, {})
    description = (parsed.description or "").strip()
    parameters = {parameter.arg_name: parameter.description for parameter in parsed.params}
    return Docstring(description, parameters)


def read_docstring(function: Function) -> Docstring:
    """Return all that a function's docstring says, with its parameters apart from the rest."""
    text = function.doc
    if inspect.isfunction(function.body) and function.body.__name__ == "__call__":
        text = _joined(text, inspect.cleandoc(function.body.__doc__ or ""), "\n\n")

    parameters = {}
    for names, description in read_first_part(text).parameters.items():
        for name in names.split(","):
            parameters[name.strip("\\* ")] = description

    def unless_unread(section: re.Match[str]) -> str:
        """The parser knows one style at a time, so a section in another stays in the description."""
        was_read = any(words and words.splitlines()[0] in section[0] for words in parameters.values())
        return "" if was_read or section[0].startswith(":type") else section[0]

    rest = _PARAMETER_SECTIONS.sub(unless_unread, f"{text}\n")
    description = re.sub(r"\n{3,}", "\n\n", rest).strip()
    result = _text_in(function.returns)
    if result:
        description = _joined(description, f"Returns: {result}", "\n\n")
    return Docstring(description, parameters)


def add_description(schema: Schema, text: str | None) -> None:
    """Add a text to what a schema already says."""
    if text:
        schema["description"] = _joined(schema.get("description", ""), text, "\n")


def add_annotated_text(schema: Any, annotation: Any, definitions: dict[str, Schema]) -> None:
    """Add the text in each `Annotated` within a type to the part of the type's schema that it describes.

    `definitions` holds the schemas of the classes that are still to be described. Each is removed when it is.
    """
    if not isinstance(schema, dict):
        return
    add_description(schema, _text_in(annotation))
    if "$ref" in schema and get_origin(annotation) is not Annotated:
        schema = definitions.pop(schema["$ref"].rpartition("/")[2], {})
    for part_schema, part in _parts_of(schema, annotation):
        add_annotated_text(part_schema, part, definitions)


def _parts_of(schema: Schema, annotation: Any) -> list[tuple[Any, Any]]:
    """Return the types directly within a type, each after its schema."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin in (Annotated, Required, NotRequired):
        return [(schema, arguments[0])]
    if hasattr(annotation, "__value__"):  # It is an alias that a `type` statement made.
        return [(schema, annotation.__value__)]
    if origin in (Union, UnionType):
        types = [argument for argument in arguments if argument is not type(None)]
        options = schema.get("anyOf") or schema.get("oneOf") or []
        options = [option for option in options if option != {"type": "null"}]
        return list(zip(options, types, strict=True)) if len(options) == len(types) else []
    if "properties" in schema:
        return _fields_of(schema["properties"], origin or annotation)
    if "prefixItems" in schema:
        return list(zip(schema["prefixItems"], arguments, strict=False))
    if "items" in schema and arguments:
        return [(schema["items"], arguments[0])]
    if "additionalProperties" in schema and arguments:
        return [(schema["additionalProperties"], arguments[-1])]
    return []


def _fields_of(properties: Schema, cls: Any) -> list[tuple[Any, Any]]:
    if hasattr(cls, "__pydantic_fields__"):
        fields = cls.__pydantic_fields__.items()
        return [(properties.get(field.alias or name), field.rebuild_annotation()) for name, field in fields]
    with suppress(NameError, TypeError):  # A class within a function may use names that are out of reach.
        hints = get_type_hints(cls, include_extras=True)
        return [(properties.get(name), hint) for name, hint in hints.items()]
    return []


def _text_in(annotation: Any) -> str:
    """Return the text that `Annotated` holds beside a type."""
    if get_origin(annotation) is not Annotated:
        return ""
    texts = [mark.documentation if isinstance(mark, Doc) else mark for mark in annotation.__metadata__]
    return "\n".join(inspect.cleandoc(text) for text in texts if isinstance(text, str))


def _joined(first: str, second: str, separator: str) -> str:
    if second in first:
        return first
    return f"{first}{separator}{second}" if first else second
