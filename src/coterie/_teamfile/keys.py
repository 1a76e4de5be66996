"""A model's key command and headers in a team file. It is stored with each run, so it holds no secret."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial

from coterie._foundation.credentials import is_secret_header, looks_random, secrets_within
from coterie._teamfile.nodes import YamlNode
from coterie._teamfile.variables import fill_secret_variables, without_variables
from coterie._tools.mcp_secrets import private_words
from coterie._types.model import Model
from coterie._types.secret import FromVariables, KeyCommand, Secret, read_key_command

# These words may stand before a credential in a header.
_SCHEMES = ("bearer", "basic", "token")
# Projects and tenants have such ids.
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)


def refuse_api_key(node: YamlNode) -> None:
    raise node.error(
        "a team file is stored with its runs, so it takes no api_key. Name the key's variable with "
        "`api_key_env`, or a command that prints it with `api_key_command`."
    )


def read_command(node: YamlNode, folder: str) -> Secret:
    """Return `api_key_command`, to be run in the team file's folder."""
    words = [word.as_text("api_key_command") for word in node.as_list()]
    try:
        command = read_key_command(node.content if isinstance(node.content, str) else words)
    except ValueError as error:
        raise node.error(f"api_key_command: {error}") from None
    assert command
    return Secret(command.source._replace(folder=folder))


def read_headers(node: YamlNode, what: str) -> dict[str, str | FromVariables]:
    """Return `headers`, or a server's `env`. Their variables are read only when they are about to be used."""
    headers: dict[str, str | FromVariables] = {}
    for name, value_node in node.as_mapping("headers").items():
        value = value_node.as_text(f"The {what} {name}")
        literal = without_variables(value_node)
        words = _own_words(value_node)
        is_credential = is_secret_header(name) and (literal == value or ":-" in value)
        is_credential = is_credential and any(map(str.isalnum, "".join(words)))
        is_random = any(looks_random(word) and not _UUID.fullmatch(word) for word in words)
        if is_credential or is_random or any(secrets_within(literal)):
            raise value_node.error(
                f"the {what} {name} seems to hold a secret, and a team file is stored with its runs. Put the "
                "value in a variable, and write ${NAME}."
            )
        headers[name] = (
            value if literal == value else FromVariables(partial(fill_secret_variables, value_node))
        )
    return headers


def spans_to_leave_out(headers: YamlNode) -> Iterator[tuple[int, int]]:
    """Yield the place of each header's value that is more than the name of a variable."""
    yield from (value.span for value in headers.as_mapping("headers").values() if _own_words(value))


def _own_words(value: YamlNode) -> list[str]:
    return [word for word in without_variables(value).split() if word.lower() not in _SCHEMES]


def words_to_leave_out(model: Model) -> Iterator[str]:
    """Yield the parts of a model's description that the stored copy of its file is not to have."""
    if isinstance(model.api_key_command, Secret):
        command: KeyCommand = model.api_key_command.source
        yield from private_words(command.words, None)
