"""The addresses of Bedrock, Vertex AI and Azure, which depend on a region and on who made the model."""

from __future__ import annotations

import re
from urllib.parse import quote, urlsplit

from coterie._foundation.environment import read_setting
from coterie._foundation.errors import ConfigError
from coterie._types.model import Model
from coterie._types.vendors import Api

CLOUDS = ("bedrock", "vertex", "azure")

# The vendors' own SDKs read these variables too.
_REGION_VARIABLES = {
    "bedrock": ("AWS_REGION", "AWS_DEFAULT_REGION"),
    "vertex": ("CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION"),
}
_PROJECT_VARIABLES = ("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")
SDK_URL_VARIABLES = {
    ("bedrock", "anthropic"): "ANTHROPIC_BEDROCK_MANTLE_BASE_URL",
    ("bedrock", "openai-responses"): "AWS_BEDROCK_BASE_URL",
    ("bedrock", "openai-chat"): "AWS_BEDROCK_BASE_URL",
    ("vertex", "anthropic"): "ANTHROPIC_VERTEX_BASE_URL",
    ("azure", "anthropic"): "ANTHROPIC_FOUNDRY_BASE_URL",
}
_EXAMPLE_REGIONS = {"bedrock": "us-east-1", "vertex": "global"}
# A region becomes part of the host that is sent the key.
_REGION = re.compile("[a-z0-9]+(-[a-z0-9]+)*")
_VERTEX_HOSTS = {
    "global": "aiplatform.googleapis.com",
    "us": "aiplatform.us.rep.googleapis.com",
    "eu": "aiplatform.eu.rep.googleapis.com",
}
_VERTEX_ENDINGS = {
    "anthropic": "publishers/anthropic/models",
    "openai-responses": "publishers/openai/v1",
    "openai-chat": "endpoints/openapi",
}
_OPENAI_MODEL = re.compile(r"(^|[./])gpt-\d")


def api_on_cloud(prefix: str, model_name: str) -> Api:
    """Return the API through which a cloud serves a model."""
    if "claude" in model_name.lower():
        return "anthropic"
    if prefix != "azure" and _OPENAI_MODEL.search(model_name):
        return "openai-responses"
    return "openai-chat"


def name_on_cloud(prefix: str, api: Api, model_name: str) -> str:
    """Return a model's name as its cloud wants it. Vertex AI names Google's own models by their publisher."""
    if prefix == "vertex" and api == "openai-chat" and model_name.startswith("gemini"):
        return f"google/{model_name}"
    return model_name


def region_of(model: Model, prefix: str) -> str:
    """Return a model's region, or "" if none is set."""
    in_address = re.search("/locations/([^/]+)", model.base_url or "")
    if in_address:
        return in_address[1]
    return (model.region or _first_setting(_REGION_VARIABLES[prefix])).strip().lower()


def cloud_url(model: Model, prefix: str, api: Api, given_url: str) -> str:
    """Return the base URL of a model's API, from any address that the user gave, or else from its region.

    Raises:
        ConfigError: If a region, a project or an address is needed, and is not set.
    """
    if prefix == "vertex":
        return _vertex_url(model, api, given_url)
    if prefix == "azure" and not given_url:
        raise ConfigError("azure: models need an address, and AZURE_OPENAI_ENDPOINT is not set.")
    url = given_url or f"https://bedrock-mantle.{_require_region(model, prefix)}.api.aws"
    if api != "anthropic":
        return url if urlsplit(url).path else f"{url}/openai/v1"
    # One Azure resource serves both APIs, under two names.
    url = url.replace(".openai.azure.com", ".services.ai.azure.com").removesuffix("/openai/v1")
    if not urlsplit(url).path:
        url += "/anthropic"
    return url if url.endswith("/v1") else f"{url}/v1"


def _vertex_url(model: Model, api: Api, given_url: str) -> str:
    if "/projects/" in given_url:
        return (
            given_url
            if "/locations/" in given_url.rsplit("/", 2)[0]
            else f"{given_url}/{_VERTEX_ENDINGS[api]}"
        )
    region = _require_region(model, "vertex")
    project = model.project or _first_setting(_PROJECT_VARIABLES)
    if not project:
        raise ConfigError(
            "vertex: models need a Google Cloud project. Set GOOGLE_CLOUD_PROJECT, or the model's `project`."
        )
    url = given_url or f"https://{_VERTEX_HOSTS.get(region, f'{region}-aiplatform.googleapis.com')}"
    if not urlsplit(url).path:
        url += "/v1"
    return f"{url}/projects/{quote(project, safe=':')}/locations/{region}/{_VERTEX_ENDINGS[api]}"


def _require_region(model: Model, prefix: str) -> str:
    region = region_of(model, prefix)
    example = _EXAMPLE_REGIONS[prefix]
    if not region:
        raise ConfigError(
            f"{prefix}: models need a region, such as {example}. Set {_REGION_VARIABLES[prefix][0]}, or the "
            "model's `region`."
        )
    if not _REGION.fullmatch(region):
        raise ConfigError(f"{region!r:.60} is not the name of a region, as {example} is.")
    return region


def _first_setting(variables: tuple[str, ...]) -> str:
    return next(filter(None, map(read_setting, variables)), "")
