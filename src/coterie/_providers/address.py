"""Where a model is, which key it gets, and whose quirks it has."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError
from coterie._foundation.redaction import read_key
from coterie._types.model import Model, check_base_url
from coterie._types.vendors import COMPATIBLE, PREFIX_OF_API, VENDORS, Api, Vendor

ANTHROPIC_VERSION = "2026-10-21"
_OPENAIS_OWN = re.compile(r"(ft:)?(gpt-\d|chatgpt-|o\d)")


@dataclass(frozen=True)
class Address:
    url: str
    api: Api
    quirks: Vendor
    key: str | None = field(default=None, repr=False)
    key_variable: str | None = None
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    direct: bool = False  # never through a proxy


def prefix_of(model: Model) -> str:
    return model.provider or PREFIX_OF_API[model.api or "openai-chat"]


def locate(model: Model, label: str) -> Address:
    """Raises `ConfigError` for a missing key or a bad address."""
    prefix = prefix_of(model)
    vendor = VENDORS[prefix]
    api = model.api or vendor.api
    url = _complete(model.base_url or _from_environment(prefix), prefix, api)
    # The vendor's key goes only where the environment points: a team file's address must ask for it.
    variables = (model.api_key_env,) if model.api_key_env else () if model.base_url else vendor.key_variables
    variable, key = next(
        ((name, key) for name in variables if (key := read_key(name))), (next(iter(variables), None), None)
    )
    hosted = vendor.prices and (url == vendor.url or not vendor.url)
    if variables and not key and (model.api_key_env or hosted):
        raise ConfigError(
            f"{label} needs a key, and {variables[0]} is not set, in the environment or in .env."
        )
    headers = {"anthropic-version": ANTHROPIC_VERSION} if api == "anthropic" else {}
    if key and api == "anthropic" and variable != "ANTHROPIC_AUTH_TOKEN":
        headers["x-api-key"] = key
    elif key:
        headers["Authorization"] = f"Bearer {key}"
    if vendor.prices == "openai" and not model.base_url:
        for header, name in (
            ("OpenAI-Organization", "OPENAI_ORG_ID"),
            ("OpenAI-Project", "OPENAI_PROJECT_ID"),
        ):
            if (value := read_setting(name)) and value.isascii() and value.isprintable():
                headers[header] = value
    quirks = _recognise(url, model.name, vendor) if prefix == "openai-chat" else vendor
    return Address(url, api, quirks, key, variable, headers, direct=not vendor.prices and url == vendor.url)


def _from_environment(prefix: str) -> str:
    vendor = VENDORS[prefix]
    variable, given = vendor.url_variable, read_setting(vendor.url_variable)
    if (
        prefix == "ollama"
        and not given
        and (host := read_setting("OLLAMA_HOST").replace("0.0.0.0", "localhost"))
    ):
        port = "" if re.search(r":\d+/?$", host) else ":11434"
        variable, given = "OLLAMA_HOST", host if "://" in host else f"http://{host}{port}"
    if not given and not vendor.url:
        raise ConfigError(f"{prefix}: models need an address, and {variable} is not set.")
    try:
        return check_base_url(given or vendor.url)
    except ValueError as error:
        raise ConfigError(f"{variable} {error}") from None


def _complete(url: str, prefix: str, api: Api) -> str:
    """Add the path that this vendor's own convention leaves out of an address."""
    bare = not urlsplit(url).path
    if prefix == "azure" and bare:
        return f"{url}/openai/v1"
    if (api == "anthropic" and not url.endswith("/v1")) or (bare and not VENDORS[prefix].prices):
        return f"{url}/v1"
    return url


def _recognise(url: str, name: str, default: Vendor) -> Vendor:
    """A protocol's prefix says nothing about who is behind an address."""
    parts = urlsplit(url)
    for vendor in VENDORS.values():
        if vendor.prices and vendor.api == "openai-chat" and urlsplit(vendor.url).hostname == parts.hostname:
            return vendor
    if parts.port == 11434:
        return VENDORS["ollama"]
    # A gateway passes OpenAI's own rules on with its models.
    return default if _OPENAIS_OWN.match(name) or url.endswith(".azure.com/openai/v1") else COMPATIBLE
