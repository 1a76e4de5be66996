"""Recognising a tool call that a model has written into its text, where it runs nothing.

Each family of models has its own way to write a call, which its server is meant to take out of the text. A
server that does not leaves a reply that looks like an answer. Such a call is never run, since the text may
have been copied from a page or a document. The model is asked again.
"""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from itertools import islice
from typing import Any

from coterie._agent.quoting import CodeBlock, Quotations, code_blocks

# These tokens have no other use, so they mark a call even if the tool's name is one that the model made up.
_CALL_TOKEN = (
    r"<[^<>\s]{0,20}(?:tool|function)[_▁-]?calls?[^<>\s]{0,20}>"  # Hermes, Qwen, GLM, DeepSeek, Kimi and more
    r"|\[TOOL_CALLS\]|<\|python_(?:tag|start)\|>|<\|START_ACTION\|>|<\|tools_prefix\|>|<\|open\|>(?:tools|call)"
    r"|<function=|(?:<\|\w{1,9}\|>|assistant|commentary|analysis| ){0,6}to=functions\."
)
# These mark a call only before the name of one of the agent's tools.
_CALL_OPENING = (
    r"<[^<>\s]{0,20}invoke name=|<function(?: name=|>)|<tools?>|<tool_(?:use|code|name)>|<call:"
    r"|<name>(?=[\w-]{1,64}(?:</name>)?\s{0,9}</?(?:param|arg))|<\|action_start\|>|functools(?=\[)|>>>(?=\w)"
    r"|\bcall:(?=[\w:]{1,80}\{)|\[(?:TOOL_REQUEST|tool_call|Calling tool)"
    r"|^\**Action:(?=.{0,80}\n+\**Action Input:)"
)
CALL_MARKER = re.compile(rf"(?P<token>{_CALL_TOKEN})|{_CALL_OPENING}", re.IGNORECASE | re.MULTILINE)
# The tool's name follows its marker within this many characters.
_NAME_DISTANCE = 200
# This bounds the search in a reply that is nothing but markers or brackets.
_MAX_CANDIDATES = 200

_NAMESPACE = r"(?:functions\.|default_api[.:]|tools\.)?"
_PYTHON_CALL = re.compile(
    rf"\[?\s*+(?:print\()?{_NAMESPACE}(?P<name>[\w-]++)(?:\(| ?\{{).*[)}}]\s*+\]?", re.DOTALL
)
_START_OF_JSON_CALL = re.compile(
    r"""\[?\s*\{\s*["']name["']:\s*["'](?P<name>[\w-]+)["'],\s*["'](?:arguments|parameters)["']"""
)
_LINE_OF_JSON = re.compile(r"(?:^|(?<=[.!:] ))[ \t]*+(?=[\[{])", re.MULTILINE)
_NAME_KEYS = ("name", "tool", "tool_name", "function", "function_name", "action", "recipient_name")
_ARGUMENT_KEYS = ("arguments", "parameters", "args", "params", "input", "tool_input", "action_input")
_WRAPPER_KEYS = ("function", "function_call", "functionCall", "tool_call", "tool_calls", "tool_uses")

_CALL_LANGUAGES = ("tool_code", "tool_call", "tool_calls", "tool_use", "tool")
_ANNOUNCEMENT = re.compile(
    r"\b(?:I'll|I will|I need to|I'm going to|let me|let's)(?: \w+)? "
    r"(?:call|use|invoke|run|check|look|search|fetch|get|query)\b[^\n]*\s*\Z",
    re.IGNORECASE,
)
_SENTENCE_ENDS = (".", "!", "?", "。", "！", "？")  # noqa: RUF001


def is_written_call(text: str, tool_names: Collection[str]) -> bool:
    """Return whether a reply is an attempt to call a tool. One that only quotes a call is not."""
    text = text.strip()
    if _has_marked_call(text, tool_names) or _has_bare_call(text, tool_names):
        return True
    return any(_is_call_in_block(text, block, tool_names) for block in code_blocks(text))


def _is_call_in_block(text: str, block: CodeBlock, tool_names: Collection[str]) -> bool:
    """A fenced call is an example, unless it is the whole reply, or the reply says that it is making it."""
    is_whole_reply = block.start == 0 and block.end == len(text)
    is_meant = is_whole_reply or _is_announced(text, block.start)
    if not is_meant and block.language not in _CALL_LANGUAGES:
        return False
    code = block.code.strip()
    return _has_marked_call(code, tool_names, at_start=True) or _is_whole_call(code, tool_names)


def _is_announced(text: str, position: int) -> bool:
    return bool(_ANNOUNCEMENT.search(text, max(position - _NAME_DISTANCE, 0), position))


# Calls with a marker, such as <tool_call> or [TOOL_CALLS]


def _has_marked_call(text: str, tool_names: Collection[str], *, at_start: bool = False) -> bool:
    if not CALL_MARKER.search(text):
        return False
    quotations = Quotations(text)
    quoted_until = 0
    unquoted = (marker for marker in CALL_MARKER.finditer(text) if marker.start() not in quotations)
    for marker in islice(unquoted, _MAX_CANDIDATES):
        if at_start and marker.start() > 0:
            return False
        if marker.start() < quoted_until:
            continue
        name = _find_name(text, marker, tool_names)
        is_plainly_a_call = marker["token"] and marker.start() == 0
        if not name and not is_plainly_a_call:
            continue
        if not _is_part_of_sentence(text, marker.start(), name.end() if name else marker.start()):
            return True
        quoted_until = _end_of_line(text, marker.start())
    return False


def _find_name(text: str, marker: re.Match[str], tool_names: Collection[str]) -> re.Match[str] | None:
    """Return where a marker names one of the tools. Only markup may come between the two, and no words."""
    names = "|".join(map(re.escape, tool_names))
    markup = r"""(?:<[^<>\s]*>|[\s"'`*\[{:.=]|functions?|default_api|json|print\(|call|tool|name)*?"""
    as_json = rf"""[^\n]*?\s*[\[{{][^<]*?["'](?:tool_)?name["']\s*:\s*["']{_NAMESPACE}"""
    as_attribute = r"""[^\n]*?(?:name|tool)=["']|\s*<[^<>]*(?:name=["']|=)"""
    pattern = re.compile(rf"(?:{markup}|{as_json}|{as_attribute})(?:{names})(?![\w-])")
    return pattern.match(text, marker.end(), marker.end() + _NAME_DISTANCE)


def _is_part_of_sentence(text: str, start: int, name_end: int) -> bool:
    """Return whether the markup that begins at `start` is a phrase within a sentence about it."""
    before = text[text.rfind("\n", 0, start) + 1 : start].strip()
    line_end = _end_of_line(text, start)
    markup_end = max(text.rfind(closer, start, line_end) for closer in ">}])") + 1
    if markup_end < name_end:
        return False
    after = text[markup_end:line_end].rstrip()
    if before.endswith(_SENTENCE_ENDS):
        return False
    if before:
        return bool(after) and not after.startswith(("{", "[", '"'))
    return after.startswith(",") or (after.startswith(" ") and after[1].islower())


def _end_of_line(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


# Calls with no marker: a JSON object, or a call as Python writes one


def _has_bare_call(text: str, tool_names: Collection[str]) -> bool:
    if _is_whole_call(text, tool_names):
        return True
    if not any(name in text for name in tool_names):
        return False
    last_line = text.rfind("\n") + 1
    if _is_announced(text, last_line) and _is_python_call(text[last_line:], tool_names):
        return True
    quotations = Quotations(text)
    position = 0
    for _ in range(_MAX_CANDIDATES):
        line = _LINE_OF_JSON.search(text, position)
        if not line:
            return False
        start = line.end()
        data, end = _json_at(text, start)
        position = max(end, start + 1)
        if start in quotations:
            continue
        if text[start] == "[" and _is_python_call(text[start:], tool_names):
            return True
        if _names_a_call(data, tool_names) and not text[end : _end_of_line(text, end)].strip(" ;\r"):
            return True
    return False


def _is_whole_call(text: str, tool_names: Collection[str]) -> bool:
    data, end = _json_at(text, 0)
    if _names_a_call(data, tool_names):
        return not text[end:].startswith(" ") or not text[end + 1 :][:1].islower()
    broken = _START_OF_JSON_CALL.match(text) if data is None else None
    return bool(broken and broken["name"] in tool_names) or _is_python_call(text, tool_names)


def _is_python_call(text: str, tool_names: Collection[str]) -> bool:
    call = _PYTHON_CALL.fullmatch(text)
    if not call or call["name"] not in tool_names:
        return False
    # This is prose, as in "add(1, 2) is 3 (I checked)".
    return not re.search(r"[)}] [\w=]", re.sub(r'"[^"]*"', "", text))


def _json_at(text: str, start: int) -> tuple[Any, int]:
    if not text.startswith(("{", "["), start):
        return None, start
    try:
        return json.JSONDecoder(strict=False).raw_decode(text, start)
    except (ValueError, RecursionError):
        return None, start


def _names_a_call(data: Any, tool_names: Collection[str], depth: int = 4) -> bool:
    """Return whether some JSON is a call to one of the tools, a list of calls, or a wrapper around one."""
    if depth == 0:
        return False
    if isinstance(data, list):
        return any(_names_a_call(item, tool_names, depth - 1) for item in data)
    if not isinstance(data, dict):
        return False
    names = [re.sub(f"^{_NAMESPACE}", "", data[key]) for key in _NAME_KEYS if isinstance(data.get(key), str)]
    has_arguments = any(key in data for key in _ARGUMENT_KEYS)
    is_definition = "description" in data
    if has_arguments and not is_definition and any(name in tool_names for name in names):
        return True
    return any(_names_a_call(data.get(key), tool_names, depth - 1) for key in _WRAPPER_KEYS)
