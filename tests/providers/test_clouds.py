"""Each cloud gets from us what it gets from its vendor's own SDK."""

import os
from pathlib import Path

import anthropic
import openai
import pytest
from openai.providers import bedrock, vertex

from coterie import Agent, ConfigError, Model, run
from coterie._providers.address import resolve_address

COMPARED_HEADERS = ("authorization", "x-api-key", "api-key", "anthropic-version", "anthropic-beta")
VERTEX_ROOT = "/v1/projects/my-project/locations/global"


def token():
    return "the-key"


def clients(root):
    """Return each model, with the SDK's client for it."""
    azure = {"base_url": f"{root}/anthropic"}
    on_bedrock = openai.OpenAI(provider=bedrock(base_url=f"{root}/openai/v1", api_key="the-key"))
    on_vertex = vertex(base_url=f"{root}{VERTEX_ROOT}/publishers/openai/v1", token_provider=token)
    return {
        "bedrock:anthropic.claude-opus-5-5": anthropic.AnthropicBedrockMantle(base_url=f"{root}/anthropic"),
        "bedrock:openai.gpt-5.6-luna": on_bedrock,
        "bedrock:qwen.qwen3-32b-v1:0": on_bedrock,
        "vertex:claude-opus-4-5@20251101": anthropic.AnthropicVertex(
            base_url=f"{root}/v1", project_id="my-project", access_token="the-key"
        ),
        "vertex:gpt-6-sol": openai.OpenAI(provider=on_vertex),
        "vertex:gemini-3-pro": openai.OpenAI(
            base_url=f"{root}{VERTEX_ROOT}/endpoints/openapi", api_key="the-key"
        ),
        "azure:prod": openai.OpenAI(base_url=f"{root}/openai/v1", api_key="the-key"),
        "azure:claude-opus-5-5": anthropic.AnthropicFoundry(api_key="the-key", **azure),
        "azure:claude-by-token": anthropic.AnthropicFoundry(azure_ad_token_provider=token, **azure),
    }


def as_sent(service):
    headers = {name.lower(): value for name, value in service.headers[-1].items()}
    return service.paths[-1], service.requests[-1], {name: headers.get(name) for name in COMPARED_HEADERS}


async def test_a_request_to_each_cloud_equals_that_of_its_sdk(service, request):
    def look_up(city: str) -> str:
        return city

    for model, client in clients(service.root).items():
        request.addfinalizer(client.close)
        provider, _, name = model.partition(":")
        described = Model(provider=provider, name=name, api_key=token if "token" in name else None)
        assert (await run(Agent("a", "Be brief.", tools=[look_up]), "Hi.", model=described)).output == "Hi."
        ours = as_sent(service)
        arguments = {"model": name} | ours[1]
        arguments.pop("anthropic_version", None)
        if "claude" in name:
            create = client.messages.create
        else:
            create = client.responses.create if "gpt" in name else client.chat.completions.create
        create(**arguments).close()
        assert len(service.paths) % 2 == 0
        assert ours == as_sent(service), model
    assert service.requests[10]["model"] == "google/gemini-3-pro"


@pytest.mark.parametrize("region", ["global", "us", "eu", "europe-west1"])
def test_the_hosts_of_vertex_are_the_sdks(region):
    with anthropic.AnthropicVertex(region=region, project_id="p", access_token="t") as client:
        root = str(client.base_url)
    model = Model(provider="vertex", name="claude-opus-5-5", region=region, project="p", api_key="t")
    assert (
        resolve_address(model, "m").url == f"{root}projects/p/locations/{region}/publishers/anthropic/models"
    )


def test_the_hosts_of_bedrock_and_azure_are_the_sdks(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "t")
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://acme.openai.azure.com/")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "t")

    def url(provider, name):
        return resolve_address(Model(provider=provider, name=name), "m").url

    with anthropic.AnthropicBedrockMantle() as claude, openai.OpenAI(provider=bedrock()) as gpt:
        assert url("bedrock", "anthropic.claude-opus-5-5") == f"{claude.base_url}v1"
        assert url("bedrock", "openai.gpt-6-sol") + "/" == gpt.base_url
    with anthropic.AnthropicFoundry(resource="acme", api_key="t") as claude:
        assert url("azure", "claude-opus-5-5") == f"{claude.base_url}v1"


@pytest.mark.parametrize(
    ("name", "version"),
    [("sonnet-4-6", "2023-06-01"), ("haiku-4-5-20251001-v1:0", "2023-06-01"), ("opus-4-7", "2026-10-21")],
)
async def test_an_older_claude_on_bedrock_gets_the_version_that_it_has(service, name, version):
    await run(Agent("a"), "Hi.", model=f"bedrock:anthropic.claude-{name}")
    assert service.headers[0]["anthropic-version"] == version


@pytest.mark.parametrize(
    ("model", "variables", "message"),
    [
        ("bedrock:m", {}, "need a region, such as us-east-1. Set AWS_REGION"),
        ("bedrock:m", {"AWS_REGION": "example.org/"}, "not the name of a region"),
        ("bedrock:m", {"AWS_REGION": "us-east-1"}, "AWS_BEARER_TOKEN_BEDROCK is not set.*api_key_command"),
        ("vertex:m", {}, "need a region, such as global. Set CLOUD_ML_REGION"),
        ("vertex:m", {"GOOGLE_CLOUD_LOCATION": "us"}, "Set GOOGLE_CLOUD_PROJECT"),
        ("groq:m", {}, "GROQ_API_KEY is not set"),
        ("openai/gpt-4o", {}, "as in 'openai:gpt-4o'"),
        ("ollama/qwen3:8b", {}, "as in 'ollama:qwen3:8b'"),
        ("vertex_ai/gemini-3-pro", {}, "as in 'vertex:gemini-3-pro'"),
    ],
)
async def test_what_is_missing_is_named_before_any_call(monkeypatch, model, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=message):
        await run(Agent("a"), "Hi.", model=model)


async def test_vertex_asks_gcloud_for_a_token(service, monkeypatch):
    monkeypatch.delenv("VERTEX_ACCESS_TOKEN")
    Path("gcloud").write_text('#!/bin/sh\necho "$2"\n', encoding="utf-8")
    Path("gcloud").chmod(0o700)
    monkeypatch.setenv("PATH", f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}")
    await run(Agent("a"), "Hi.", model="vertex:gemini-3-pro")
    assert service.headers[0]["Authorization"] == "Bearer application-default"


async def test_anthropics_workspace_and_fast_mode_have_their_headers(service, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_WORKSPACE_ID", "wrkspc_1")
    model = Model(provider="anthropic", name="claude-opus-5-5", headers={"Anthropic-Beta": "other"})
    await run(Agent("a", settings={"speed": "fast"}), "Hi.", model=model)
    assert service.headers[0]["anthropic-workspace-id"] == "wrkspc_1"
    assert service.headers[0]["Anthropic-Beta"] == "other,fast-mode-2026-02-01"
