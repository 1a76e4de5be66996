"""Work out where a model's server is, which key it is sent, and which vendor's quirks it has."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import urlsplit

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError
from coterie._foundation.redaction import read_key
from coterie._types.model import Model, check_base_url
from coterie._types.vendors import COMPATIBLE, PREFIX_OF_API, VENDORS, Api, Vendor

ANTHROPIC_VERSION = "2026-10-21"

_OLLAMA_PORT = 11434
_OPENAI_MODEL_NAME = re.compile(r"(ft:)?(gpt-\d|chatgpt-|o\d)")
# OpenAI's optional headers, each with the variable that holds its value.
_OPENAI_ACCOUNT_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


@dataclass(frozen=True)
class Address:
    """Everything that is needed to reach a model's server.

    Attributes:
        url: The base URL, to which a wire format adds its path.
        api: The wire format that the server speaks.
        quirks: The vendor whose habits the server has, which may not be the one that the prefix names.
        key: The key that is sent, if there is one.
        key_variable: The variable that held the key, or that should have.
        headers: The headers of every request, the key among them.
        bypass_proxy: Whether to connect directly, whatever proxy the environment names.
    """

    url: str
    api: Api
    quirks: Vendor
    key: str | None = field(default=None, repr=False)
    key_variable: str | None = None
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    bypass_proxy: bool = False

    def hide_key(self, text: str) -> str:
        """Remove this address's key from a text, even a key that is too plain to be redacted everywhere."""
        if not self.key:
            return text
        return re.sub(rf"(?<!\w){re.escape(self.key)}(?!\w)", "[key]", text)


def prefix_of(model: Model) -> str:
    """Return the model's key in `VENDORS`. A model that names no provider has that of its API."""
    return model.provider or PREFIX_OF_API[model.api or "openai-chat"]


def is_hosted(vendor: Vendor) -> bool:
    """Return whether a vendor is a paid service, as opposed to a server that users run themselves."""
    return bool(vendor.prices)


def resolve_address(model: Model, label: str) -> Address:
    """Return a model's address, from its own fields, the environment and its vendor's defaults.

    Raises:
        ConfigError: If a key is missing, or an address is malformed. The message calls the model `label`.
    """
    prefix = prefix_of(model)
    vendor = VENDORS[prefix]
    api = model.api or vendor.api
    url = _add_default_path(model.base_url or _url_from_environment(prefix), prefix, api)

    credential = _find_credential(model, vendor)
    is_vendors_own_service = is_hosted(vendor) and (url == vendor.url or not vendor.url)
    needs_key = model.api_key_env or is_vendors_own_service
    if needs_key and credential.variable and not credential.key:
        raise ConfigError(
            f"{label} needs a key, and {credential.variable} is not set, in the environment or in .env."
        )

    headers = _api_headers(api, credential)
    if vendor.prices == "openai" and not model.base_url:
        headers |= _openai_account_headers()

    # "openai-chat" names a protocol, which says nothing about who is behind the address.
    quirks = _guess_vendor(url, model.name) if prefix == "openai-chat" else vendor
    return Address(
        url=url,
        api=api,
        quirks=quirks,
        key=credential.key,
        key_variable=credential.variable,
        headers=headers,
        bypass_proxy=not is_hosted(vendor) and url == vendor.url,
    )


def _url_from_environment(prefix: str) -> str:
    """Return the URL that the vendor's variable gives, or else the vendor's usual one."""
    vendor = VENDORS[prefix]
    variable = vendor.url_variable
    url = read_setting(variable)
    if prefix == "ollama" and not url:
        ollama_host = read_setting("OLLAMA_HOST")
        if ollama_host:
            variable = "OLLAMA_HOST"
            url = _ollama_url(ollama_host)

    if not url and not vendor.url:
        raise ConfigError(f"{prefix}: models need an address, and {variable} is not set.")
    try:
        return check_base_url(url or vendor.url)
    except ValueError as error:
        raise ConfigError(f"{variable} {error}") from None


def _ollama_url(host: str) -> str:
    """Turn OLLAMA_HOST, which says where Ollama listens and may lack a scheme or a port, into a URL."""
    host = host.replace("0.0.0.0", "localhost")
    if "://" in host:
        return host
    if re.search(r":\d+/?$", host):
        return f"http://{host}"
    return f"http://{host}:{_OLLAMA_PORT}"


def _add_default_path(url: str, prefix: str, api: Api) -> str:
    """Add the path that this vendor's own convention leaves out of an address."""
    has_path = bool(urlsplit(url).path)
    if prefix == "azure" and not has_path:
        return f"{url}/openai/v1"
    if api == "anthropic" and not url.endswith("/v1"):
        return f"{url}/v1"
    if not has_path and not is_hosted(VENDORS[prefix]):
        return f"{url}/v1"
    return url


class _Credential(NamedTuple):
    """A key and the variable that held it. With no key, the variable is the one that the user should set."""

    variable: str | None = None
    key: str | None = None


def _find_credential(model: Model, vendor: Vendor) -> _Credential:
    """Return the first key that is set, among those that this model may be sent."""
    variables: tuple[str, ...]
    if model.api_key_env:
        variables = (model.api_key_env,)
    elif model.base_url:
        # A vendor's key goes only where the environment points. An address in a team file must ask for it.
        variables = ()
    else:
        variables = vendor.key_variables

    for variable in variables:
        key = read_key(variable)
        if key:
            return _Credential(variable, key)
    return _Credential(variables[0]) if variables else _Credential()


def _api_headers(api: Api, credential: _Credential) -> dict[str, str]:
    """Return the headers that carry the key and the API's version."""
    headers = {}
    if api == "anthropic":
        headers["anthropic-version"] = ANTHROPIC_VERSION
    if not credential.key:
        return headers
    if api == "anthropic" and credential.variable != "ANTHROPIC_AUTH_TOKEN":
        headers["x-api-key"] = credential.key
    else:
        headers["Authorization"] = f"Bearer {credential.key}"
    return headers


def _openai_account_headers() -> dict[str, str]:
    headers = {}
    for header, variable in _OPENAI_ACCOUNT_HEADERS.items():
        value = read_setting(variable)
        if value and value.isascii() and value.isprintable():
            headers[header] = value
    return headers


def _guess_vendor(url: str, model_name: str) -> Vendor:
    """Guess who is behind a Chat Completions address, from its host, its port and the model's name."""
    parts = urlsplit(url)
    for vendor in VENDORS.values():
        same_host = urlsplit(vendor.url).hostname == parts.hostname
        if same_host and is_hosted(vendor) and vendor.api == "openai-chat":
            return vendor
    if parts.port == _OLLAMA_PORT:
        return VENDORS["ollama"]
    # A gateway that serves OpenAI's models passes OpenAI's rules on with them.
    if _OPENAI_MODEL_NAME.match(model_name) or url.endswith(".azure.com/openai/v1"):
        return VENDORS["openai-chat"]
    return COMPATIBLE
