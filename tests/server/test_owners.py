"""An app's owner, account and `make_deps`."""

import asyncio
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest

from coterie import ConfigError, Runner, create_app
from coterie._teamfile.code import ReferenceFinder
from tests.support.shop import write_shop

START = {"team": "desk", "task": "9"}


@asynccontextmanager
async def client_of(**options):
    write_shop()
    code = ReferenceFinder(Path.cwd(), execute=True)
    app = create_app(
        code.find("desk.py:desk"), no_key=True, make_deps=code.find("desk.py:make_deps"), **options
    )
    transport = httpx2.ASGITransport(app)
    async with app.lifespan(), httpx2.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        yield client


async def once_it_is(status, client, id):
    while True:
        state = (await client.get(f"/runs/{id}")).json()
        if state["status"] == status:
            return state
        await asyncio.sleep(0.01)


async def waiting_run(client, **options):
    id = (await client.post("/runs", json=START, **options)).json()["id"]
    await once_it_is("waiting", client, id)
    return id


async def test_each_owner_has_their_own_keys_and_runs():
    with pytest.raises(ConfigError, match="acme"):
        async with client_of(account="acme"):
            pass
    async with Runner() as runner:
        await runner.set_budget("acme", "5 calls")

    key = {"Idempotency-Key": "k"}
    async with client_of(owner="alice", account="acme", tags={"plan": "pro"}) as alice:
        id = await waiting_run(alice, headers=key)
        async with client_of(owner="bob") as bob:
            assert await waiting_run(bob, headers=key) != id
            assert (await bob.post(f"/runs/{id}/answers", json={"value": True})).status_code == 404
        await alice.post(f"/runs/{id}/answers", json={"value": {"dollars": 4}})
        assert (await once_it_is("done", alice, id))["output"] == "4 to alice of acme on pro"


async def test_a_run_goes_on_once_make_deps_works_again(caplog, monkeypatch):
    monkeypatch.setattr("coterie._server.resumer.MAKE_DEPS_RETRY", 0.01)
    async with client_of() as client:
        id = await waiting_run(client)
        Path("down").touch()
        failed = await client.post(f"/runs/{id}/answers", json={"value": True})
        assert failed.status_code == 503
        assert "make_deps" in failed.text
        assert "database" not in failed.text
        assert "the database is down" in caplog.text
        Path("down").unlink()
        assert (await once_it_is("done", client, id))["output"].startswith("9 to")


async def test_an_answer_to_a_cancelled_run_is_told_why_it_is_refused():
    async with client_of() as client:
        id = await waiting_run(client)
        await client.post(f"/runs/{id}/cancel")
        late = await client.post(f"/runs/{id}/answers", json={"value": True})
    assert late.status_code == 409
    assert "withdrawn" in late.text
