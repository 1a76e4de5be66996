"""Connections, proxies and certificates."""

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
from tests.support.model_server import Server
from tests.support.other_host import OTHER_HOST, as_if_elsewhere

agent = Agent("a")


@pytest.fixture
def no_proxies(monkeypatch):
    for variable in list(os.environ):
        if variable.lower().endswith("_proxy"):
            monkeypatch.delenv(variable)


def served_securely(server, authority):
    """Serve over TLS too, with a certificate from `authority`, and return the model at that address."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    server._on_its_loop(web.TCPSite(server._runner, "127.0.0.1", 0, ssl_context=context).start())
    return server.says("Secure.").model(base_url=f"https://127.0.0.1:{server._runner.addresses[1][1]}/v1")


async def test_a_server_that_is_down_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"{address} cannot be reached: connection refused"):
            await run(agent, "Go.", model=Model(name="m", base_url=f"http://{address}/v1"))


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


async def test_a_proxy_is_used_unless_the_host_is_exempt(server, monkeypatch, no_proxies):
    model = server.says("Direct.").model(base_url=as_if_elsewhere(server, monkeypatch))
    with Server() as proxy:
        monkeypatch.setenv(
            "HTTP_PROXY", proxy.says("By proxy.").url.removesuffix("/v1").replace("//", "//me:pw@")
        )
        assert (await run(agent, "Go.", model=model)).output == "By proxy."
        assert proxy.headers[0]["Proxy-Authorization"] == "Basic bWU6cHc="
        monkeypatch.setenv("NO_PROXY", OTHER_HOST)
        assert (await run(agent, "Go.", model=model)).output == "Direct."


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "ALL_PROXY"])
async def test_a_secure_address_is_asked_for_through_its_proxy(server, monkeypatch, no_proxies, variable):
    asked = []
    target = as_if_elsewhere(server, monkeypatch).split("/")[2]

    async def refuse(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).decode().split()[:2])
        writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv(variable, f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        with pytest.raises(ModelError):
            await run(agent, "Go.", model=server.model(base_url=f"https://{target}/v1", retries=0))
    assert asked == [["CONNECT", target]]


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
async def test_a_private_certificate_is_trusted_only_once_it_is_named(
    server, monkeypatch, no_proxies, variable
):
    authority = trustme.CA()
    model = served_securely(server, authority)
    authority.cert_pem.write_to_path("ca.pem")
    with pytest.raises(ModelError, match=r"certificate that is not trusted.*SSL_CERT_FILE"):
        await run(agent, "Go.", model=model)
    monkeypatch.setenv(variable, str(Path("ca.pem").absolute()))
    assert (await run(agent, "Go.", model=model)).output == "Secure."
    monkeypatch.setenv(variable, "none.pem")
    with pytest.raises(ConfigError, match=f"{variable} names none.pem"):
        await run(agent, "Go.", model=model)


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
