"""Reading YAML so that it can be changed and written again with its comments, and each scalar as it was."""

from __future__ import annotations

import io
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import CommentMark
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import FoldedScalarString, LiteralScalarString
from ruamel.yaml.tokens import CommentToken

_UNLIMITED_WIDTH = 100_000
# Where the library keeps the comment that follows a value, in the list that it has for each key.
_AFTER_VALUE = 2


class _TextResolver(VersionedResolver):
    """Takes a scalar for text, so that `TRUE`, `1.50` and `2024-02-30` are written as they were read."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and value not in ("", "<<"):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


def parse(text: str) -> Any:
    return _yaml().load(text)


def dump(document: Any) -> str:
    text = io.StringIO()
    _yaml().dump(document, text)
    return text.getvalue()


def take_following_comments(mapping: CommentedMap) -> str:
    """Remove and return the lines after a mapping's last value, which are about what comes next."""
    holder, key = _last_item(mapping)
    token = _last_comments(mapping)[_AFTER_VALUE]
    if token is None or isinstance(holder[key], LiteralScalarString | FoldedScalarString):
        return ""
    same_line, _, following = token.value.partition("\n")
    token.value = f"{same_line}\n"
    return str(following)


def put_following_comments(mapping: CommentedMap, lines: str) -> None:
    if lines:
        _last_comments(mapping)[_AFTER_VALUE] = CommentToken(f"\n{lines}", CommentMark(0))


def _last_item(mapping: CommentedMap) -> tuple[CommentedMap, Any]:
    """Return the innermost mapping that this one ends in, and its last key."""
    key, value = list(mapping.non_merged_items())[-1]
    is_block = isinstance(value, CommentedMap) and not value.fa.flow_style()
    return _last_item(value) if is_block and list(value.non_merged_items()) else (mapping, key)


def _last_comments(mapping: CommentedMap) -> list[Any]:
    holder, key = _last_item(mapping)
    comments: list[Any] = holder.ca.items.setdefault(key, [None] * 4)
    return comments


def _yaml() -> YAML:
    yaml = YAML()
    yaml.Resolver = _TextResolver
    yaml.preserve_quotes = True
    yaml.width = _UNLIMITED_WIDTH
    yaml.indent(mapping=2, sequence=4, offset=2)
    return yaml
