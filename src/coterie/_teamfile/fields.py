"""Reading the fields of an agent, a pattern, a model or a set of tools from a team file.

There is no separate description of the format. The fields of each class, and their annotations, say how its
part of the file is read, so a field that is added to a class can be written in a team file at once.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Protocol, TypeVar, Union, get_args, get_origin

from coterie._agent.compaction import Compaction
from coterie._foundation.names import fold_name
from coterie._foundation.spec import FieldError, Spec
from coterie._patterns.graph import Task
from coterie._patterns.vote_count import COUNT_BY
from coterie._store.open import is_url, public_name
from coterie._team.member import MEMBER_MARKER, DeclaredMember
from coterie._teamfile import keys
from coterie._teamfile.code import ReferenceFinder, is_reference, is_stand_in
from coterie._teamfile.nodes import YamlNode, match_name, matching_names
from coterie._teamfile.outputs import output_type
from coterie._teamfile.variables import check_text, check_variable_name, fill_variables
from coterie._tools.entries import TOOL_MARKER
from coterie._tools.mcp import MCP
from coterie._types.budget import Budget, parse_budget
from coterie._types.model import Model, ModelChoice
from coterie._workspace.workspace import Workspace

SpecT = TypeVar("SpecT", bound=Spec)

# YAML reads a word as text, not as a key, if its colon has no space after it or is the full-width one. A
# slash after the colon is taken for a URL or a path.
_MISTYPED_KEY = re.compile(r"([\w-]+)(:[^ /\\]|\uff1a)")

# Variables are filled in these fields, in numbers and switches, and in all the fields of a model.
_SETTINGS = ("model", "embeddings", "budget", "store", "folder", "cwd", "config", "url", "mounts", "search")
_NUMBERS_AND_SWITCHES = (int, float, bool, int | None, float | None, bool | None)
# Models and people read these fields, so nothing from the environment is put in them.
_TEMPLATES = ("instructions", "role", "goal", "backstory", "prompt", "prompts", "expected_output", "scope")
_TEXTS = (*_TEMPLATES, "name", "description", "capabilities", "sides", "opening")
_KEY_FIELDS = ("api_key", "api_key_command", "headers")
_NAMES_OF_VARIABLES = ("api_key_env", "env")


class Resolver(Protocol):
    """Reads the values that may refer to other parts of the file. `TeamBuilder` is the one resolver."""

    def has_agent(self, name: str) -> bool: ...

    def model(self, node: YamlNode) -> ModelChoice: ...

    def member(self, node: YamlNode) -> Any: ...

    def task(self, node: YamlNode) -> Any: ...

    def tool(self, node: YamlNode) -> Any: ...

    def memory(self, node: YamlNode) -> Any: ...


class FieldReader:
    """Builds an object of any `Spec` class from its part of a team file."""

    def __init__(self, resolver: Resolver, code: ReferenceFinder, *, has_variables: bool) -> None:
        self._resolver = resolver
        self._code = code
        self._has_variables = has_variables
        self.null_texts: list[str] = []
        self.header_spans: set[tuple[int, int]] = set()
        """The line and the field of each text that is an unquoted null. Only a new run refuses them."""

    def build(
        self,
        spec_class: type[SpecT],
        what: str,
        node: YamlNode,
        *,
        shorthand_field: str | None = None,
        **fixed: Any,
    ) -> SpecT:
        """Return the object that a node describes, or raise `ConfigError` with the line of a mistake.

        Args:
            spec_class: The class to build.
            what: What errors call the object, such as "Agent 'writer'".
            node: A mapping of its fields.
            shorthand_field: The field that the node stands for if it is a bare text or list instead.
            **fixed: The values of fields that the file may not set.
        """
        if shorthand_field and not isinstance(node.content, dict) and not node.is_blank:
            _check_for_mistyped_key(spec_class, node)
            field_nodes = {shorthand_field: node}
        else:
            settable = [name for name in spec_class.model_fields if name not in fixed]
            field_nodes = node.as_fields(what, settable)

        values = {}
        for name, field_node in field_nodes.items():
            values[name] = self._read_field(spec_class, name, field_node)
        # How examples are read depends on another field, so they are read again here.
        if "examples" in field_nodes:
            examples = field_nodes["examples"].as_list()
            has_output_type = "output" in field_nodes
            values["examples"] = [_read_example(example, has_output_type) for example in examples]

        try:
            spec = spec_class(**values, **fixed)
        except FieldError as error:
            culprit = node
            if error.location:
                culprit = field_nodes.get(str(error.location[0]), node)
            raise culprit.error(f"{what}: {error.cause}") from None
        # Some mistakes are found only when the team is checked before a run, and those cite their line too.
        if isinstance(spec, DeclaredMember):
            spec._lines.update({name: field_node.location for name, field_node in field_nodes.items()})
        return spec

    def _read_field(self, spec_class: type[Spec], name: str, node: YamlNode) -> Any:
        """Return a field's value. A few fields have forms of their own, and the rest follow their types."""
        field = spec_class.model_fields[name]
        if name in _KEY_FIELDS or (spec_class is MCP and name == "env" and isinstance(node.content, dict)):
            return None if node.is_blank else self._read_key_field(name, node)
        if self._has_variables:
            node = _with_variables(spec_class, name, node)
        if field.default is None and self._is_null(node):
            return None
        match name:
            case "model" | "fallback" | "embeddings":
                return self._resolver.model(node)
            case "memory" if spec_class is not Workspace:
                return self._resolver.memory(node)
            case "compact":
                return self._read_compaction(node)
            case "store" | "folder" | "cwd" | "config":
                return self._read_location(name, node)
            case "mounts":
                return [self._read_location(name, mount) for mount in node.as_list()]
            case "search" if is_reference(node.as_text(name)) and "://" not in node.as_text(name):
                return self._code.find_at(node)
            case "command":
                return _read_command(node)
            case "budget":
                return read_budget(node)
            case "output":
                return self._read_output(node)
        if MEMBER_MARKER in field.metadata:
            return self._resolver.member(node)
        return self._read_as(field.annotation, name, node)

    def _read_key_field(self, name: str, node: YamlNode) -> Any:
        if name == "api_key":
            keys.refuse_api_key(node)
        if name in ("headers", "env"):
            headers = keys.read_headers(node, "header" if name == "headers" else "variable")
            self.header_spans.update(keys.spans_to_leave_out(node))
            return headers
        return keys.read_command(node, self._code.resolve_path("."))

    def _read_compaction(self, node: YamlNode) -> dict[str, Any]:
        compaction: dict[str, Any] = {}
        for name, field_node in node.as_fields("compact", Compaction.__annotations__).items():
            if self._has_variables:
                field_node = fill_variables(field_node)
            is_model = name == "model"
            compaction[name] = (
                self._resolver.model(field_node) if is_model else self._read_as(int, name, field_node)
            )
        return compaction

    def _is_null(self, node: YamlNode) -> bool:
        """Return whether a node means None. `null` does not, in a file that has an agent of that name."""
        if not isinstance(node.content, str):
            return False
        return node.as_data() is None and not self._resolver.has_agent(node.content)

    def _read_location(self, name: str, node: YamlNode) -> str:
        """Return the absolute form of a path. A store may also be a URL, or ":memory:"."""
        location = node.as_text(name)
        if location == ":memory:":
            return location
        if name == "store" and is_url(location):
            if public_name(location) != location:
                raise node.error("a team file is stored with its runs, so put the password in PGPASSWORD.")
            return location
        return self._code.resolve_path(location)

    def _read_output(self, node: YamlNode) -> Any:
        if isinstance(node.content, str) and is_reference(node.content):
            python_type = self._code.find_at(node)
            return Any if is_stand_in(python_type) else python_type
        return output_type(node)

    def _read_as(self, annotation: Any, name: str, node: YamlNode) -> Any:
        """Return a node's value in the form that a type calls for. pydantic validates it afterwards."""
        origin = get_origin(annotation)
        arguments = get_args(annotation)
        if origin is Annotated:
            return self._read_annotated(arguments[0], arguments[1:], name, node)
        if origin in (Union, UnionType) and arguments[1:] == (NoneType,):
            return self._read_as(arguments[0], name, node)
        if origin in (Sequence, tuple):
            return [self._read_as(arguments[0], name, item) for item in node.as_list()]
        if origin in (Mapping, dict) and arguments[1] is not Any:
            entries = node.as_mapping(name)
            return {key: self._read_as(arguments[1], name, value) for key, value in entries.items()}
        if origin is Literal:
            return match_name(node.as_text(name), arguments) or node.content
        if annotation is Task:
            return self._resolver.task(node)
        if annotation is str:
            return self._read_text(name, node)
        if name == "price" and isinstance(node.content, dict):
            return {key.lower().replace("-", "_"): value for key, value in node.as_data().items()}
        if annotation in (int, float) and isinstance(node.content, str):
            # pydantic is left to parse the text, since it would take the boolean `true` for 1.
            return node.content
        return node.as_data()

    def _read_text(self, name: str, node: YamlNode) -> str:
        text = node.as_text(name)
        may_name_agent = name not in _TEMPLATES and self._resolver.has_agent(text)
        if text and node.as_data() is None and not may_name_agent:
            self.null_texts.append(f"{node.location}: {name}")
        return text

    def _read_annotated(self, inner_type: Any, markers: tuple[Any, ...], name: str, node: YamlNode) -> Any:
        if MEMBER_MARKER in markers:
            return self._resolver.member(node)
        if COUNT_BY in markers:
            written = node.as_text(name)
            return self._code.find_at(node) if is_reference(written) else written
        if TOOL_MARKER in markers:
            return self._resolver.tool(node)
        return self._read_as(inner_type, name, node)


def _check_for_mistyped_key(spec_class: type[Spec], node: YamlNode) -> None:
    """Refuse a bare text such as `max_tokens:400`, which was surely meant to set a field."""
    if node.quoted or not isinstance(node.content, str):
        return
    match = _MISTYPED_KEY.match(node.content)
    if match and matching_names(match[1], spec_class.model_fields):
        raise node.error(f"write `{match[1]}: ` with a plain colon and a space, or quote this text.")


def _with_variables(spec_class: type[Spec], name: str, node: YamlNode) -> YamlNode:
    """Return a field with its variables filled, or refuse those that a field of its kind cannot have."""
    is_number_or_switch = spec_class.model_fields[name].annotation in _NUMBERS_AND_SWITCHES
    if name in _NAMES_OF_VARIABLES:
        check_variable_name(name, node)
    elif name == "settings":
        return fill_variables(node, is_free_text=True)
    elif spec_class is Model or name in _SETTINGS or is_number_or_switch:
        return fill_variables(node)
    elif name in _TEXTS:
        check_text(name, node)
    return node


def _read_command(node: YamlNode) -> str | list[str]:
    if isinstance(node.content, str):
        return node.content
    return [argument.as_text("command") for argument in node.as_list()]


def _read_example(node: YamlNode, has_output_type: bool) -> Any:
    """Return an example, which is a mapping with `input` and `output`, or a list of the two.

    What a model is to read as text stays as it was typed, such as 2.50 or True. That is the input, and the
    output too unless the agent has an output type.
    """

    def read_side(side: YamlNode, is_input: bool) -> Any:
        is_text = is_input or not has_output_type
        if is_text and isinstance(side.content, str):
            return side.content
        return side.as_data()

    if isinstance(node.content, str):
        return node.content
    if isinstance(node.content, list):
        return [read_side(side, is_input=index == 0) for index, side in enumerate(node.content)]
    example = {}
    for key, side in node.content.items():
        name = fold_name(key, joiner="")
        example[name] = read_side(side, is_input=name == "input")
    return example


def read_budget(node: YamlNode) -> Budget | None:
    """Return a budget, which is written as a text, a list of caps, or a mapping of a `Budget`'s fields."""
    written: Any
    if isinstance(node.content, dict):
        caps = node.as_fields("A budget", Budget.model_fields)
        written = {name: cap.as_text(name) for name, cap in caps.items()}
    else:
        written = ", ".join(cap.as_text("budget") for cap in node.as_list())
    try:
        return parse_budget(written, from_file=True)
    except ValueError as error:
        raise node.error(f"budget: {error}") from None
