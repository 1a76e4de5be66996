"""Which key a model's server is sent, and the headers that carry it and the user's own values."""

from __future__ import annotations

import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from coterie._foundation.credentials import is_secret_header, looks_random
from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError, ModelError
from coterie._foundation.redaction import read_key, redact_words, register_secret, register_token
from coterie._providers.retry import KeyExpired
from coterie._providers.tokens import Token, source_of
from coterie._types.model import Model
from coterie._types.secret import FromVariables, KeyCommand, Secret, check_header_value, check_headers
from coterie._types.vendors import VENDORS, Api

# A vendor's optional headers, each with the variable that holds its value.
_ACCOUNT_HEADERS = {
    "openai": {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"},
    "anthropic": {"anthropic-workspace-id": "ANTHROPIC_WORKSPACE_ID"},
}
# These variables hold a token, which goes as a bearer's whatever the API.
_TOKEN_VARIABLES = ("ANTHROPIC_AUTH_TOKEN", "AZURE_OPENAI_AD_TOKEN")
# A value shorter than this, such as "1" or "eu", occurs in a server's message by chance.
_MIN_HIDDEN_LENGTH = 4
# A server may quote one part of a value, such as one cookie of several. A short part is an ordinary word.
_LONG_PART = re.compile(r'[^\s;,="]{8,}')
# These are the forms of Anthropic's and Azure's lasting keys, which their servers do not take as tokens.
_LASTING_KEY = re.compile(r"sk-ant-api.*|[A-Za-z0-9]{32}|[A-Za-z0-9]{84}")
_EXPIRED = re.compile("expired|invalid.{0,20}token|token.{0,40}invalid", re.IGNORECASE)


class Key(NamedTuple):
    """Where a key comes from.

    Attributes:
        place: The field or the variable that gives it. With no key, it is the variable that should.
        source: The key itself, or a function or a command that gives it, or None.
    """

    place: str = ""
    source: str | Callable[[], Any] | KeyCommand | None = None


def find_key(model: Model, prefix: str) -> Key:
    """Return the first key that is set, among those that this model may be sent."""
    for place in ("api_key", "api_key_command"):
        secret = getattr(model, place)
        if secret:
            return Key(place, secret.source)
    if model.api_key_env:
        return Key(model.api_key_env, read_key(model.api_key_env))
    # A vendor's key goes only where the environment points. An address in a team file must ask for it.
    if model.base_url:
        return Key()
    vendor = VENDORS[prefix]
    for variable in vendor.key_variables:
        key = read_key(variable)
        if key:
            return Key(variable, key)
    if vendor.key_command and shutil.which(vendor.key_command[0]):
        return Key(f"key command `{' '.join(vendor.key_command)}`", KeyCommand(vendor.key_command))
    return Key(vendor.key_variables[0])


def has_key_in_headers(model: Model) -> bool:
    """Return whether a model's own headers may carry its key."""
    if not isinstance(model.headers, Secret):
        return False
    return callable(model.headers.source) or any(map(is_secret_header, model.headers.source))


@dataclass(slots=True)
class RequestHeaders:
    """The headers of one request, the values in them that no error may show, and the tokens among those."""

    values: dict[str, str] = field(default_factory=dict, repr=False)
    hidden: list[str] = field(default_factory=list, repr=False)
    tokens: list[Token] = field(default_factory=list)

    def add(self, headers: Mapping[str, str]) -> None:
        """Set headers, in place of any of the same names in another letter case."""
        names = {name.lower() for name in headers}
        kept = {name: value for name, value in self.values.items() if name.lower() not in names}
        self.values = kept | dict(headers)

    def add_own(self, headers: Mapping[str, str], register: Callable[[str], None]) -> None:
        """Set a user's headers. Only a credential among them is also removed from prompts and replies."""
        self.add(headers)
        for name, value in headers.items():
            credential = value.rpartition(" ")[2]  # It may follow a word such as "Bearer".
            if len(value) >= _MIN_HIDDEN_LENGTH:
                self.hidden += [value, *_LONG_PART.findall(value)]
            if credential and (is_secret_header(name) or looks_random(credential)):
                self.hidden.append(credential)
                register(credential)

    def over(self, api_headers: Mapping[str, str]) -> dict[str, str]:
        """Return these headers with a wire format's. Ours win, but Anthropic's lists of betas are joined."""
        if not api_headers:
            return self.values
        joined = RequestHeaders(dict(api_headers))
        joined.add(self.values)
        for name, value in self.values.items():
            if name.lower() == "anthropic-beta" and api_headers.get("anthropic-beta", value) not in value:
                joined.values[name] += f",{api_headers['anthropic-beta']}"
        return joined.values

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Send the request within this block. An error that leaves it has been through `explain`."""
        for token in self.tokens:
            token.requests += 1
        try:
            yield
        except ModelError as error:
            raise self.explain(error) from None
        finally:
            for token in self.tokens:
                token.requests -= 1

    def explain(self, error: ModelError) -> ModelError:
        """Return a request's error without these values in it, and as `KeyExpired` if new ones may do."""
        error.message = self.hide(error.message)
        is_refusal = error.status == 401 or (error.status == 403 and _EXPIRED.search(error.message))
        if not (self.tokens and is_refusal):
            return error
        for token in self.tokens:
            token.was_refused = True
        expired = KeyExpired(error.message, status=error.status, usage=error.usage)
        expired.had_worked = all(token.was_accepted for token in self.tokens)
        return expired

    def hide(self, text: str) -> str:
        """Remove these values from a text, even those that are too plain to be redacted everywhere."""
        return redact_words(text, sorted(self.hidden, key=len, reverse=True))

    def note_acceptance(self) -> None:
        for token in self.tokens:
            token.was_accepted = True


class HeaderSource:
    """Makes the headers for each request to one model.

    Raises:
        ConfigError: If a header needs a variable that is not set.
    """

    def __init__(self, model: Model, prefix: str, api: Api, key: Key) -> None:
        self._prefix = prefix
        self._api = api
        self._key = key
        self._seconds = model.connect_timeout
        self._fixed = RequestHeaders()
        if not model.base_url:
            self._fixed.add(_account_headers(prefix))
        self._key_source = None
        if isinstance(key.source, str):
            register_secret(key.source)
            self._add_key(self._fixed, key.source)
        elif key.source:
            self._key_source = source_of(key.source, "key")

        own = model.headers.source if isinstance(model.headers, Secret) else {}
        self._function_of_all = source_of(own, "headers") if callable(own) else None
        given = {} if callable(own) else own
        self._functions = {
            name: source_of(value, "header") for name, value in given.items() if callable(value)
        }
        self._own_fixed = {name: _fixed_value(name, given[name]) for name in given.keys() - self._functions}
        self._fixed.add_own(self._own_fixed, register_secret)

    async def for_request(self) -> RequestHeaders:
        """Return the headers for one attempt. Raise `ModelError` if a function or a command fails."""
        fixed = self._fixed
        headers = RequestHeaders(fixed.values, [*fixed.hidden])
        if self._key_source:
            token = await self._key_source.get(self._key.place, _check_key, self._seconds)
            register_token(token.value)
            headers.tokens.append(token)
            self._add_key(headers, token.value)
            headers.add(self._own_fixed)
        if self._function_of_all:
            token = await self._function_of_all.get("headers", check_headers, self._seconds)
            headers.tokens.append(token)
            headers.add_own(token.value, register_token)
        for name, source in self._functions.items():
            token = await source.get(f"header {name}", check_header_value, self._seconds)
            headers.tokens.append(token)
            headers.add_own({name: token.value}, register_token)
        return headers

    def _add_key(self, headers: RequestHeaders, key: str) -> None:
        """Put a key where the vendor's own SDK does. Anthropic's gateways know only `x-api-key`."""
        if isinstance(self._key.source, str):
            is_token = self._key.place in _TOKEN_VARIABLES
        else:
            is_token = not _LASTING_KEY.fullmatch(key)
        if self._api != "anthropic" or is_token or self._prefix in ("bedrock", "vertex"):
            headers.add({"Authorization": f"Bearer {key}"})
        elif self._prefix == "azure":
            headers.add({"x-api-key": key, "api-key": key})
        else:
            headers.add({"x-api-key": key})
        headers.hidden.append(key)


def _check_key(answer: Any) -> str:
    key = check_header_value(answer)
    if not key:
        raise ValueError("is empty.")
    return key


def _fixed_value(name: str, value: str | FromVariables) -> str:
    try:
        return value if isinstance(value, str) else check_header_value(value.fill())
    except ValueError as error:
        raise ConfigError(f"The header {name} {error}") from None


def _account_headers(prefix: str) -> dict[str, str]:
    headers = {}
    for header, variable in _ACCOUNT_HEADERS.get(VENDORS[prefix].prices or "", {}).items():
        value = read_setting(variable)
        if value and value.isascii() and value.isprintable():
            headers[header] = value
    return headers
