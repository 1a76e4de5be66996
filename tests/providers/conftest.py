import pytest

from coterie._types.vendors import VENDORS
from tests.support.any_api import AnyApi


@pytest.fixture
def service(monkeypatch):
    """A server that every vendor's prefix reaches, so that models keep their list prices."""
    with AnyApi() as server:
        for vendor in VENDORS.values():
            monkeypatch.setenv(vendor.url_variable, server.root)
            monkeypatch.setenv(vendor.key_variables[0], "the-key")
        monkeypatch.setenv("CLOUD_ML_REGION", "global")
        monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "my-project")
        yield server
