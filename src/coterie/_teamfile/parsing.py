"""Parsing YAML text into nodes, within limits, and explaining the mistakes that people make in YAML."""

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
from coterie._teamfile.nodes import YamlNode

MAX_DEPTH = 40
MAX_VALUES = 20_000
# A long text counts as one more value for each so many characters, or its aliases could fill the memory.
_CHARACTERS_PER_VALUE = 200

_STRING_TAG = "tag:yaml.org,2002:str"
_MERGE_KEY = "<<"


def parse(text: str, source: str) -> YamlNode:
    """Return the root of the one document in a text. `source` is the name of its file.

    Raises:
        ConfigError: The text is not valid YAML, or is over a limit. The message gives the line and the cause.
    """
    try:
        documents = _NodeReader(text, source).read_documents()
    except MarkedYAMLError as error:
        raise _explain_syntax_error(error, text, source) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        problem = f"YAML cannot hold the character U+{error.character:04X}."
        raise ConfigError(f"{source}:{line}: {problem}") from None
    except (YAMLError, ValueError, AssertionError, OverflowError) as error:
        raise ConfigError(f"{source}: this is not valid YAML: {error}.") from None
    if not documents:
        raise ConfigError(f"{source} is empty. A team file needs `agents` and `team`.")
    if len(documents) > 1:
        raise documents[1].error("a second document begins here, and a team file has only one.")
    return documents[0]


class _NodeReader:
    """Builds nodes from the parser's events, one at a time, so that a file over a limit is refused early."""

    def __init__(self, text: str, source: str) -> None:
        self._events: Iterator[Any] = YAML(typ="safe", pure=True).parse(text)
        self._text = text
        self._source = source
        self._anchors: dict[str, YamlNode] = {}
        self._value_count = 0

    def read_documents(self) -> list[YamlNode]:
        """Return the root of each document that is not empty."""
        roots = []
        for event in self._events:
            if isinstance(event, events.NodeEvent):
                roots.append(self._read_node(event, depth=1))
        return [root for root in roots if not root.is_blank]

    def _read_node(self, event: Any, depth: int) -> YamlNode:
        """Return the node that begins with this event, reading on to its end."""
        node = YamlNode(f"{self._source}:{event.start_mark.line + 1}", "")
        if isinstance(event, events.AliasEvent):
            return self._follow_alias(node, event.anchor, depth)
        if event.tag and event.tag != _STRING_TAG:
            raise node.error("a team file has no tags. Put text that begins with ! in quotes.")

        count_before = self._value_count
        if isinstance(event, events.ScalarEvent):
            self._fill_scalar(node, event, depth)
        else:
            self._fill_collection(node, event, depth)
        node.size = self._value_count - count_before
        # An anchor is known only once its node is finished, so no node can contain itself.
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _follow_alias(self, alias: YamlNode, anchor: str, depth: int) -> YamlNode:
        target = self._anchors.get(anchor)
        if target is None:
            raise alias.error(f"*{anchor} names no finished &{anchor}. Quote text that begins with *.")
        self._count(alias, target.size, depth + target.height - 1)
        return target

    def _fill_scalar(self, node: YamlNode, event: Any, depth: int) -> None:
        node.content = to_jsonable(str(event.value))
        node.quoted = bool(event.style or event.tag)
        self._count(node, 1 + len(event.value) // _CHARACTERS_PER_VALUE, depth)
        end = event.end_mark.index
        node.span = (event.start_mark.index, end)
        node.implied = node.is_blank and self._text[end - 1 : end] != ":"
        if not node.quoted:
            _warn_if_cut_by_comment(node, following=self._text[end : end + 3])

    def _fill_collection(self, node: YamlNode, event: Any, depth: int) -> None:
        self._count(node, 1, depth)
        children = []
        for child_event in self._events:
            if isinstance(child_event, events.CollectionEndEvent):
                break
            children.append(self._read_node(child_event, depth + 1))
        node.height += max((child.height for child in children), default=0)

        if isinstance(event, events.SequenceStartEvent):
            node.content = children
            return
        # The children of a mapping are its keys and values, by turns.
        entries = list(zip(children[::2], children[1::2], strict=True))
        if event.flow_style:
            _check_entries_in_braces(entries)
        _fill_mapping(node, entries)

    def _count(self, node: YamlNode, values: int, depth: int) -> None:
        """Add a node's values to the file's total, and raise if the file is now over a limit."""
        self._value_count += values
        if depth > MAX_DEPTH:
            raise node.error(f"this is nested deeper than the limit of {MAX_DEPTH} levels.")
        if self._value_count > MAX_VALUES:
            raise node.error(
                f"with its aliases expanded, the file is over the limit of {MAX_VALUES:,} values."
            )


def _fill_mapping(node: YamlNode, entries: list[tuple[YamlNode, YamlNode]]) -> None:
    """Give a mapping its entries. Its own override those that `<<` merges, where the first source wins."""
    merged: dict[str, YamlNode] = {}
    own: dict[str, YamlNode] = {}
    for key, value in entries:
        name = key.as_text("A key")
        if name == _MERGE_KEY and not key.quoted:
            for source in reversed(value.as_list()):
                merged |= source.as_mapping("What << merges")
                node.key_locations = source.key_locations | node.key_locations
        elif name[:1].isspace() and not key.quoted:
            raise key.error("this line is indented with a no-break space. Use ordinary spaces.")
        elif name in own:
            raise key.error(f"{name!r:.60} is given twice; it is also at {node.key_locations[name]}.")
        else:
            own[name] = value
            node.key_locations[name] = key.location
    node.content = merged | own


# Valid YAML that does not say what its author meant


def _warn_if_cut_by_comment(node: YamlNode, following: str) -> None:
    """Warn of a text such as `Fix bug #12 first`, where the # was hardly meant to begin a comment."""
    # After a single word, `#first` is likely to be a comment, and only a number is suspect.
    suspect = r" #\w" if " " in node.content else r" #\d"
    if re.match(suspect, following):
        logging.getLogger("coterie").warning(
            "%s: the text ends at #, which begins a comment. To keep the rest, put it all in quotes.",
            node.location,
        )


def _check_entries_in_braces(entries: list[tuple[YamlNode, YamlNode]]) -> None:
    """Refuse `{a: 0,5}`, which YAML reads as two keys, and `{a:1}`, which it reads as a key with no value.

    Braces that hold only bare words, such as `{task}`, are let through. Their field has a better message.
    """
    has_only_bare_keys = all(value.implied for _, value in entries)
    for key, value in entries:
        if value.implied and (":" in key.content or not has_only_bare_keys):
            raise key.error(
                f"{key.as_data()!r:.60} is read as a key with no value. Within braces, put text that holds a "
                "comma in quotes, write decimals with a point, and leave a space after each colon."
            )


# Invalid YAML


def _explain_syntax_error(error: MarkedYAMLError, text: str, source: str) -> ConfigError:
    """Return the parser's error with the line to look at, and with a hint if the mistake is a common one."""
    problem = str(error.problem)
    context = str(error.context or "")
    # An unclosed quote or bracket is noticed far from where it was opened, so we point at the opening.
    is_unclosed = bool(error.context_mark and re.search("quoted|flow|simple key", context))
    if is_unclosed:
        line_index = error.context_mark.line
        cause = f"{context}, {problem}"
    else:
        line_index = (error.problem_mark or error.context_mark).line
        cause = problem
    lines = text.split("\n")
    line = lines[line_index] if line_index < len(lines) else ""

    hint = _hint_about_characters(line, problem)
    if not hint:
        # A no-break space after a colon makes the parser fail only on a later line.
        no_break_space = re.search(r"^[ \w-]*:\xa0", text, re.MULTILINE)
        foreign_comment = re.search(r"^[ \t]*(//|/\*)", text, re.MULTILINE)
        if no_break_space:
            line_index = text.count("\n", 0, no_break_space.start())
            hint = "A no-break space follows the colon; retype it."
        elif foreign_comment and text.lstrip().startswith(("{", "/")):
            line_index = text.count("\n", 0, foreign_comment.start())
            hint = "A comment begins with #, even in JSON."
        else:
            hint = _hint_about_quoting(line, problem, is_unclosed=is_unclosed)

    message = f"{source}:{line_index + 1}: this is not valid YAML: {cause}."
    if hint:
        message += f" {hint}"
    return ConfigError(message)


def _hint_about_characters(line: str, problem: str) -> str | None:
    after_indent = line.lstrip(" ")
    if after_indent.startswith("\t"):
        return "Indent with spaces, not tabs."
    if "\\t" in problem:
        return "Use a space in place of the tab, or put the text in quotes."
    if "escape" in problem:
        return "Put text that holds a backslash in single quotes."
    if after_indent[:1].isspace():
        return "Indent with ordinary spaces, not no-break ones."
    if line.startswith("```"):
        return "Remove the ``` lines around it."
    return None


def _hint_about_quoting(line: str, problem: str, *, is_unclosed: bool) -> str | None:
    if re.search(r"[{\[].*[^\"']\$\{", line):
        return 'Between braces or brackets, put a variable in quotes, as in "${NAME}".'
    if "mapping values" in problem:
        return 'Check the indentation, and put text that holds ": " in quotes.'
    value_begins_with_syntax = re.search(r"^[^:]*:\s+[{\[@`*%\"']", line)
    if value_begins_with_syntax and not is_unclosed:
        return "Put the whole text in quotes, or after a | on lines of its own."
    return None
