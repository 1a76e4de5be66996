"""YAML as a tree that knows its lines, and has not yet decided what its scalars mean.

The field that a scalar lands in decides that, so an agent called `no`, `null` or `007` keeps its name.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from coterie._foundation.errors import ConfigError
from coterie._foundation.names import did_you_mean

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|(0|[1-9][0-9]*)(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?")


@dataclass(slots=True)
class Node:
    where: str  # "team.yaml:12"
    content: str | list[Node] | dict[str, Node]
    quoted: bool = False
    implied: bool = False  # the blank value of a key that has no colon
    keys: dict[str, str] = field(default_factory=dict)  # where each key of a mapping stands
    # With every alias expanded:
    size: int = 1
    height: int = 1

    def mistake(self, problem: str, key: str | None = None) -> ConfigError:
        return ConfigError(f"{self.where if key is None else self.keys[key]}: {problem}")

    @property
    def is_blank(self) -> bool:
        return self.content == "" and not self.quoted

    def value(self) -> Any:
        """Plain data, with scalars typed as in YAML 1.2, but for leading zeros, which stay text."""
        content = self.content
        if isinstance(content, list):
            return [item.value() for item in content]
        if isinstance(content, dict):
            return {key: item.value() for key, item in content.items()}
        if self.quoted:
            return content
        if content.lower() in _WORDS:
            return _WORDS[content.lower()]
        if _INTEGER.fullmatch(content):
            return int(content)
        return float(content) if len(content) < 40 and _DECIMAL.fullmatch(content) else content

    def text(self, what: str) -> str:
        if isinstance(self.content, str):
            return self.content
        raise self.mistake(
            f'{what} should be text. Put it in quotes if it begins with {{, [ or "- ", or holds ": ".'
        )

    def items(self) -> list[Node]:
        """One item stands for a list of one."""
        if isinstance(self.content, list):
            return self.content
        return [] if self.is_blank else [self]

    def mapping(self, what: str) -> dict[str, Node]:
        if self.is_blank:
            return {}
        if not isinstance(self.content, dict):
            raise self.mistake(f"{what} should be a mapping, with lines such as `name: value`.")
        return self.content

    def fields(self, what: str, known: Collection[str]) -> dict[str, Node]:
        """A mapping with fixed keys, whose letter case and word separators do not matter."""
        spellings = {fold(name): name for name in known}
        found: dict[str, Node] = {}
        for key, node in self.mapping(what).items():
            name = spellings.get(fold(key))
            if name is None:
                quote = (
                    " If it is part of a text, put the text in quotes." if " " in key or node.is_blank else ""
                )
                raise self.mistake(f"{what} has no key {key!r:.60}. {did_you_mean(key, known)}{quote}", key)
            if name in found:
                raise self.mistake(f"{what} has {name!r} twice.", key)
            found[name] = node
        return {name: node for name, node in found.items() if not node.is_blank}


def fold(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()
