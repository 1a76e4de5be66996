"""Proxies and certificates in `.env`, in a program that uses Coterie as a library."""

import os
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Model, run_sync
from tests.support.other_host import OTHER_HOST, as_if_elsewhere


@pytest.fixture(autouse=True)
def _no_proxy_in_the_environment(monkeypatch):
    for variable in list(os.environ):
        if variable.upper().endswith(("_PROXY", "_CA_BUNDLE")) or variable.startswith("SSL_CERT_"):
            monkeypatch.delenv(variable)


def test_a_file_of_certificates_in_dotenv_is_read(server):
    Path(".env").write_text("SSL_CERT_FILE=missing.pem", encoding="utf-8")
    model = Model(name="mock", base_url=server.url.replace("http:", "https:"), retries=0)
    with pytest.raises(ConfigError, match=r"SSL_CERT_FILE names missing\.pem"):
        run_sync(Agent("a"), "Go.", model=model)
    assert "SSL_CERT_FILE" not in os.environ


def test_a_proxy_in_dotenv_is_read_and_so_are_its_exceptions(server, monkeypatch):
    server.says("Direct.")
    model = Model(name="mock", base_url=as_if_elsewhere(server, monkeypatch), retries=0)
    Path(".env").write_text("HTTP_PROXY=socks5://127.0.0.1", encoding="utf-8")
    with pytest.raises(ConfigError, match="names a proxy"):
        run_sync(Agent("a"), "Go.", model=model)
    Path(".env").write_text(f"HTTP_PROXY=socks5://127.0.0.1\nNO_PROXY={OTHER_HOST}", encoding="utf-8")
    assert run_sync(Agent("a"), "Go.", model=model).output == "Direct."
