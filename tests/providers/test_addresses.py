import asyncio
import hashlib
import os
import socket
import ssl
from pathlib import Path

import pytest
import trustme
from aiohttp import web
from cryptography import x509

from coterie import Agent, ConfigError, Model, ModelError, run
from coterie._providers.address import resolve_address
from coterie._providers.registry import parse_model
from coterie._types.vendors import VENDORS
from tests.support.journals import notes
from tests.support.model_server import Raw, Say, Server, delta, events
from tests.support.vendors import Chat, Messages, Responses

agent = Agent("a")
KEY = "sk-test-0123456789abcdef"


def add(a: int) -> int:
    return a + 1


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
    assert (address.url, address.api, address.key, model.name) == (
        url,
        api,
        variable and KEY,
        "maker/name:8b",
    )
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
    assert [each["Authorization"] for each in server.headers] == [
        f"Bearer {KEY}",
        "Bearer from-the-environment",
    ]


async def test_a_base_url_that_lacks_v1_is_pointed_out(vendor):
    model = vendor.says("ok").model(base_url=vendor.url.removesuffix("/v1"))
    if vendor.api == "anthropic":  # whose convention that is
        assert (await run(agent, "Go.", model=model)).output == "ok"
    else:
        with pytest.raises(ModelError, match=r"answered 404: .*may lack /v1"):
            await run(agent, "Go.", model=model)


@pytest.mark.parametrize("body", ["<html><title>Log in</title>", '{"status": "ok"}', "Hello there."])
async def test_what_is_no_reply_is_said_to_be_none(vendor, body):
    with pytest.raises(ModelError, match=f"{vendor.name} at 127.0.0.1.* is not a model's reply"):
        await run(agent, "Go.", model=vendor.says(Raw(body, headers={})).model())


async def quirks(server, prefix, *script, **fields):
    model = Model(provider=prefix, name="m", base_url=server.says(*script).url)
    await run(Agent("a", **fields), "Go.", model=model)
    return server.requests[-1]


async def test_each_servers_quirks_are_allowed_for(server):
    called = Say(calls=[("add", {"a": 1})])
    assert "response_format" not in await quirks(server, "deepseek", "1", output=int)
    assert (await quirks(server, "deepseek", called, "2", tools=[add]))["messages"][1][
        "reasoning_content"
    ] == ""
    assert not {"tools", "tool_choice"} & set(
        await quirks(server, "ollama", called, "2", tools=[add], max_turns=2)
    )
    assert "strict" not in (await quirks(server, "vllm", "1", output=int))["response_format"]["json_schema"]
    assert (await quirks(server, "azure", "1", max_tokens=5))["max_completion_tokens"] == 5
    assert (await quirks(server, "openrouter", "1", max_tokens=5))["max_tokens"] == 5


async def test_calls_without_an_index_keep_their_signatures_and_object_arguments_are_read(server):
    def piece(a, **extra):
        return delta(tool_calls=[{"id": "", "function": {"name": "add", "arguments": {"a": a}}, **extra}])

    signed = {"google": {"thought_signature": "S"}}
    body = await quirks(
        server,
        "gemini",
        Raw(events(piece(1, extra_content=signed), piece(2), delta("stop"))),
        "ok",
        tools=[add],
    )
    assert [call.get("extra_content") for call in body["messages"][1]["tool_calls"]] == [signed, None]
    assert [message["content"] for message in body["messages"][2:]] == ["2", "3"]


async def test_openrouters_reasoning_details_go_back_whole(server):
    pieces = [{"text": "Let ", "signature": ""}, {"text": "me."}, {"signature": "S"}]
    chunks = [delta(reasoning_details=[{"type": "reasoning.text", "index": 0, **each}]) for each in pieces]
    call = delta(
        "tool_calls",
        tool_calls=[{"index": 0, "id": "c", "function": {"name": "add", "arguments": '{"a":1}'}}],
    )
    body = await quirks(server, "openrouter", Raw(events(*chunks, call)), "ok", tools=[add])
    assert body["messages"][1]["reasoning_details"] == [
        {"type": "reasoning.text", "index": 0, "text": "Let me.", "signature": "S"}
    ]


async def test_a_prompt_that_ollama_would_cut_is_warned_of(server, monkeypatch):
    model = Model(provider="ollama", name="m", base_url=server.says(lambda body: "ok").url)
    warned = []
    for context, words in (("", 100), ("", 4000), ("32768", 4000)):
        monkeypatch.setenv("OLLAMA_CONTEXT_LENGTH", context)
        await run(agent, "word " * words, model=model)
        warned.append("context of 4,096 tokens" in str(notes()))
    assert warned == [False, True, False]


@pytest.fixture
def no_proxies(monkeypatch):
    for variable in list(os.environ):
        if variable.lower().endswith("_proxy"):
            monkeypatch.delenv(variable)


async def test_a_proxy_is_used_unless_the_host_is_exempt(server, monkeypatch, no_proxies):
    with Server() as proxy:
        monkeypatch.setenv(
            "HTTP_PROXY", proxy.says("By proxy.").url.removesuffix("/v1").replace("//", "//me:pw@")
        )
        assert (await run(agent, "Go.", model=server.says("Direct.").model())).output == "By proxy."
        assert proxy.headers[0]["Proxy-Authorization"] == "Basic bWU6cHc="
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert (await run(agent, "Go.", model=server.model())).output == "Direct."


def served_securely(server, authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server._on_its_loop(web.TCPSite(server._runner, "127.0.0.1", 0, ssl_context=context).start())
    return server.says("Secure.").model(base_url=f"https://127.0.0.1:{server._runner.addresses[1][1]}/v1")


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
async def test_a_private_certificate_is_trusted_only_once_it_is_named(
    server, monkeypatch, no_proxies, variable
):
    model = served_securely(server, authority := trustme.CA())
    authority.cert_pem.write_to_path("ca.pem")
    with pytest.raises(ModelError, match=r"certificate that is not trusted.*SSL_CERT_FILE"):
        await run(agent, "Go.", model=model)
    monkeypatch.setenv(variable, str(Path("ca.pem").absolute()))
    assert (await run(agent, "Go.", model=model)).output == "Secure."
    monkeypatch.setenv(variable, "none.pem")
    with pytest.raises(ConfigError, match=f"{variable} names none.pem"):
        await run(agent, "Go.", model=model)


async def test_a_server_that_never_accepts_times_out():
    with (
        socket.create_server(("127.0.0.1", 0), backlog=0) as deaf,
        socket.create_connection(deaf.getsockname()),
    ):
        model = Model(
            name="m",
            base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}/v1",
            connect_timeout=0.05,
            idle_timeout=5,
        )
        with pytest.raises(ModelError, match=r"cannot be reached within 0\.05 s"):
            await run(agent, "Go.", model=model)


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


def test_anthropics_token_is_sent_as_a_bearer_unless_there_is_a_key(monkeypatch):
    sent = []
    for variable in ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_API_KEY"):
        monkeypatch.setenv(variable, KEY)
        headers = resolve_address(parse_model("anthropic:m", {}), "").headers
        sent.append((headers.get("Authorization"), headers.get("x-api-key")))
    assert sent == [(f"Bearer {KEY}", None), (None, KEY)]


async def test_openais_organisation_is_passed_on_but_not_to_a_given_address(server, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "ours")
    for model in ("openai-chat:m", server.says("1", "2").model()):
        await run(agent, "Go.", model=model)
    assert [each.get("OpenAI-Organization") for each in server.headers] == ["ours", None]


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "ALL_PROXY"])
async def test_a_secure_address_is_asked_for_through_its_proxy(server, monkeypatch, no_proxies, variable):
    asked, target = [], server.url.split("/")[2]

    async def refuse(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).decode().split()[:2])
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv(variable, f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        with pytest.raises(ModelError):
            await run(agent, "Go.", model=server.model(base_url=f"https://{target}/v1", retries=0))
    assert asked == [["CONNECT", target]]


async def test_a_folder_of_private_certificates_is_trusted_once_it_is_named(server, monkeypatch, no_proxies):
    authority = trustme.CA(organization_name="lab", organization_unit_name="tests")
    model = served_securely(server, authority)
    # OpenSSL finds a certificate in a folder by a hash of its subject, which is in lower case here.
    subject = x509.load_pem_x509_certificate(authority.cert_pem.bytes()).subject.public_bytes()[2:]
    Path("certificates").mkdir()
    authority.cert_pem.write_to_path(f"certificates/{hashlib.sha1(subject).digest()[3::-1].hex()}.0")
    with pytest.raises(ModelError, match="certificate that is not trusted"):
        await run(agent, "Go.", model=model)
    monkeypatch.setenv("SSL_CERT_DIR", str(Path("certificates").absolute()))
    assert (await run(agent, "Go.", model=model)).output == "Secure."
