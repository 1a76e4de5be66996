"""What can be seen of the connection to Temporal without a server."""

import asyncio
import os
import socket
from pathlib import Path

import pytest

from coterie import ConfigError, load, run_sync
from coterie._cluster.connection import connect


@pytest.mark.parametrize(("tls", "opening"), [("false", b"PR"), ("true", b"\x16\x03")])
async def test_the_connection_is_encrypted_on_request(monkeypatch, tls, opening):
    for variable in list(os.environ):
        if variable.startswith("TEMPORAL_") or variable.lower().endswith("_proxy"):
            monkeypatch.delenv(variable)
    monkeypatch.setenv("TEMPORAL_TLS", tls)
    heard = set()

    async def hang_up(reader, writer):
        heard.add(await reader.readexactly(2))
        writer.close()

    async with await asyncio.start_server(hang_up, "127.0.0.1", 0) as listening:
        with pytest.raises(ConfigError, match="Cannot use Temporal"):
            await connect(f"127.0.0.1:{listening.sockets[0].getsockname()[1]}")
    assert heard == {opening}


@pytest.mark.sqlite
@pytest.mark.parametrize(
    "command",
    [
        "run t.yaml Go.",
        "resume r",
        "rerun r",
        "batch t.yaml in.csv --task text --out o.csv",
        "compare t.yaml --data in.csv --task text --expect text --score exact",
        "serve t.yaml --port 0",
        "worker t.yaml",
    ],
    ids=lambda command: command.split()[0],
)
def test_a_command_that_is_sent_to_a_cluster_is_never_run_here_instead(coterie, server, command):
    Path("t.yaml").write_text("model: openai-chat:mock\nagents: {a: Hi}", encoding="utf-8")
    Path("in.csv").write_text("text\na\n", encoding="utf-8")
    run_sync(load("t.yaml"), "Go.", id="r", budget="0 calls")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        refused = coterie(*command.split(), "--temporal", f"127.0.0.1:{unused.getsockname()[1]}")
    assert refused.returncode == 2
    assert "is SQLite" in refused.stderr
    assert server.requests == []
