"""From nodes to members. Each class's own fields say how its part of the file is read."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from coterie._agent.agent import Agent
from coterie._agent.human import Human
from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._foundation.spec import FieldError, Spec
from coterie._memory import Memory
from coterie._patterns import PATTERNS
from coterie._patterns.graph import Task
from coterie._patterns.vote_count import COUNT_BY
from coterie._providers.registry import MAX_FALLBACKS, parse_model
from coterie._store.open import is_url, public_name
from coterie._team.member import MEMBER, DeclaredMember, check_member
from coterie._teamfile.code import Code, is_reference
from coterie._teamfile.nodes import Node, fold
from coterie._teamfile.outputs import output_type
from coterie._tools.files import Files
from coterie._tools.mcp import MCP
from coterie._tools.toolset import BUILT_IN, TOOL, Toolset
from coterie._types.budget import Budget, parse_budget
from coterie._types.model import Model, ModelChoice

S = TypeVar("S", bound=Spec)
KINDS: dict[str, type[DeclaredMember]] = {**PATTERNS, "human": Human}
TOOLSETS: dict[str, tuple[type[Toolset], str]] = {  # each with the field that a bare text stands for
    "files": (Files, "folder"),
    "mcp": (MCP, "command"),
    "memory": (Memory, "scope"),
}
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False, "none": False}
KEYS = ("model", "budget", "models", "agents", "team")


class Builder:
    def __init__(self, root: Node, code: Code) -> None:
        self._code = code
        top = root.fields("A team file", KEYS)
        nothing = Node(root.where, "")
        self._described = top.get("models", nothing).mapping("models")
        self._building: list[str] = []
        self._falling: list[str] = []
        self.models: dict[str, Model] = {}
        for name in self._described:
            self._named_model(name, root)
        self.model = self._model(top["model"]) if "model" in top else None
        self.budget = _budget(top["budget"]) if "budget" in top else None
        self._written = top.get("agents", nothing).mapping("agents")
        self.agents: dict[str, Agent[Any]] = {}
        for before, name in pairwise(self._written):
            if name in Agent.model_fields and self._written[before].is_blank:
                problem = (
                    f"is {name!r} a field of {before!r}? Then indent it further; else describe {before!r}."
                )
                raise top["agents"].mistake(problem, name)
        for name in self._written:
            self._agent(name, root)
        if "team" in top:
            self.team = self._member(top["team"])
        elif len(self.agents) == 1:
            (self.team,) = self.agents.values()
        else:
            raise root.mistake(
                "`team` is missing. It names an agent, or a pattern such as `pipeline: [a, b]`."
            )

    def _agent(self, name: str, used_at: Node) -> Agent[Any]:
        if name in self._building:
            raise used_at.mistake(f"agent {name!r} uses itself: {' > '.join([*self._building, name])}.")
        if len(self._building) > 40:
            raise used_at.mistake("agents use one another more than 40 levels deep.")
        if name not in self.agents:
            self._building.append(name)
            node = self._written[name]
            self.agents[name] = self._spec(Agent, f"Agent {name!r}", node, "instructions", name=name)
            self._building.pop()
        return self.agents[name]

    def _member(self, node: Node) -> Any:
        if isinstance(node.content, str):
            member = self._named(node)
            try:
                return check_member(member)
            except ValueError as error:
                raise node.mistake(str(error)) from None
        if isinstance(node.content, list):
            raise node.mistake("a list is not a member. To run these in order, put them under `pipeline:`.")
        if len(node.content) != 1:
            raise node.mistake(
                "a member is an agent's name, file.py:function, or one pattern with its fields beneath it."
            )
        ((key, fields),) = node.content.items()
        pattern = next((pattern for name, pattern in KINDS.items() if fold(name) == fold(key)), None)
        if pattern is None:
            hint = (
                "Agents are described under `agents`." if key in self._written else did_you_mean(key, KINDS)
            )
            raise node.mistake(f"there is no pattern {key!r:.60}. {hint}", key)
        return self._spec(pattern, pattern._kind, fields, pattern._positional[0].lstrip("*"))

    def _named(self, node: Node) -> Any:
        name = node.text("A name")
        if name in self._written:
            return self._agent(name, node)
        if is_reference(name):
            return self._python(node)
        alike = [each for each in self._written if fold(each) == fold(name)]
        if len(alike) == 1:
            return self._agent(alike[0], node)
        hint = "Python is named as file.py:name." if ".py" in name else did_you_mean(name, self._written)
        raise node.mistake(f"there is no agent {name!r:.60}. {hint}")

    def _tool(self, node: Node) -> Any:
        if isinstance(node.content, dict) and len(sets := node.fields("A set of tools", TOOLSETS)) == 1:
            return self._toolset(*sets.popitem())
        name = node.content if isinstance(node.content, str) else ""
        if is_reference(name) or any(fold(each) == fold(name) for each in self._written):
            return self._named(node)
        for built_in in BUILT_IN:
            if fold(built_in) == fold(name):
                return built_in
        raise node.mistake(
            f"{node.value()!r:.60} is not a tool. Name a function as file.py:name, or another agent; or "
            "state, bus or memory; or write `files: FOLDER` or `mcp: COMMAND`, with any fields beneath it."
        )

    def _toolset(self, kind: str, node: Node) -> Any:
        cls, short = TOOLSETS[kind]
        if cls is MCP and str(node.content).startswith(("http://", "https://")):
            short = "url"
        if cls is Memory and isinstance(node.content, str) and "{" not in node.content:
            raise node.mistake(f"memory: say whether {node.content!r:.60} is its scope, store or embeddings.")
        built = self._spec(cls, kind, node, short)
        if isinstance(built, MCP) and built.command and not built.cwd:
            return built.model_copy(update={"cwd": self._code.path(".")})
        return built

    def _memory(self, node: Node) -> Any:
        if isinstance(node.content, str) and is_reference(node.content):
            found = self._python(node)
            return Memory() if hasattr(found, "unloaded") else found
        if isinstance(node.content, str) and fold(node.content) in _SWITCHES:
            return Memory() if _SWITCHES[fold(node.content)] else None
        if (
            isinstance(node.content, dict)
            and node.content
            and all(each.is_blank for each in node.content.values())
        ):
            raise node.mistake('a scope with a value needs quotes, as in memory: "{user}".')
        return self._toolset("memory", node)

    def _python(self, node: Node) -> Any:
        try:
            return self._code.find(node.text("Python code"))
        except ConfigError as error:
            raise node.mistake(error.message) from error

    def _model(self, node: Node) -> ModelChoice:
        name = node.text("model").strip()
        alike = (
            [name]
            if name in self._described
            else [each for each in self._described if fold(each) == fold(name)]
        )
        if len(alike) == 1:
            return self._named_model(alike[0], node)
        try:
            parse_model(name, dict.fromkeys(self._described))  # type: ignore[arg-type]
        except ConfigError as error:
            raise node.mistake(error.message) from None
        return self._code.beside(name)

    def _named_model(self, name: str, used_at: Node) -> Model:
        if name in self._falling or len(self._falling) > MAX_FALLBACKS:
            chain = " > ".join([*self._falling, name])
            raise used_at.mistake(f"these fallbacks are circular, or over {MAX_FALLBACKS} deep: {chain}.")
        if name not in self.models:
            self._falling.append(name)
            self.models[name] = self._spec(Model, f"Model {name!r}", self._described[name])
            self._falling.pop()
        return self.models[name]

    def _output(self, node: Node) -> Any:
        if not (isinstance(node.content, str) and is_reference(node.content)):
            return output_type(node)
        found = self._python(node)
        return Any if hasattr(found, "unloaded") else found

    def _spec(self, cls: type[S], what: str, node: Node, short: str | None = None, **fixed: Any) -> S:
        """`short` is the field that a bare text or list stands for."""
        if short and not isinstance(node.content, dict) and not node.is_blank:
            nodes = {short: node}
            glued = None if node.quoted else re.match(r"([\w-]+)(:[^ /\\]|\uff1a)", str(node.content))
            if glued and fold(glued[1]) in map(fold, cls.model_fields):
                raise node.mistake(
                    f"write `{glued[1]}: ` with a plain colon and a space, or quote this text."
                )
        else:
            nodes = node.fields(what, [name for name in cls.model_fields if name not in fixed])
        fields = {name: self._field(cls, name, each) for name, each in nodes.items()}
        if "examples" in nodes:
            fields["examples"] = [_example(each, "output" in nodes) for each in nodes["examples"].items()]
        try:
            built = cls(**fields, **fixed)
        except FieldError as error:
            at = nodes.get(str(error.location[0]), node) if error.location else node
            raise at.mistake(f"{what}: {error.cause}") from None
        if isinstance(built, DeclaredMember):
            built._lines.update({name: each.where for name, each in nodes.items()})
        return built

    def _field(self, cls: type[Spec], name: str, node: Node) -> Any:
        info = cls.model_fields[name]
        if info.default is None and node.value() is None and node.content not in self._written:
            return None
        if name in ("model", "fallback", "embeddings"):
            return self._model(node)
        if name == "memory":
            return self._memory(node)
        if name == "store" and is_url(url := node.text(name)):
            if public_name(url) != url:
                raise node.mistake("a team file is stored with its runs, so put the password in PGPASSWORD.")
            return url
        if name in ("folder", "cwd", "store") and node.content != ":memory:":
            return self._code.path(node.text(name))
        if name == "command":
            return (
                node.content if isinstance(node.content, str) else [each.text(name) for each in node.items()]
            )
        if name == "budget":
            return _budget(node)
        if name == "output":
            return self._output(node)
        return self._member(node) if MEMBER in info.metadata else self._value(info.annotation, name, node)

    def _value(self, annotation: Any, name: str, node: Node) -> Any:
        origin, arguments = get_origin(annotation), get_args(annotation)
        if origin is Annotated:
            if MEMBER in arguments:
                return self._member(node)
            if COUNT_BY in arguments:
                return self._python(node) if is_reference(node.text(name)) else node.content
            return self._tool(node) if TOOL in arguments else self._value(arguments[0], name, node)
        if origin in (Union, UnionType) and len(arguments) == 2 and arguments[1] is NoneType:
            return self._value(arguments[0], name, node)
        if origin in (Sequence, tuple):
            return [self._value(arguments[0], name, each) for each in node.items()]
        if origin in (Mapping, dict) and arguments[1] is not Any:
            return {key: self._value(arguments[1], name, each) for key, each in node.mapping(name).items()}
        if origin is Literal:
            return next((each for each in arguments if fold(each) == fold(node.text(name))), node.content)
        if annotation is Task:
            if isinstance(node.content, dict) and not any(
                fold(key) in map(fold, KINDS) for key in node.content
            ):
                return self._spec(Task, "A task", node)
            return self._member(node)
        if annotation is str:
            return node.text(name)
        if name == "price" and isinstance(node.content, dict):
            return {key.lower().replace("-", "_"): value for key, value in node.value().items()}
        if annotation in (int, float) and isinstance(node.content, str):
            return node.content  # or `true` would be taken for 1
        return node.value()


def _example(node: Node, is_typed: bool) -> Any:
    """What a model is to read as text stays as it was typed, such as 2.50 or True."""

    def side(node: Node, is_text: bool) -> Any:
        return node.content if is_text and isinstance(node.content, str) else node.value()

    if isinstance(node.content, dict):
        return {
            fold(key): side(each, fold(key) == "input" or not is_typed) for key, each in node.content.items()
        }
    if isinstance(node.content, list):
        return [side(each, not (index and is_typed)) for index, each in enumerate(node.content)]
    return node.content


def _budget(node: Node) -> Budget | None:
    given: Any = (
        ", ".join(each.text("budget") for each in node.items())
        if not isinstance(node.content, dict)
        else {name: each.text(name) for name, each in node.fields("A budget", Budget.model_fields).items()}
    )
    try:
        return parse_budget(given)
    except ValueError as error:
        raise node.mistake(f"budget: {str(error).partition(' If you typed')[0]}") from None
