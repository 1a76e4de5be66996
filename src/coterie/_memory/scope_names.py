"""Choosing a memory's scope. Any doubt is an error, since a wrong scope gives one user another's memories."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import unquote

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import as_text
from coterie._foundation.redaction import MARK
from coterie._foundation.template import fill_template, missing_value_message, placeholders
from coterie._store.defaults import DEFAULTS_BY_NUMBER
from coterie._team.frame import Frame
from coterie._team.step_resources import current_resources

SHARED_SCOPE = "default"
# A user's own scope begins with this, so that no user's name is also that of another scope.
USER_PREFIX = "user:"
# An owner's scope is "owner:NAME", and that of each `user` in the owner's runs is "owner:NAME/user:NAME".
OWNER_PREFIX = "owner:"
# A slash in an owner's name would make it look like another owner's user, and a brace like a placeholder.
_OWNER_ESCAPES = str.maketrans({"%": "%25", "/": "%2F", "{": "%7B", "}": "%7D"})

_TO_SHARE = f"To share one memory among all users, give it the scope {SHARED_SCOPE!r}."


def choose_scope(template: str | None, frame: Frame | None) -> str:
    """Return the scope of a memory that names `template`, or none. `frame` is None outside team code."""
    if template is None:
        return _unnamed_scope(frame)
    name = _named_scope(template, frame)
    owner = _current_owner(frame)
    if owner and name.startswith(OWNER_PREFIX) and not belongs_to(name, owner):
        raise ConfigError(
            f"A memory's scope: {name!r:.80} is another owner's, and this run belongs to {owner!r:.60}. "
            "Leave the scope out to give each owner their own."
        )
    return name


def scope_of_owner(owner: str) -> str:
    """Return the scope of an owner's runs that have no `user`."""
    return OWNER_PREFIX + owner.translate(_OWNER_ESCAPES)


def belongs_to(scope: str, owner: str) -> bool:
    """Return whether a scope is an owner's own, or one within it."""
    return scope.partition("/")[0] == scope_of_owner(owner)


def name_in_scope(scope: str) -> str:
    """Return the last part of a scope's name, which in one such as "customer:ada" is the person's."""
    return re.split("[:/]", scope)[-1]


def owner_of_scope(scope: str) -> str | None:
    """Return the owner whose scope this is, if it is any owner's."""
    if not scope.startswith(OWNER_PREFIX):
        return None
    return unquote(scope.partition("/")[0].removeprefix(OWNER_PREFIX))


def _current_owner(frame: Frame | None) -> str:
    """Return the owner of the run whose team code or step is asking, or "" if there is none."""
    if frame:
        return frame.run_state.owner
    resources = current_resources.get()
    return resources.started.owner if resources else ""


def _named_scope(template: str, frame: Frame | None) -> str:
    problem = _find_scope_problem(template, frame)
    if problem:
        raise ConfigError(f"A memory's scope: {problem}")
    if frame is None:
        return template

    name = "".join(fill_template(template, frame.run_state.values))
    poses_as_person = any(
        name.startswith(prefix) and not template.startswith(prefix) for prefix in (USER_PREFIX, OWNER_PREFIX)
    )
    poses_as_shared = name == SHARED_SCOPE and "user" in placeholders(template)
    if (poses_as_person or poses_as_shared) and not frame.run_state.defaults.shares_memory_between_users:
        raise ConfigError(
            f"A memory's scope: {template!r} gives {name!r:.80}, which belongs to others. Begin it with a "
            "fixed word, or leave the scope out to give each user their own."
        )
    return name


def _unnamed_scope(frame: Frame | None) -> str:
    """Return the scope of the run's owner or user, in team code or in a step, or else the shared one."""
    resources = current_resources.get()
    if frame:
        values = frame.run_state.values
        defaults = frame.run_state.defaults
    elif resources:
        values = resources.started.values
        defaults = DEFAULTS_BY_NUMBER[resources.started.defaults]
    else:
        return SHARED_SCOPE

    if defaults.shares_memory_between_users:
        return SHARED_SCOPE
    if frame and _is_overridden("user", frame):
        raise ConfigError(
            "A memory with no scope belongs to the run's `user`, but something within the run has given that "
            f"name another value. Rename it, or use Memory(scope=...) there. {_TO_SHARE}"
        )
    return default_scope(_current_owner(frame), values.get("user"))


def default_scope(owner: str | None, user: Any) -> str:
    """Return the scope of a memory that names none, in a run with this owner and this value for `user`."""
    if not owner:
        return _scope_of_user(user)
    if user is None or as_text(user) == owner:
        return scope_of_owner(owner)
    # A `user` only divides the owner's memory, so no value leads out of it.
    return f"{scope_of_owner(owner)}/{_scope_of_user(user)}"


def _scope_of_user(user: Any) -> str:
    if user is None:
        return SHARED_SCOPE
    name = as_text(user)
    unfit = _why_unfit(name)
    if unfit:
        raise ConfigError(f"A memory with no scope belongs to the run's `user`, which {unfit}. {_TO_SHARE}")
    return USER_PREFIX + name


def _why_unfit(value: str) -> str | None:
    """Return why many users might have this same value, as a clause, or None if there is no such reason."""
    if not value.strip():
        return "is empty"
    if MARK in value:
        return "held a secret, and cannot be told from others without it"
    return None


def _is_overridden(name: str, frame: Frame) -> bool:
    """Return whether something within the run has set a value that the run's caller did not."""
    value = frame.run_state.values.get(name)
    # Identity is tested first, since some values, such as NaN, do not equal themselves.
    return frame.values.get(name) is not value and frame.values[name] != value


def _find_scope_problem(template: str, frame: Frame | None) -> str | None:
    """Return why a scope cannot be filled in safely, or None if it can. Its last problem is the one told."""
    names = placeholders(template)
    literal_parts = _literal_parts(template)
    separators = literal_parts[1:-1]
    for name in reversed(names):
        problem = _find_value_problem(name, separators, frame)
        if problem:
            return problem
    if any("{" in part or "}" in part for part in literal_parts):
        return "it has a stray brace."
    return None


def _literal_parts(template: str) -> list[str]:
    """Return the texts before, between and after a template's placeholders, including the empty ones."""
    gaps = dict.fromkeys(placeholders(template), "\0")
    return "".join(fill_template(template, gaps)).split("\0")


def _find_value_problem(name: str, separators: list[str], frame: Frame | None) -> str | None:
    """Return why one placeholder cannot be filled in. `separators` are the texts between placeholders."""
    placeholder = "{" + name + "}"
    if frame is None:
        return f"{placeholder} has a value only in an agent or in team code, such as a tool with ctx."

    run_values = frame.run_state.values
    value = run_values.get(name)
    if _is_overridden(name, frame):
        return f"{placeholder} must be the run's own value. Within a run, use Memory(scope=...)."
    if name not in run_values:
        return missing_value_message(name, run_values)

    text = "" if value is None else as_text(value)
    unfit = _why_unfit(text)
    if unfit:
        return f"the value of {placeholder} {unfit}."
    # In "{org}/{user}", the values "a/b" and "c" would give the same scope as "a" and "b/c".
    if any(separator in text for separator in separators):
        return f"the value of {placeholder} cannot be told from the values beside it."
    return None
