"""A pattern's members: checking their names, adapting agents, and describing members to a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from coterie._agent.agent import Agent
from coterie._foundation.enum_names import as_prompt_text
from coterie._foundation.template import placeholders
from coterie._team.context import Context
from coterie._team.member import DeclaredMember, Member, name_of, number_unnamed
from coterie._types.function import inspect_function

MemberT = TypeVar("MemberT")


def require_unique_names(members: Sequence[Member[Any]]) -> Sequence[Member[Any]]:
    """Return `members` with unnamed patterns numbered, or raise ValueError if a name still occurs twice."""
    members = number_unnamed(members)
    counts = Counter(name_of(member) for member in members)
    for name, count in counts.items():
        if count > 1:
            raise ValueError(f"two are called {name!r}, and each needs a name of its own.")
    return members


def refuse_name_clashes(members: Sequence[Member[Any]]) -> Sequence[Member[Any]]:
    """Do as `require_unique_names` does, but only for agents and patterns that are not the same one.

    One member may be listed several times.
    """
    declared = {id(member): member for member in members if isinstance(member, DeclaredMember)}
    numbered = dict(zip(declared, require_unique_names(list(declared.values())), strict=True))
    return tuple(numbered.get(id(member), member) for member in members)


def ensure_sees_input(ctx: Context, member: MemberT, *, includes: Any = None) -> MemberT:
    """Return a member that is sure to see what a pattern hands it, even if its prompt has no `{input}`.

    `includes` is the pattern's task, where the input already holds it. An agent without a prompt is shown
    the team's task beside its input, which is left out if it would only repeat `includes`.
    """
    if not isinstance(member, Agent):
        return member
    if member.prompt:
        if "input" in placeholders(member.prompt):
            return member
        return member.model_copy(update={"prompt": f"{member.prompt}\n\n{{input}}"})
    if includes == ctx.task:
        return member.model_copy(update={"prompt": "{input}"})
    return member


def copy_for_output(agent: Agent[Any], output: Any) -> Agent[Any]:
    """Return the same persona with another type of output, and without what was tied to its usual job."""
    fields = {"output": output, "examples": (), "checks": (), "must_call": (), "tools": (), "memory": None}
    return agent.model_copy(update=fields)


def format_sections(sections: Iterable[tuple[str, Any]]) -> str:
    """Return (heading, output) pairs as one text, with each output under its heading."""
    return "\n\n".join(f"{heading}:\n{as_prompt_text(output)}" for heading, output in sections)


def format_roster(members: Iterable[Member[Any]]) -> str:
    """Return a list of members for a model to choose from, as in "- clerk: Files forms. (can: tax, law)"."""
    lines = []
    for member in members:
        line = f"- {name_of(member)}"
        description = _description_of(member)
        if description:
            line += f": {description}"
        capabilities = ", ".join(capabilities_of(member))
        if capabilities:
            line += f" (can: {capabilities})"
        lines.append(line)
    return "\n".join(lines)


def capabilities_of(member: Member[Any]) -> Sequence[str]:
    """Return what a member declares that it can do."""
    return getattr(_unwrap(member), "capabilities", ())


def _description_of(member: Member[Any]) -> str:
    """Return the description given to `tool(...)`, or else what the member says about itself."""
    if not isinstance(member, DeclaredMember):
        description = inspect_function(member).description
        if description:
            return description
    inner = _unwrap(member)
    if isinstance(inner, DeclaredMember):
        return inner.description or str(getattr(inner, "role", ""))
    return inspect_function(inner).doc.partition("\n")[0]


def _unwrap(member: Member[Any]) -> Any:
    """Return what `tool(...)` wraps, or else the member itself."""
    if isinstance(member, DeclaredMember):
        return member
    return inspect_function(member).call
