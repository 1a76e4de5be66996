"""`${NAME}` in a team file. It is filled in the file's settings, and never in a text for a model."""

from __future__ import annotations

import logging
import re
from dataclasses import replace
from pathlib import PureWindowsPath

from coterie._foundation.credentials import secrets_in_setting
from coterie._foundation.environment import read_setting
from coterie._foundation.jsonvalue import fix_surrogates
from coterie._foundation.redaction import redact, register_environment
from coterie._teamfile.nodes import YamlNode
from coterie._tools.mcp import MCP

_VARIABLE = re.compile(r"\$\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\}", re.ASCII)
_VARIABLE_OR_ESCAPE = re.compile(rf"\$\$\{{|{_VARIABLE.pattern}", re.ASCII)
# This also matches a `${` that begins no variable.
_ANY_OPENING = re.compile(rf"{_VARIABLE_OR_ESCAPE.pattern}|\$\{{", re.ASCII)
# In prose, only capitals tell a variable from a price, such as "${price}".
_VARIABLE_IN_TEXT = re.compile(r"\$\{([A-Z_][A-Z0-9_]*)(?::-[^{}]*)?\}")
# These are a shell's, Windows', LiteLLM's and Jinja's ways to name a variable.
_OTHER_SPELLING = re.compile(
    r"\$([A-Z_][A-Z0-9_]*)|%([A-Z_][A-Z0-9_]*)%|os\.environ/(\w+)|\{\{ *(?:env\.)?([A-Z_][A-Z0-9_]*) *\}\}"
)
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "pwsh", "powershell")

logger = logging.getLogger("coterie")


def fill_variables(node: YamlNode, *, is_free_text: bool = False) -> YamlNode:
    """Return a copy of a setting with its variables filled. A value is never read as YAML, or filled again.

    Free text, such as a stop sequence, may hold anything. So there, only `${NAME}` is taken for a variable.

    Raises:
        ConfigError: If a variable is not set, holds a secret, or is not written as `${NAME}`.
    """
    if isinstance(node.content, list):
        return replace(
            node, content=[fill_variables(item, is_free_text=is_free_text) for item in node.content]
        )
    if isinstance(node.content, dict):
        entries = {key: fill_variables(item, is_free_text=is_free_text) for key, item in node.content.items()}
        return replace(node, content=entries)

    if not is_free_text:
        _refuse_other_spelling(node.content, node)
    pattern = _VARIABLE_OR_ESCAPE if is_free_text else _ANY_OPENING
    filled = pattern.sub(lambda opening: _value_of(opening, node), node.content)
    if filled == node.content:
        return node
    # Between braces a variable must be in quotes, so those do not keep a number from being one.
    is_one_variable = _VARIABLE.fullmatch(node.content) is not None
    return replace(node, content=filled, quoted=not is_one_variable)


def fill_secret_variables(node: YamlNode) -> str:
    """Return a text with its variables filled, which may hold secrets. The result must never be stored."""
    return _ANY_OPENING.sub(lambda opening: _value_of(opening, node, may_be_secret=True), str(node.content))


def without_variables(node: YamlNode) -> str:
    """Return what is written out in a text, with defaults. Raise `ConfigError` for a mistyped variable."""
    text = str(node.content)
    for word in text.split():
        _refuse_other_spelling(word, node)

    def written_part(opening: re.Match[str]) -> str:
        return f" {opening['default'] or ''} " if opening["name"] else _value_of(opening, node)

    return _ANY_OPENING.sub(written_part, text)


def _refuse_other_spelling(text: str, node: YamlNode) -> None:
    other_spelling = _OTHER_SPELLING.fullmatch(text)
    if other_spelling:
        name = "".join(other_spelling.groups(default=""))
        raise node.error(f"to use the variable {name}, write ${{{name}}}.")


def _value_of(opening: re.Match[str], node: YamlNode, *, may_be_secret: bool = False) -> str:
    if opening[0] == "$${":
        return "${"
    name = opening["name"]
    if name is None:
        raise node.error("write a variable as ${NAME} or ${NAME:-default}. For the text ${, write $${.")
    value = fix_surrogates(read_setting(name))
    if not value:
        if opening["default"] is None:
            raise node.error(
                f"{name} is not set, in the environment or in .env. For the text ${{, write $${{."
            )
        return opening["default"]
    if not may_be_secret and _holds_secret(name, value):
        raise node.error(
            f"{name} seems to hold a secret, and settings are stored with each run. Name a key's variable "
            "with `api_key_env`, and put a database's password in PGPASSWORD."
        )
    return value


def _holds_secret(name: str, value: str) -> bool:
    register_environment()
    return any(secrets_in_setting(name, value)) or redact(value) != value


def check_variable_name(field: str, node: YamlNode) -> None:
    """Refuse `${NAME}` in a field that takes the name of a variable, since filling it would give the key."""
    for item in node.as_list():
        variable = _VARIABLE.fullmatch(item.content) if isinstance(item.content, str) else None
        if variable:
            raise item.error(f"{field} takes a variable's name, so write just {variable['name']}.")


def check_text(field: str, node: YamlNode) -> None:
    """Refuse a text that is only a variable, and warn of one within a text, which may be quoting a script."""
    if not isinstance(node.content, str):
        items = node.content if isinstance(node.content, list) else node.content.values()
        for item in items:
            check_text(field, item)
        return
    text = node.content.strip()
    variable = _VARIABLE_IN_TEXT.search(text)
    if variable is None:
        return
    problem = (
        f"{variable[0]} is not filled from the environment in `{field}`. In instructions or a prompt, write "
        f"{{{variable[1]}}} and give it a value with --set."
    )
    if variable[0] == text:
        raise node.error(problem)
    logger.warning("%s: %s", node.location, problem)


def check_command(server: MCP, node: YamlNode) -> None:
    """Refuse a variable in an MCP server's command, unless the program may be going to fill it."""
    words = server._words
    # A Windows path is split at both kinds of slash.
    if any(PureWindowsPath(word).stem in _SHELLS for word in words):
        return
    for variable in _VARIABLE.finditer(" ".join(words)):
        name = variable["name"]
        problem = f"${{{name}}} is not filled in a command, since no shell reads it."
        if name not in server._server.env:
            raise node.error(f"{problem} Write the value, or pass the variable on with `env: [{name}]`.")
        logger.warning("%s: %s It works only if the program itself fills it.", node.location, problem)
