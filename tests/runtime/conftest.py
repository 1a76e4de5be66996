"""Fixtures for the tests of the runtime."""

import pytest

from tests.support.model_server import Server


@pytest.fixture
def loopback_proxy(monkeypatch):
    """Send any request to a mock on loopback, so that a refusal which fails to happen reaches no vendor."""
    with Server() as proxy:
        for variable in ("HTTPS_PROXY", "https_proxy"):
            monkeypatch.setenv(variable, proxy.url.removesuffix("/v1"))
        yield
