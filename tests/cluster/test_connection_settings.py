"""Temporal's own settings in `.env`, in a program that uses Coterie as a library."""

import os
from pathlib import Path

import pytest

from coterie import ConfigError
from coterie._cluster import connection


@pytest.mark.parametrize(
    ("dotenv", "environment", "expected"),
    [
        ("TEMPORAL_NAMESPACE=lab", {}, {"namespace": "lab"}),
        ("TEMPORAL_API_KEY=abc\nTEMPORAL_TLS=false", {}, {"api_key": "abc", "tls": False}),
        ("TEMPORAL_GRPC_META_TEAM=shop", {}, {"rpc_metadata": {"team": "shop"}}),
        ("TEMPORAL_CONFIG_FILE=temporal.toml\nTEMPORAL_PROFILE=lab", {}, {"namespace": "profiled"}),
        ("TEMPORAL_NAMESPACE=lab", {"TEMPORAL_NAMESPACE": "real"}, {"namespace": "real"}),
    ],
)
async def test_the_settings_in_dotenv_reach_the_client(dotenv, environment, expected, monkeypatch):
    for variable in list(os.environ):
        if variable.startswith("TEMPORAL_"):
            monkeypatch.delenv(variable)
    for variable, value in environment.items():
        monkeypatch.setenv(variable, value)
    Path(".env").write_text(dotenv, encoding="utf-8")
    Path("temporal.toml").write_text('[profile.lab]\nnamespace = "profiled"', encoding="utf-8")
    given = {}

    async def note_options(**options):
        given.update(options)
        raise OSError("refused")

    monkeypatch.setattr(connection.Client, "connect", note_options)
    with pytest.raises(ConfigError, match="refused"):
        await connection.connect("127.0.0.1:7233")
    assert {name: given.get(name) for name in expected} == expected
