"""Which address and which key each model gets."""

import os
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, ModelError, run
from coterie._providers.address import resolve_address
from coterie._providers.keys import Key
from coterie._providers.registry import parse_model
from coterie._types.vendors import VENDORS
from tests.providers.samples import KEY
from tests.support.vendors import Chat, Messages, Responses

agent = Agent("a")


@pytest.mark.parametrize(
    ("prefix", "url", "variable", "api"),
    [
        ("openai", "https://api.openai.com/v1", "OPENAI_API_KEY", "openai-responses"),
        ("openai-chat", "https://api.openai.com/v1", "OPENAI_API_KEY", "openai-chat"),
        ("anthropic", "https://api.anthropic.com/v1", "ANTHROPIC_API_KEY", "anthropic"),
        (
            "gemini",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            "GEMINI_API_KEY",
            "openai-chat",
        ),
        ("deepseek", "https://api.deepseek.com", "DEEPSEEK_API_KEY", "openai-chat"),
        ("openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openai-chat"),
        ("azure", "https://mine.openai.azure.com/openai/v1", "AZURE_OPENAI_API_KEY", "openai-chat"),
        ("ollama", "http://localhost:11434/v1", None, "openai-chat"),
        ("lmstudio", "http://localhost:1234/v1", None, "openai-chat"),
        ("llamacpp", "http://localhost:8080/v1", None, "openai-chat"),
        ("vllm", "http://localhost:8000/v1", None, "openai-chat"),
    ],
)
def test_each_prefix_has_its_address_and_its_key(monkeypatch, prefix, url, variable, api):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com/")
    model = parse_model(f"{prefix}:maker/name:8b", {})
    if variable:
        with pytest.raises(ConfigError, match=f"label needs a key, and {variable} is not set"):
            resolve_address(model, "label")
        monkeypatch.setenv(variable, f" {KEY}\r\n")
    address = resolve_address(model, "label")
    assert address.url == url
    assert address.api == api
    assert address.key == (Key(variable, KEY) if variable else Key(f"{prefix.upper()}_API_KEY", None))
    assert model.name == "maker/name:8b"
    assert KEY not in repr(address)


@pytest.mark.parametrize(
    ("prefix", "variable", "value", "url"),
    [
        ("ollama", "OLLAMA_HOST", "0.0.0.0", "http://localhost:11434/v1"),
        ("ollama", "OLLAMA_HOST", "box:9", "http://box:9/v1"),
        ("vllm", "VLLM_BASE_URL", "http://box:9/", "http://box:9/v1"),
        ("anthropic", "ANTHROPIC_BASE_URL", "http://box/gateway", "http://box/gateway/v1"),
        ("anthropic", "ANTHROPIC_BASE_URL", "http://box/v1/", "http://box/v1"),
    ],
)
def test_an_address_is_read_by_its_vendors_convention(monkeypatch, prefix, variable, value, url):
    monkeypatch.setenv(variable, value)
    assert resolve_address(parse_model(f"{prefix}:m", {}), "").url == url


@pytest.mark.parametrize(
    ("prefix", "address", "key"),
    [
        ("gemini", "GEMINI_BASE_URL", "GOOGLE_API_KEY"),
        ("deepseek", "DEEPSEEK_BASE_URL", "DEEPSEEK_API_KEY"),
        ("openrouter", "OPENROUTER_BASE_URL", "OPENROUTER_API_KEY"),
        ("ollama", "OLLAMA_BASE_URL", "OLLAMA_API_KEY"),
        ("lmstudio", "LMSTUDIO_BASE_URL", "LMSTUDIO_API_KEY"),
        ("llamacpp", "LLAMACPP_BASE_URL", "LLAMACPP_API_KEY"),
        ("vllm", "VLLM_BASE_URL", "VLLM_API_KEY"),
    ],
)
async def test_each_prefix_takes_its_address_and_its_key_from_its_own_variables(
    server, monkeypatch, prefix, address, key
):
    monkeypatch.setenv(address, server.says("ok").url)
    monkeypatch.setenv(key, KEY)
    assert resolve_address(parse_model(f"{prefix}:m", {}), "").url == server.url  # before anything is sent
    assert (await run(agent, "Go.", model=f"{prefix}:m")).output == "ok"
    assert server.headers[0]["Authorization"] == f"Bearer {KEY}"


async def test_a_base_url_that_lacks_v1_is_pointed_out(vendor):
    model = vendor.says("ok").model(base_url=vendor.url.removesuffix("/v1"))
    if vendor.api == "anthropic":  # whose convention that is
        assert (await run(agent, "Go.", model=model)).output == "ok"
    else:
        with pytest.raises(ModelError, match=r"answered 404: .*may lack /v1"):
            await run(agent, "Go.", model=model)


@pytest.mark.parametrize(
    ("prefix", "mock"), [("openai", Responses), ("openai-chat", Chat), ("anthropic", Messages)]
)
async def test_a_right_key_works_and_a_wrong_one_is_named_but_not_shown(monkeypatch, prefix, mock):
    variable = VENDORS[prefix].key_variables[0]
    with mock() as server:
        server.says("ok").key = KEY
        monkeypatch.setenv(VENDORS[prefix].url_variable, server.url)
        monkeypatch.setenv("OPENAI_PROJECT_ID", "mine")
        monkeypatch.setenv(variable, f"{KEY}\n")
        assert (await run(agent, "Go.", model=f"{prefix}:{server.name}")).output == "ok"
        assert server.headers[0].get("OpenAI-Project") == (None if mock is Messages else "mine")
        monkeypatch.setenv(variable, "wrong-key")
        with pytest.raises(
            ModelError, match=f"{prefix}:.* answered 401: .*Check the key in {variable}"
        ) as caught:
            await run(agent, "Go.", model=f"{prefix}:{server.name}")
    assert "wrong" not in str(caught.value)


@pytest.mark.parametrize(
    "content",
    [
        b"LAB_KEY=%s",
        b'\xef\xbb\xbfexport LAB_KEY = "%s" # mine\r\n',
        b"# caf\xe9\nlab_key='%s '\n",
        "LAB_KEY=%s\r\n".replace("%s", KEY).encode("utf-16"),
    ],
    ids=range(4),
)
async def test_a_key_is_read_from_dotenv_however_it_was_saved(server, monkeypatch, content):
    Path(".env").write_bytes(content.replace(b"%s", KEY.encode()))
    model = server.says("1", "2").model(api_key_env="LAB_KEY")
    await run(agent, "Go.", model=model)
    assert "LAB_KEY" not in os.environ
    monkeypatch.setenv("LAB_KEY", "from-the-environment")
    await run(agent, "Go.", model=model)
    assert [headers["Authorization"] for headers in server.headers] == [
        f"Bearer {KEY}",
        "Bearer from-the-environment",
    ]


async def test_a_key_goes_to_a_given_address_only_if_named_for_it(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("LAB_KEY", " lab-key\n")
    server.says(lambda body: "hi")
    for model in (server.model(), server.model(api_key_env="LAB_KEY"), "openai-chat:m"):
        await run(agent, "Go.", model=model)
    assert [headers.get("Authorization") for headers in server.headers] == [
        None,
        "Bearer lab-key",
        f"Bearer {KEY}",
    ]


async def test_anthropics_token_is_sent_as_a_bearer_unless_there_is_a_key(monkeypatch):
    sent = []
    for variable in ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(variable, KEY)
        address = resolve_address(parse_model("anthropic:m", {}), "")
        headers = (await address.headers.for_request()).values
        sent.append((headers.get("Authorization"), headers.get("x-api-key")))
    assert sent == [(f"Bearer {KEY}", None), (None, KEY)]


async def test_openais_organisation_is_passed_on_but_not_to_a_given_address(server, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "ours")
    for model in ("openai-chat:m", server.says("1", "2").model()):
        await run(agent, "Go.", model=model)
    assert [headers.get("OpenAI-Organization") for headers in server.headers] == ["ours", None]
