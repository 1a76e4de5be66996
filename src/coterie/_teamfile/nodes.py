"""YAML as a tree that knows its lines, and has not yet decided what its scalars mean.

The field that a scalar lands in decides that, so an agent called `no`, `null` or `007` keeps its name.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean, fold_name

_CONSTANTS = {"": None, "~": None, "null": None, "true": True, "false": False}
# A number that is too long for these patterns, or that has a leading zero, stays text.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")
_MAX_DECIMAL_LENGTH = 39


@dataclass(slots=True)
class YamlNode:
    """A scalar, a list or a mapping in a team file.

    The `as_` methods read a node in the form that a field needs, and raise `ConfigError` if it has another.
    Their argument `what` names the node in that error.

    Attributes:
        location: The file and line where it begins, such as "team.yaml:12".
        content: A scalar's text as it was written, or the nodes within a list or a mapping.
        quoted: Whether it is a scalar that is marked as text, by quotes, a block or a tag.
        implied: Whether it is the blank value of a key that has no colon, as in `{task}`.
        key_locations: The file and line of each key of a mapping.
        span: Where a scalar begins and ends in the file's text.
        size: How many values it counts for, with every alias expanded.
        height: How many levels it has, with every alias expanded.
    """

    location: str
    content: str | list[YamlNode] | dict[str, YamlNode]
    quoted: bool = False
    implied: bool = False
    key_locations: dict[str, str] = field(default_factory=dict)
    span: tuple[int, int] = (0, 0)
    size: int = 1
    height: int = 1

    @property
    def is_blank(self) -> bool:
        """Whether nothing was written here."""
        return self.content == "" and not self.quoted

    def error(self, problem: str, key: str | None = None) -> ConfigError:
        """Return an error that points at this node's line, or at the line of one of its keys."""
        location = self.location if key is None else self.key_locations[key]
        return ConfigError(f"{location}: {problem}")

    def as_data(self) -> Any:
        """Return plain data. Scalars are typed as in YAML 1.2, except that leading zeros make a text."""
        if isinstance(self.content, list):
            return [item.as_data() for item in self.content]
        if isinstance(self.content, dict):
            return {key: item.as_data() for key, item in self.content.items()}
        if self.quoted:
            return self.content
        return _typed_scalar(self.content)

    def as_text(self, what: str) -> str:
        """Return a scalar exactly as it was written."""
        if not isinstance(self.content, str):
            raise self.error(
                f'{what} should be text. Put it in quotes if it begins with {{, [ or "- ", or holds ": ".'
            )
        return self.content

    def as_list(self) -> list[YamlNode]:
        """Return a list's items. A blank stands for an empty list, and anything else for a list of one."""
        if isinstance(self.content, list):
            return self.content
        if self.is_blank:
            return []
        return [self]

    def as_mapping(self, what: str) -> dict[str, YamlNode]:
        """Return the entries of a mapping whose keys the user chooses. A blank stands for an empty one."""
        if self.is_blank:
            return {}
        if not isinstance(self.content, dict):
            raise self.error(f"{what} should be a mapping, with lines such as `name: value`.")
        return self.content

    def as_fields(self, what: str, known: Collection[str]) -> dict[str, YamlNode]:
        """Return the entries of a mapping whose keys must be `known`, spelled as they are there.

        Letter case and word separators do not matter in a key. An entry with a blank value is left out.
        """
        spellings = {fold_name(name, joiner=""): name for name in known}
        fields: dict[str, YamlNode] = {}
        for key, node in self.as_mapping(what).items():
            name = spellings.get(fold_name(key, joiner=""))
            if name is None:
                problem = f"{what} has no key {key!r:.60}. {did_you_mean(key, known)}"
                if " " in key or node.is_blank:
                    problem += " If it is part of a text, put the text in quotes."
                raise self.error(problem, key)
            if name in fields:
                raise self.error(f"{what} has {name!r} twice.", key)
            fields[name] = node
        return {name: node for name, node in fields.items() if not node.is_blank}


def _typed_scalar(text: str) -> Any:
    if text.lower() in _CONSTANTS:
        return _CONSTANTS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    if len(text) <= _MAX_DECIMAL_LENGTH and _DECIMAL.fullmatch(text):
        return float(text)
    return text


def matching_names(written: str, names: Iterable[str]) -> list[str]:
    """Return the names that differ from what was written only in letter case and word separators."""
    folded = fold_name(written, joiner="")
    return [name for name in names if fold_name(name, joiner="") == folded]


def match_name(written: str, names: Collection[str]) -> str | None:
    """Return the name that was meant: the exact one, or else the only one that matches, or else None."""
    if written in names:
        return written
    matches = matching_names(written, names)
    return matches[0] if len(matches) == 1 else None
