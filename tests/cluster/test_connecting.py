"""Connecting to a PostgreSQL server that is asleep or silent, and leaving one without a word."""

import os
import signal
import socket
import threading
from pathlib import Path

import psycopg
import pytest

from coterie import ConfigError, StoreError, run
from coterie._store import open_store
from tests.cluster.servers import PASSWORD, free_port, url_of

pytestmark = pytest.mark.cluster


@pytest.fixture
def timeouts(monkeypatch):
    """The time-out of each connection that is opened."""
    seen = []
    connect = psycopg.connect

    def note_and_connect(*arguments, **options):
        seen.append(options.get("connect_timeout"))
        return connect(*arguments, **options)

    monkeypatch.setattr(psycopg, "connect", note_and_connect)
    return seen


async def test_a_server_that_is_silent_for_longer_than_the_first_time_out_is_waited_for(
    postgres, monkeypatch, caplog
):
    connect = psycopg.connect

    def wake_after_a_time_out(**options):
        try:
            return connect(**options | {"connect_timeout": 2})
        finally:
            postgres.process.send_signal(signal.SIGCONT)

    monkeypatch.setattr(psycopg, "connect", wake_after_a_time_out)
    postgres.process.send_signal(signal.SIGSTOP)
    assert (await run(str.upper, "x", store=postgres.direct_url)).output == "X"
    assert "Waiting for the store" in caplog.text
    assert PASSWORD not in caplog.text


STARTING_UP = b"SFATAL\0C57P03\0Mthe database system is starting up\0\0"


@pytest.mark.parametrize(
    "greeting", [b"", b"E" + (len(STARTING_UP) + 4).to_bytes(4) + STARTING_UP], ids=["hangs up", "starting"]
)
async def test_a_server_that_turns_clients_away_while_it_starts_is_tried_again(postgres, greeting):
    postgres.stop()
    listener = socket.create_server(("127.0.0.1", postgres.port))

    def turn_away_and_then_start():
        # The stand-in for a starting server cannot hand its port over without a gap.
        with listener, listener.accept()[0] as client:
            client.recv(1000)
            listener.close()
            postgres.start()
            client.sendall(greeting)

    starter = threading.Thread(target=turn_away_and_then_start)
    starter.start()
    try:
        url = f"{postgres.direct_url}?sslmode=disable&gssencmode=disable&connect_timeout=60"
        assert (await run(str.upper, "x", store=url)).output == "X"
    finally:
        starter.join()


async def test_a_wrong_port_or_password_is_reported_at_the_first_try(postgres, timeouts):
    with pytest.raises(StoreError, match="Connection refused"):
        await run(str.upper, "x", store=url_of(free_port()))
    with pytest.raises(StoreError, match="password authentication failed"):
        await run(str.upper, "x", store=postgres.direct_url.replace(PASSWORD, "not-the-password"))
    assert timeouts == [4, 4]


async def test_the_time_out_comes_from_the_url_or_else_from_pgconnect_timeout(
    postgres, monkeypatch, timeouts
):
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "25")
    await run(str.upper, "x", store=postgres.direct_url)
    await run(str.upper, "x", store=f"{postgres.direct_url}?connect_timeout=9")
    assert timeouts == [25, 9]
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "soon")
    with pytest.raises(ConfigError, match="number of seconds"):
        await run(str.upper, "x", store=postgres.direct_url)


async def test_a_users_time_out_is_all_that_a_silent_server_gets(monkeypatch, timeouts):
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "2")
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(StoreError, match="timeout expired"):
        await run(str.upper, "x", store=url_of(silent.getsockname()[1]))
    assert timeouts == [2]


async def test_the_drivers_variables_may_be_in_dotenv(postgres):
    Path(".env").write_text(f"PGPASSWORD={PASSWORD}\nPGAPPNAME=lab", encoding="utf-8")
    async with open_store(postgres.direct_url.replace(f":{PASSWORD}", "")) as store:
        assert await store.submit(store.database.scalar, "SHOW application_name") == "lab"
    assert "PGPASSWORD" not in os.environ


async def test_the_server_probes_our_host_and_gives_up_on_it_within_a_minute(postgres):
    select = "SELECT name, setting::int FROM pg_settings WHERE name ^@ 'tcp_'"
    async with open_store(postgres.direct_url) as store:
        tcp = dict(await store.submit(store.database.rows, select))
    assert 0 < tcp["tcp_keepalives_idle"] + tcp["tcp_keepalives_interval"] * tcp["tcp_keepalives_count"] <= 60
    assert 0 < tcp["tcp_user_timeout"] <= 60_000
