"""Building what a team file describes, and resolving the names by which its parts refer to one another.

This module knows what may stand for a model, a member or a tool. `fields` reads the fields of each.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

from coterie._agent.agent import Agent
from coterie._agent.human import Human
from coterie._foundation.callbacks import can_take
from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean
from coterie._memory import Memory
from coterie._patterns import PATTERNS
from coterie._patterns.answering import describe_unknown_agent
from coterie._patterns.graph import Graph, Task
from coterie._providers.registry import MAX_FALLBACKS, parse_model
from coterie._remote.remote_agent import RemoteAgent
from coterie._team.member import DeclaredMember, check_member
from coterie._team.overrides import Override
from coterie._team.toolset import Toolset
from coterie._teamfile.code import ReferenceFinder, is_reference, is_stand_in
from coterie._teamfile.fields import FieldReader, read_budget
from coterie._teamfile.graphs import expand_graph
from coterie._teamfile.keys import words_to_leave_out
from coterie._teamfile.nodes import YamlNode, match_name, matching_names
from coterie._teamfile.other_frameworks import refuse_crewai_file, refuse_crewai_task
from coterie._teamfile.variables import check_command, fill_variables
from coterie._tools.entries import BUILT_IN_TOOL_NAMES
from coterie._tools.files import Files
from coterie._tools.mcp import MCP
from coterie._tools.mcp_secrets import private_words
from coterie._tools.skills import Skills
from coterie._types.budget import Budget
from coterie._types.function import inspect_function
from coterie._types.model import Model, ModelChoice
from coterie._types.tool import tool
from coterie._webpages.webpages import WebPages
from coterie._workspace.workspace import Workspace


class ToolsetKind(NamedTuple):
    """A set of tools that a file can declare, and the field that a bare text after its key stands for."""

    spec_class: type[Toolset]
    shorthand_field: str


# The members that a file can declare in place, and the sets of tools, each by the key that introduces it.
KINDS: dict[str, type[DeclaredMember]] = {**PATTERNS, "human": Human, "remote": RemoteAgent}
TOOLSETS = {
    "files": ToolsetKind(Files, "folder"),
    "mcp": ToolsetKind(MCP, "command"),
    "memory": ToolsetKind(Memory, "scope"),
    "workspace": ToolsetKind(Workspace, "folder"),
    "web_pages": ToolsetKind(WebPages, "search"),
    "skills": ToolsetKind(Skills, "folder"),
}

# An agent may use another, as a tool or a check, which uses another, and so on to this depth.
MAX_AGENT_DEPTH = 40

_SECTIONS = ("model", "budget", "make_deps", "models", "agents", "overrides", "team")
_WORDS_FOR_ON = ("true", "yes", "on")
_WORDS_FOR_OFF = ("false", "no", "off", "none")


@dataclass(frozen=True, slots=True)
class TeamFileContents:
    """Each section of a team file, built."""

    model: ModelChoice | None
    budget: Budget | None
    make_deps: Any
    models: dict[str, Model]
    agents: tuple[Agent[Any], ...]
    team: Any
    overrides: dict[str, dict[str, Any]]
    private_words: frozenset[str]
    """The words of its MCP commands and addresses that may be secrets."""
    header_spans: frozenset[tuple[int, int]]
    """Where the values of its models' headers are written."""
    null_texts: tuple[str, ...]
    """The line and the field of each text that is an unquoted null."""


class TeamBuilder:
    """Builds one team file. Every method raises `ConfigError` with the line of a mistake.

    A model or an agent is built once, when it is first needed, so a file may describe them in any order.
    """

    def __init__(self, root: YamlNode, code: ReferenceFinder, *, has_variables: bool) -> None:
        self._root = root
        self._code = code
        self._has_variables = has_variables
        self._fields = FieldReader(self, code, has_variables=has_variables)

        self._model_nodes: dict[str, YamlNode] = {}
        self._agent_nodes: dict[str, YamlNode] = {}
        self._models: dict[str, Model] = {}
        self._agents: dict[str, Agent[Any]] = {}
        self._private_words: set[str] = set()
        # These are the names that are being built, outermost first. A name that comes twice is a cycle.
        self._model_stack: list[str] = []
        self._agent_stack: list[str] = []

    def build(self) -> TeamFileContents:
        """Build everything that the file describes, whether its team uses it or not."""
        refuse_crewai_file(self._root, _SECTIONS)
        sections = self._root.as_fields("A team file", _SECTIONS)
        if "models" in sections:
            self._build_models(sections["models"])
        for name in ("model", "budget"):
            if name in sections and self._has_variables:
                sections[name] = fill_variables(sections[name])
        model = self.model(sections["model"]) if "model" in sections else None
        budget = read_budget(sections["budget"]) if "budget" in sections else None
        make_deps = self._make_deps(sections["make_deps"]) if "make_deps" in sections else None
        if "agents" in sections:
            self._build_agents(sections["agents"])
        team = self.member(sections["team"]) if "team" in sections else self._only_agent()
        overrides = self._overrides(sections["overrides"], team) if "overrides" in sections else {}
        agents = tuple(self._agents.values())
        null_texts = tuple(self._fields.null_texts)
        return TeamFileContents(
            model,
            budget,
            make_deps,
            self._models,
            agents,
            team,
            overrides,
            frozenset(self._private_words),
            frozenset(self._fields.header_spans),
            null_texts,
        )

    def _overrides(self, section: YamlNode, team: Any) -> dict[str, dict[str, Any]]:
        overrides = {}
        for name, node in section.as_mapping("overrides").items():
            overrides[name] = self._fields.build(Override, f"The overrides of {name!r}", node).changes
        problem = None if self._code.has_stand_ins else describe_unknown_agent(team, overrides)
        if problem:
            raise section.error(problem)
        return overrides

    def _make_deps(self, node: YamlNode) -> Any:
        function = self._code.find_at(node)
        if not is_stand_in(function) and not can_take(function, 1):
            raise node.error("make_deps should name a function that takes a run's summary.")
        return function

    # Models

    def _build_models(self, section: YamlNode) -> None:
        self._model_nodes = section.as_mapping("models")
        for name in self._model_nodes:
            self._described_model(name, used_at=self._root)

    def _described_model(self, name: str, used_at: YamlNode) -> Model:
        if name in self._model_stack or len(self._model_stack) > MAX_FALLBACKS:
            chain = " > ".join([*self._model_stack, name])
            raise used_at.error(f"these fallbacks are circular, or over {MAX_FALLBACKS} deep: {chain}.")
        if name not in self._models:
            self._model_stack.append(name)
            self._models[name] = self._fields.build(Model, f"Model {name!r}", self._model_nodes[name])
            self._private_words.update(words_to_leave_out(self._models[name]))
            self._model_stack.pop()
        return self._models[name]

    def model(self, node: YamlNode) -> ModelChoice:
        """Return the model that a node names: one from `models`, or a model string."""
        written = node.as_text("model").strip()
        name = match_name(written, self._model_nodes)
        if name is not None:
            return self._described_model(name, used_at=node)
        try:
            # This only checks the string. The file's own names are passed so that an error can suggest them.
            parse_model(written, dict.fromkeys(self._model_nodes))  # type: ignore[arg-type]
        except ConfigError as error:
            raise node.error(error.message) from None
        return self._code.resolve_local_model(written)

    # Agents

    def _build_agents(self, section: YamlNode) -> None:
        self._agent_nodes = section.as_mapping("agents")
        # A field that is indented too little reads as a second agent, after a blank one.
        for previous, name in pairwise(self._agent_nodes):
            if name in Agent.model_fields and self._agent_nodes[previous].is_blank:
                question = f"is {name!r} a field of {previous!r}?"
                raise section.error(f"{question} Then indent it further; else describe {previous!r}.", name)
        for name in self._agent_nodes:
            self._described_agent(name, used_at=self._root)

    def _described_agent(self, name: str, used_at: YamlNode) -> Agent[Any]:
        if name in self._agent_stack:
            chain = " > ".join([*self._agent_stack, name])
            raise used_at.error(f"agent {name!r} uses itself: {chain}.")
        if len(self._agent_stack) > MAX_AGENT_DEPTH:
            raise used_at.error(f"agents use one another more than {MAX_AGENT_DEPTH} levels deep.")
        if name not in self._agents:
            self._agent_stack.append(name)
            self._agents[name] = self._fields.build(
                Agent, f"Agent {name!r}", self._agent_nodes[name], shorthand_field="instructions", name=name
            )
            self._agent_stack.pop()
        return self._agents[name]

    def _only_agent(self) -> Agent[Any]:
        """Return the team of a file that has no `team`, which is allowed if it has just one agent."""
        if len(self._agents) != 1:
            raise self._root.error(
                "`team` is missing. It names an agent, or a pattern such as `pipeline: [a, b]`."
            )
        (agent,) = self._agents.values()
        return agent

    def has_agent(self, name: str) -> bool:
        """Return whether the file describes an agent of exactly this name."""
        return name in self._agent_nodes

    # Members

    def member(self, node: YamlNode) -> Any:
        """Return the member that a node stands for: an agent's name, Python, or a pattern with its fields."""
        if isinstance(node.content, str):
            member = self._agent_or_python(node)
            try:
                return check_member(member)
            except ValueError as error:
                raise node.error(str(error)) from None
        if isinstance(node.content, list):
            raise node.error("a list is not a member. To run these in order, put them under `pipeline:`.")
        for key in matching_names("remote", node.content):
            return self._remote_agent(node, key)
        if len(node.content) != 1:
            raise node.error(
                "a member is an agent's name, file.py:function, or one pattern with its fields beneath it."
            )

        ((key, fields),) = node.content.items()
        kind = match_name(key, KINDS)
        if kind is None:
            hint = "Agents are described under `agents`." if self.has_agent(key) else did_you_mean(key, KINDS)
            raise node.error(f"there is no pattern {key!r:.60}. {hint}", key)
        pattern = KINDS[kind]
        if pattern is Graph:
            fields = expand_graph(fields, self._agent_nodes)
        first_field = pattern._positional[0].lstrip("*")
        return self._fields.build(pattern, pattern._kind, fields, shorthand_field=first_field)

    def _remote_agent(self, node: YamlNode, key: str) -> RemoteAgent:
        """Its fields stand beneath `remote`, or beside it if that has its address."""
        others = dict(node.as_mapping("remote"))
        fields = others.pop(key)
        if others and not isinstance(fields.content, str):
            raise node.error("put all the fields of a remote agent beneath `remote`.")
        if others:
            places = node.key_locations | {"url": fields.location}
            fields = replace(node, content={"url": fields, **others}, key_locations=places)
        return self._fields.build(RemoteAgent, "remote", fields, shorthand_field="url")

    def task(self, node: YamlNode) -> Any:
        """Return a task of a graph, which is written as the fields of a `Task` or simply as a member."""
        if not isinstance(node.content, dict):
            return self.member(node)
        refuse_crewai_task(node)
        if matching_names("remote", node.content) and matching_names("needs", node.content):
            raise node.error(
                "put the remote agent under `member`, as in {member: {remote: URL}, needs: [a]}."
            )
        if any(matching_names(key, KINDS) for key in node.content):
            return self.member(node)
        return self._fields.build(Task, "A task", node)

    def _agent_or_python(self, node: YamlNode) -> Any:
        written = node.as_text("A name")
        if is_reference(written) and not self.has_agent(written):
            return self._code.find_at(node)
        name = match_name(written, self._agent_nodes)
        if name is not None:
            return self._described_agent(name, used_at=node)
        if ".py" in written:
            hint = "Python is named as file.py:name."
        else:
            hint = did_you_mean(written, self._agent_nodes)
        raise node.error(f"there is no agent {written!r:.60}. {hint}")

    # Tools

    def tool(self, node: YamlNode) -> Any:
        """Return the tool that a node stands for: a set of tools, Python, an agent, or a built-in's name."""
        if isinstance(node.content, dict) and matching_names("remote", node.content):
            return self.member(node)
        if isinstance(node.content, dict):
            toolsets = node.as_fields("A set of tools", [*TOOLSETS, "team"])
            if len(toolsets) == 1:
                ((kind, fields),) = toolsets.items()
                if kind == "team":
                    return self._team_tool(fields)
                return self._toolset(kind, fields)

        written = node.content if isinstance(node.content, str) else ""
        if is_reference(written) or matching_names(written, self._agent_nodes):
            found = self._agent_or_python(node)
            if is_stand_in(found) and inspect_function(found).takes_context:
                return tool(found, team=True)  # Only running its file would show whether it has the flag.
            return found
        built_in = match_name(written, BUILT_IN_TOOL_NAMES)
        if built_in is not None:
            return built_in
        bare_toolset = match_name(written, ("workspace", "web_pages"))
        if bare_toolset:
            return TOOLSETS[bare_toolset].spec_class()
        raise node.error(
            f"{node.as_data()!r:.60} is not a tool. Name a function as file.py:name, or another agent; or "
            "state, bus or memory; or write `files: FOLDER`, `workspace: FOLDER`, `skills: FOLDER`, "
            "`web_pages` or `mcp: COMMAND`, with any fields beneath it."
        )

    def _team_tool(self, node: YamlNode) -> Any:
        """Return the function that `team: file.py:name` refers to, with the flag `team=True`."""
        function = self._code.find_at(node)
        try:
            return tool(function, team=True)
        except ConfigError as error:
            raise node.error(error.message) from None

    def _toolset(self, kind: str, node: YamlNode) -> Toolset:
        spec_class, shorthand_field = TOOLSETS[kind]
        if isinstance(node.content, str):
            if spec_class is MCP and node.content.startswith(("http://", "https://")):
                shorthand_field = "url"
            # A bare text is taken for a memory's scope only if it has a placeholder, as "{user}" does.
            if spec_class is Memory and "{" not in node.content:
                raise node.error(
                    f"memory: say whether {node.content!r:.60} is its scope, store or embeddings."
                )

        toolset = self._fields.build(spec_class, kind, node, shorthand_field=shorthand_field)
        if isinstance(toolset, MCP) and not toolset.config:
            if self._has_variables:
                check_command(toolset, node)
            self._private_words.update(private_words(toolset._words, toolset.url))
        # A server starts in the team file's folder, so that paths in its command are relative to the file.
        if isinstance(toolset, MCP) and toolset.command and not toolset.cwd:
            return toolset.model_copy(update={"cwd": self._code.resolve_path(".")})
        return toolset

    def memory(self, node: YamlNode) -> Any:
        """Return an agent's `memory`, which is written as Python, as on or off, or as a `Memory`'s fields."""
        content = node.content
        if isinstance(content, str):
            if is_reference(content):
                memory = self._code.find_at(node)
                return Memory() if is_stand_in(memory) else memory
            if matching_names(content, _WORDS_FOR_ON):
                return Memory()
            if matching_names(content, _WORDS_FOR_OFF):
                return None
        # Without quotes, YAML reads {user} as a mapping whose key has no value.
        if isinstance(content, dict) and content and all(value.is_blank for value in content.values()):
            raise node.error('a scope with a value needs quotes, as in memory: "{user}".')
        return self._toolset("memory", node)
