"""Work out where a model's server is, which key it is sent, and which vendor's quirks it has."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError
from coterie._providers.clouds import CLOUDS, SDK_URL_VARIABLES, api_on_cloud, cloud_url
from coterie._providers.keys import HeaderSource, Key, find_key, has_key_in_headers
from coterie._types.model import Model, check_base_url
from coterie._types.vendors import COMPATIBLE, PREFIX_OF_API, VENDORS, Api, Vendor

_OLLAMA_PORT = 11434
_OPENAI_MODEL_NAME = re.compile(r"(ft:)?(gpt-\d|chatgpt-|o\d)")


@dataclass(frozen=True)
class Address:
    """Everything that is needed to reach a model's server.

    Attributes:
        url: The base URL, to which a wire format adds its path.
        api: The wire format that the server speaks.
        quirks: The vendor whose habits the server has, which may not be the one that the prefix names.
        key: Where its key comes from.
        headers: What makes the headers of each request, the key among them.
        bypass_proxy: Whether to connect directly, whatever proxy the environment names.
    """

    url: str
    api: Api
    quirks: Vendor
    key: Key = field(repr=False)
    headers: HeaderSource
    bypass_proxy: bool = False


def prefix_of(model: Model) -> str:
    """Return the model's key in `VENDORS`. A model that names no provider has that of its API."""
    return model.provider or PREFIX_OF_API[model.api or "openai-chat"]


def is_hosted(vendor: Vendor) -> bool:
    """Return whether a vendor is a paid service, as opposed to a server that users run themselves."""
    return bool(vendor.prices)


def api_of(model: Model) -> Api:
    prefix = prefix_of(model)
    return model.api or (api_on_cloud(prefix, model.name) if prefix in CLOUDS else VENDORS[prefix].api)


def resolve_address(model: Model, label: str) -> Address:
    """Return a model's address, from its own fields, the environment and its vendor's defaults.

    Raises:
        ConfigError: If a key is missing, or an address is malformed. The message calls the model `label`.
    """
    prefix = prefix_of(model)
    vendor = VENDORS[prefix]
    api = api_of(model)
    given_url = model.base_url or _url_from_environment(prefix, api)
    if prefix in CLOUDS:
        url = cloud_url(model, prefix, api, given_url)
    else:
        url = _add_default_path(given_url or vendor.url, prefix, api)

    key = find_key(model, prefix)
    is_vendors_own_service = is_hosted(vendor) and (url == vendor.url or not vendor.url)
    needs_key = model.api_key_env or (is_vendors_own_service and not has_key_in_headers(model))
    if needs_key and key.place and not key.source:
        problem = f"{label} needs a key, and {key.place} is not set, in the environment or in .env."
        if prefix in CLOUDS and not model.api_key_env:
            problem += " For a token that expires, give the model an api_key_command."
        raise ConfigError(problem)

    # "openai-chat" names a protocol, which says nothing about who is behind the address.
    quirks = _guess_vendor(url, model.name) if prefix == "openai-chat" else vendor
    bypass_proxy = not is_hosted(vendor) and url == vendor.url
    return Address(url, api, quirks, key, HeaderSource(model, prefix, api, key), bypass_proxy)


def _url_from_environment(prefix: str, api: Api) -> str:
    """Return the URL that one of the vendor's variables gives, or "" if none does."""
    variables = (VENDORS[prefix].url_variable, SDK_URL_VARIABLES.get((prefix, api)))
    # An SDK's variable is for one API, and so says more than ours does.
    for variable in filter(None, reversed(variables)):
        url = read_setting(variable)
        if url:
            return _checked_url(variable, url)
    if prefix == "ollama" and read_setting("OLLAMA_HOST"):
        return _checked_url("OLLAMA_HOST", _ollama_url(read_setting("OLLAMA_HOST")))
    return ""


def _checked_url(variable: str, url: str) -> str:
    try:
        return check_base_url(url)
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
    if prefix == "groq" and not has_path:  # Groq's own SDK takes its variable so.
        return f"{url}/openai/v1"
    if api == "anthropic" and not url.endswith("/v1"):
        return f"{url}/v1"
    if not has_path and not is_hosted(VENDORS[prefix]):
        return f"{url}/v1"
    return url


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
