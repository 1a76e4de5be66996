"""`coterie mcp login`, against a server on loopback that is its own authorisation server."""

import secrets
import sys
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import pytest
from mcp.server.mcpserver import MCPServer
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse

from coterie import MCP, StepError, run
from tests.remote.peer import serving

TEAM = """
from coterie import MCP

server = MCP(url="{url}", sensitive=False)


async def team(ctx, task):
    return [await ctx.step(server.tool(name)) for name in ("hello", "expire", "hello")]
"""


class Guarded:
    """Its tool `expire` ends the token that it was called with."""

    def __init__(self, url):
        self.url = url
        self.valid = set()
        self.issued = []
        self.grants = []
        self.tenants = []
        server = MCPServer("guarded")
        server.tool(name="hello")(lambda: f"Hello, {min(self.valid)}.")
        server.tool(name="expire")(lambda: self.valid.clear() or "Expired.")
        self._mcp = server.streamable_http_app(stateless_http=True)

    @property
    def app(self):
        return self

    async def __call__(self, scope, receive, send):
        response = await self._respond(Request(scope, receive)) if scope["type"] == "http" else None
        await (response or self._mcp)(scope, receive, send)

    async def _respond(self, request):
        url, path = self.url, request.url.path
        if "oauth-protected-resource" in path:
            return JSONResponse({"resource": f"{url}/mcp", "authorization_servers": [url]})
        if "oauth-authorization-server" in path:
            ends = {
                f"{name}_endpoint": f"{url}/{name}" for name in ("authorization", "token", "registration")
            }
            return JSONResponse({"issuer": url, "code_challenge_methods_supported": ["S256"], **ends})
        if path == "/registration":
            return JSONResponse(await request.json() | {"client_id": "coterie"}, 201)
        if path == "/authorization":
            query = urlencode({"code": "code", "state": request.query_params["state"]})
            return RedirectResponse(f"{request.query_params['redirect_uri']}?{query}")
        if path == "/token":
            self.grants.append(dict(parse_qsl((await request.body()).decode()))["grant_type"])
            access, refresh = secrets.token_hex(), secrets.token_hex()
            self.issued += [access, refresh]
            self.valid.add(access)
            return JSONResponse({"access_token": access, "refresh_token": refresh, "token_type": "Bearer"})
        if request.headers.get("authorization", "").removeprefix("Bearer ") in self.valid:
            self.tenants.append(request.headers.get("x-tenant"))
            return None
        challenge = f'Bearer resource_metadata="{url}/.well-known/oauth-protected-resource/mcp"'
        return JSONResponse({"error": "invalid_token"}, 401, {"WWW-Authenticate": challenge})


@pytest.fixture
def guarded(monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(Path("config").absolute()))
    with serving(Guarded) as guarded:
        yield guarded


def test_one_login_serves_later_processes_and_a_token_is_refreshed_in_mid_run(guarded, coterie):
    url = f"{guarded.url}/mcp"
    Path("team.py").write_text(TEAM.format(url=url), encoding="utf-8")
    assert "coterie mcp login" in coterie("run", "team.py:team", "Go.").stderr

    Path("browser.py").write_text(
        "import sys, urllib.request\nurllib.request.urlopen(sys.argv[1])", encoding="utf-8"
    )
    login = coterie("mcp", "login", url, env={"BROWSER": f"{sys.executable} browser.py %s"})
    assert (login.returncode, login.stderr.splitlines()[-1]) == (0, f"You are signed in to {url}.")
    runs = [coterie("run", "team.py:team", "Go.") for _ in range(2)]
    assert [(each.returncode, each.stdout.count("Hello")) for each in runs] == [(0, 2)] * 2
    assert guarded.grants == ["authorization_code", "refresh_token", "refresh_token"]
    stored = b"".join(path.read_bytes() for path in Path(".coterie").rglob("*") if path.is_file())
    assert not any(token.encode() in stored for token in guarded.issued)

    assert "signed out" in coterie("mcp", "logout", url).stderr
    assert coterie("run", "team.py:team", "Go.").returncode == 1


async def test_each_entry_for_a_server_sends_its_own_headers(guarded):
    guarded.valid.add(token := secrets.token_hex())

    def hello(tenant, key):
        headers = {"Authorization": lambda: f"Bearer {key}", "X-Tenant": tenant}
        return MCP(url=f"{guarded.url}/mcp", headers=headers, sensitive=False).tool("hello")

    async def team(ctx, task):
        for each in (hello("north", token), hello("south", token), hello("west", "wrong-key")):
            await ctx.step(each)

    with pytest.raises(StepError, match="401"):
        await run(team, "Go.")
    assert list(dict.fromkeys(guarded.tenants)) == ["north", "south"]
