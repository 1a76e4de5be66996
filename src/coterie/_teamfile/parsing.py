"""From YAML text to nodes, within limits. The parser's events are read one by one, so refusal is quick."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from coterie._foundation.errors import ConfigError
from coterie._foundation.jsonvalue import to_jsonable
from coterie._teamfile.nodes import Node

MAX_DEPTH = 40
MAX_VALUES = 20_000
_CHARACTERS_A_VALUE = 200  # long texts count by their length, or aliases of one could fill the memory


def parse(text: str, source: str) -> Node:
    """Raises `ConfigError` with the line and the cause."""
    try:
        documents = _Parser(text, source).documents()
    except MarkedYAMLError as error:
        raise _explain(error, text, source) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(
            f"{source}:{line}: YAML cannot hold the character U+{error.character:04X}."
        ) from None
    except (YAMLError, ValueError, AssertionError, OverflowError) as error:
        raise ConfigError(f"{source}: this is not valid YAML: {error}.") from None
    if not documents:
        raise ConfigError(f"{source} is empty. A team file needs `agents` and `team`.")
    if len(documents) > 1:
        raise documents[1].mistake("a second document begins here, and a team file has only one.")
    return documents[0]


class _Parser:
    def __init__(self, text: str, source: str) -> None:
        self._stream: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
        self._text = text
        self._source = source
        self._anchors: dict[str, Node] = {}
        self._values = 0

    def documents(self) -> list[Node]:
        roots = [self._node(event, 1) for event in self._stream if isinstance(event, events.NodeEvent)]
        return [root for root in roots if not root.is_blank]

    def _node(self, event: Any, depth: int) -> Node:
        node, before = Node(f"{self._source}:{event.start_mark.line + 1}", ""), self._values
        if isinstance(event, events.AliasEvent):
            if (target := self._anchors.get(event.anchor)) is None:
                raise node.mistake(
                    f"*{event.anchor} names no finished &{event.anchor}. Quote text that begins with *."
                )
            self._count(node, target.size, depth + target.height - 1)
            return target
        if event.tag and event.tag != "tag:yaml.org,2002:str":
            raise node.mistake("a team file has no tags. Put text that begins with ! in quotes.")
        if isinstance(event, events.ScalarEvent):
            node.content, node.quoted = to_jsonable(str(event.value)), bool(event.style or event.tag)
            self._count(node, 1 + len(event.value) // _CHARACTERS_A_VALUE, depth)
            self._check_ending(node, event.end_mark.index)
        else:
            self._count(node, 1, depth)
            children = self._children(depth)
            if event.flow_style and isinstance(event, events.MappingStartEvent):
                _check_commas(children)
            node.height += max((child.height for child in children), default=0)
            node.content = (
                children if isinstance(event, events.SequenceStartEvent) else _pairs(node, children)
            )
        node.size = self._values - before
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _check_ending(self, node: Node, end: int) -> None:
        node.implied = node.is_blank and self._text[end - 1 : end] != ":"
        cut = re.match(r" #\d" if " " not in node.content else r" #\w", self._text[end : end + 3])
        if cut and not node.quoted:
            logging.getLogger("coterie").warning(
                "%s: the text ends at #, which begins a comment. To keep the rest, put it all in quotes.",
                node.where,
            )

    def _children(self, depth: int) -> list[Node]:
        children = []
        while not isinstance(event := next(self._stream), events.CollectionEndEvent):
            children.append(self._node(event, depth + 1))
        return children

    def _count(self, node: Node, values: int, depth: int) -> None:
        self._values += values
        if depth > MAX_DEPTH:
            raise node.mistake(f"this is nested deeper than the limit of {MAX_DEPTH} levels.")
        if self._values > MAX_VALUES:
            raise node.mistake(
                f"with its aliases expanded, the file is over the limit of {MAX_VALUES:,} values."
            )


def _check_commas(children: list[Node]) -> None:
    """YAML reads `{a: 0,5}` as two keys, and `{a:1}` as one with no value. `{task}` is left to its field."""
    values = children[1::2]
    for key, value in zip(children[::2], values, strict=True):
        if value.implied and (":" in key.content or not all(each.implied for each in values)):
            raise key.mistake(
                f"{key.value()!r:.60} is read as a key with no value. Within braces, put text that holds a "
                "comma in quotes, write decimals with a point, and leave a space after each colon."
            )


def _pairs(node: Node, children: list[Node]) -> dict[str, Node]:
    merged: dict[str, Node] = {}
    own: dict[str, Node] = {}
    for key, value in zip(children[::2], children[1::2], strict=True):
        name = key.text("A key")
        if name == "<<" and not key.quoted:
            for source in reversed(value.items()):
                merged |= source.mapping("What << merges")
                node.keys = source.keys | node.keys
        elif name[:1].isspace() and not key.quoted:
            raise key.mistake("this line is indented with a no-break space. Use ordinary spaces.")
        elif name in own:
            raise key.mistake(f"{name!r:.60} is given twice; it is also at {node.keys[name]}.")
        else:
            own[name], node.keys[name] = value, key.where
    return merged | own


def _explain(error: MarkedYAMLError, text: str, source: str) -> ConfigError:
    problem, context = str(error.problem), str(error.context or "")
    # An unclosed quote or bracket is noticed far from where it was opened.
    opened = error.context_mark if re.search("quoted|flow|simple key", context) else None
    number = (opened or error.problem_mark or error.context_mark).line
    line = "".join(text.split("\n")[number : number + 1])
    hint = ""
    if line.lstrip(" ").startswith("\t"):
        hint = " Indent with spaces, not tabs."
    elif "\\t" in problem:
        hint = " Use a space in place of the tab, or put the text in quotes."
    elif "escape" in problem:
        hint = " Put text that holds a backslash in single quotes."
    elif line.lstrip(" ")[:1].isspace():
        hint = " Indent with ordinary spaces, not no-break ones."
    elif line.startswith("```"):
        hint = " Remove the ``` lines around it."
    elif pasted := re.search(r"^[ \w-]*:\xa0", text, re.MULTILINE):
        number, hint = text.count("\n", 0, pasted.start()), " A no-break space follows the colon; retype it."
    elif "mapping values" in problem:
        hint = ' Check the indentation, and put text that holds ": " in quotes.'
    elif re.search(r"^[^:]*:\s+[{\[@`*%\"']", line) and not opened:
        hint = " Put the whole text in quotes, or after a | on lines of its own."
    what = f"{context}, {problem}" if opened else problem
    return ConfigError(f"{source}:{number + 1}: this is not valid YAML: {what}.{hint}")
