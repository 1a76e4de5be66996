"""Keys and headers from texts, functions and commands: they are renewed, shared, and never kept."""

import asyncio
import contextvars
import itertools
import json
import pickle
import sys
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Context, Model, ModelError, Runner, batch, load, replay, run
from coterie._foundation.jsonvalue import digest
from tests.operations.samples import stored_bytes
from tests.support.any_api import answer, refusal

agent = Agent("a")
PRINT_TOKEN = """
from pathlib import Path
with Path("asked").open("a") as asked:
    asked.write(".")
print(Path("token").read_text())
"""


def command(code):
    return [sys.executable, "-c", code]


def model_at(service, **fields):
    return Model(name="m", base_url=service.url, **fields)


class Gate:
    """Lets in the present token, and changes it after every `lifetime` calls."""

    def __init__(self, service, lifetime=10**9):
        self.service = service
        self.lifetime = lifetime
        self.served = 0
        self.asked = 0
        self.write()
        service._reject = self.reject

    @property
    def token(self):
        return f"token-{self.served // self.lifetime}-abcdefgh"

    def write(self):
        Path("token.new").write_text(self.token, encoding="utf-8")
        Path("token.new").replace("token")

    def issue(self):
        self.asked += 1
        return self.token

    def reject(self, body, headers):
        from aiohttp import web

        if headers.get("Authorization") != f"Bearer {self.token}":
            return web.json_response({"error": f"{headers.get('Authorization')} has expired"}, status=401)
        self.served += 1
        self.write()
        return None


@pytest.mark.parametrize("kind", ["function", "async", "header", "headers", "command"])
async def test_a_batch_outlives_three_expiries_and_no_token_is_kept(service, kind):
    gate = Gate(service, lifetime=30)

    async def issue():
        return gate.issue()

    fields = {
        "function": {"api_key": gate.issue},
        "async": {"api_key": issue},
        "header": {"headers": {"authorization": lambda: f"Bearer {gate.issue()}"}},
        "headers": {"headers": lambda: {"Authorization": f"Bearer {gate.issue()}"}},
        "command": {"api_key_command": command(f"{PRINT_TOKEN}# {Path.cwd().name}")},
    }
    rows = [{"text": str(number)} for number in range(110)]
    done = await batch(
        agent, rows, task="text", model=model_at(service, retries=0, **fields[kind]), concurrency=20
    )
    assert {row.status for row in done.rows} == {"done"}
    assert gate.token.startswith("token-3")
    assert b"abcdefgh" not in stored_bytes()
    if kind == "command":
        assert Path("asked").read_text(encoding="utf-8") == "...."


async def test_100_calls_at_once_ask_for_a_new_token_once(service):
    gate = Gate(service)
    answers = itertools.chain(["old-token-1"], itertools.repeat(gate.token))
    asked = []

    def issue():
        asked.append(1)
        return next(answers)

    async def team(ctx: Context, task: str) -> list[str]:
        return await asyncio.gather(*(ctx.run(agent, task) for _ in range(100)))

    assert (await run(team, "Hi.", model=model_at(service, api_key=issue))).output == ["Hi."] * 100
    assert len(asked) == 2


async def test_a_function_is_asked_for_each_attempt_and_once_more_after_a_refusal(service):
    numbers = itertools.count()
    model = model_at(service, api_key=lambda: f"key{next(numbers)}")
    service.says(refusal("Busy.", 503), refusal("Wrong key0.", 401), refusal("Wrong key2.", 401))
    with pytest.raises(ModelError, match=r"Wrong \[key\]\. Check the key from its api_key\. Gave up after 3"):
        await run(agent, "Hi.", model=model)
    assert [each["Authorization"] for each in service.headers] == [
        "Bearer key0",
        "Bearer key1",
        "Bearer key2",
    ]


async def test_a_function_sees_no_variable_of_the_run_that_happens_to_ask(service):
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")
    with pytest.raises(ModelError, match="function raised LookupError"):
        await run(agent, "Hi.", model=model_at(service, api_key=tenant.get))


def leak():
    raise ValueError("hunter2")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"api_key_command": command("print('hunter2'); exit('hunter2')")},
            "ended with status 1. Run it yourself",
        ),
        ({"api_key_command": command("pass")}, "api_key_command printed nothing"),
        ({"api_key_command": command("print('Key: hunter2')")}, "printed more than a key"),
        ({"api_key_command": command("while True: print(end='hunter2')")}, "printed more than a key"),
        ({"api_key_command": "sh -c 'sleep 60; true'", "connect_timeout": 0.2}, "no answer within 0.2 s"),
        ({"api_key_command": "no-such-program hunter2"}, "could not start 'no-such-program'"),
        ({"api_key": leak}, "api_key function raised ValueError"),
        ({"api_key": lambda: None}, "gave a value that should be a text, not NoneType"),
        ({"api_key": lambda: ""}, "gave a value that is empty"),
        ({"api_key": lambda: asyncio.sleep(60), "connect_timeout": 0.2}, "no answer within 0.2 s"),
        (
            {"headers": {"X-Id": lambda: "hunter2\r\nHost: x"}},
            "header X-Id gave a value that holds a line break",
        ),
    ],
)
async def test_a_source_that_fails_says_what_to_do_and_shows_nothing(service, fields, message):
    with pytest.raises(ModelError, match=message) as raised:
        await run(agent, "Hi.", model=model_at(service, **fields))
    assert "hunter2" not in str(raised.value)
    assert b"hunter2" not in stored_bytes()
    assert (raised.value.run.usage.calls, service.requests) == (0, [])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"api_key": "hunter2\nx"}, "holds a line break"),
        ({"api_key": ["hunter2"]}, "should be a text, not list"),
        ({"api_key": "hunter2", "api_key_env": "KEY"}, "only one of api_key_env and api_key"),
        ({"api_key_command": "vault read hunter2 | tr a b"}, "not read by a shell"),
        ({"headers": {"Bad hunter2": "x"}}, "a name that no header can have"),
        ({"headers": ["hunter2"]}, "should map the names"),
        ({"headers": {"Content-Length": "1"}}, "cannot set Content-Length"),
    ],
)
def test_a_mistake_is_refused_without_its_value(fields, message):
    with pytest.raises(ConfigError, match=message) as raised:
        Model(name="m", **fields)
    assert "hunter2" not in str(raised.value)


async def test_plain_values_are_sent_and_reach_no_store_error_or_repr(service):
    model = model_at(service, api_key="hunter", headers={"X-Team": "walrus"}, settings={"seed": 1})
    assert pickle.loads(pickle.dumps(model)) == model
    service.says(refusal("hunter may not be used by walrus."))
    with pytest.raises(ModelError, match=r"\[key\] may not be used by \[key\]"):
        await run(agent, "Hi.", model=model, id="r")
    assert (service.headers[0]["Authorization"], service.headers[0]["X-Team"]) == ("Bearer hunter", "walrus")

    service.says(answer)
    async with Runner() as runner:
        with pytest.raises(ConfigError, match=r"key or headers are not stored\. Pass it as model="):
            await runner.resume(agent, "r")
        await runner.resume(agent, "r", model=model_at(service, api_key="another", settings={"seed": 1}))
    assert (await replay(agent, "r")).output == "Hi."
    for text in (repr(model).encode(), stored_bytes()):
        assert b"hunter" not in text
        assert b"walrus" not in text


async def test_a_header_that_is_no_credential_is_left_in_replies(service):
    site = "https://shop.example.org/v2"
    service.says(lambda body: answer(body, site))
    assert (await run(agent, "Hi.", model=model_at(service, headers={"HTTP-Referer": site}))).output == site


async def test_a_step_that_uses_a_model_is_reused_after_its_key_has_changed(service):
    def step_with(key):
        model = model_at(service, api_key=key, headers={"X-Key": key})

        def step(text: str) -> str:
            return f"{text} {model.name}"

        return step

    first = await run(step_with("one"), "x")
    assert (await run(step_with("two"), "x", reuse=first.id)).reused


def team_file(service, lines):
    Path("teams").mkdir(exist_ok=True)
    text = f"models:\n  lab:\n    name: m\n    base_url: {service.url}\n    {lines}\nmodel: lab\n"
    Path("teams/team.yaml").write_text(text + "agents: {a: Hi.}\nteam: a\n", encoding="utf-8")
    return "teams/team.yaml"


async def test_a_team_file_has_a_command_and_headers_with_variables(service, monkeypatch):
    lines = "api_key_command: cat key.txt\n    headers: {X-Api-Key: 'Bearer ${GATE_KEY}', X-Team: walrus}"
    team = load(team_file(service, lines))
    with pytest.raises(ConfigError, match="GATE_KEY is not set"):
        await run(team, "Hi.")
    Path("teams/key.txt").write_text("\ufeffhunter\r\n", encoding="utf-8")
    monkeypatch.setenv("GATE_KEY", "sesame")
    await run(team, "Hi.")
    sent = service.headers[0]
    assert (sent["Authorization"], sent["X-Api-Key"], sent["X-Team"]) == (
        "Bearer hunter",
        "Bearer sesame",
        "walrus",
    )
    assert not any(word in stored_bytes() for word in (b"hunter", b"sesame", b"walrus"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("api_key: hunter2", "takes no api_key"),
        ("headers: {Authorization: Bearer hunter2}", "seems to hold a secret"),
        ("headers: {X-Id: a1b2c3d4hunter2e5f6g7}", "seems to hold a secret"),
        ("headers: {api-key: '${KEY:-hunter2}'}", "seems to hold a secret"),
        ("headers: {Authorization: Bearer $KEY}", r"write \$\{KEY\}"),
    ],
)
def test_a_secret_in_a_team_file_is_refused(service, line, message):
    with pytest.raises(ConfigError, match=message) as raised:
        load(team_file(service, line))
    assert "team.yaml:5" in str(raised.value)
    assert "hunter2" not in str(raised.value)


async def test_a_hundred_runs_at_once_share_a_functions_answer(service):
    asked = []

    async def issue():
        asked.append(None)
        await asyncio.sleep(0.5)
        return "token-abcdefgh"

    model = model_at(service, api_key=issue)
    await asyncio.gather(*[run(agent, f"Question {n}.", model=model, store=None) for n in range(100)])
    assert (len(service.requests), len(asked)) == (100, 1)


@pytest.mark.parametrize(
    ("key", "header"), [("sk-ant-api03-abcdefgh", "x-api-key"), ("eyJh.eyJi.abcdefgh", "Authorization")]
)
async def test_claude_is_sent_a_functions_lasting_key_as_a_key(service, key, header):
    await run(agent, "Hi.", model=model_at(service, provider="anthropic", api_key=lambda: key))
    sent = {name.lower() for name, value in service.headers[0].items() if key in value}
    assert sent == {header.lower()}


async def test_a_command_may_leave_an_agent_running(service):
    code = "import subprocess, sys; subprocess.Popen([sys.executable, '-c', 'import time; time.sleep(6)']); "
    model = model_at(service, api_key_command=command(code + "print('token-abcdefgh')"), connect_timeout=4)
    await run(agent, "Hi.", model=model)
    assert service.headers[0]["Authorization"] == "Bearer token-abcdefgh"


@pytest.mark.parametrize("message", ["Bad cookie sid=hunter2hunter", "x " * 194 + "very-private-tenant-name"])
async def test_no_part_of_a_headers_value_is_in_an_error(service, message):
    service.says(refusal(message, 400))
    headers = {"Cookie": "a=b; sid=hunter2hunter; c=d", "X-Tenant": "very-private-tenant-name"}
    with pytest.raises(ModelError, match="answered 400") as raised:
        await run(agent, "Hi.", model=model_at(service, headers=headers))
    assert not any(part in str(raised.value) for part in ("hunter2", "very-"))


def test_a_model_is_dumped_without_its_secrets():
    dumped = json.loads(
        Model(name="m", provider="openai", api_key=input, headers={"A": "b"}).model_dump_json()
    )
    assert (dumped["api_key"], dumped["headers"], dumped["api_key_command"]) == ("[key]", "[key]", None)


@pytest.mark.parametrize("other_edit", ["", "# A note.\n"])
def test_a_files_headers_are_neither_stored_nor_hashed_and_resume_takes_todays(coterie, service, other_edit):
    project = "0b5c1e7a-3f2d-4c9b-8a61-d4e5f6a7b8c9"
    values = (
        f"X-Team: walrus\n      X-Version: '1'\n      X-Sub: ${{NOPE:-narwhal}}\n      X-Project: {project}"
    )
    path = Path(team_file(service, f"headers:\n      {values}"))
    service.says(refusal("Not you.", 403), answer)
    assert coterie("run", str(path), "Hi.", "--id", "r").returncode == 1
    stored = stored_bytes()
    assert service.url.encode() in stored
    for word in ("walrus", "narwhal", project, digest(b"      X-Team: walrus")):
        assert word.encode() not in stored

    path.write_text(other_edit + path.read_text("utf-8").replace("walrus", "otter"), encoding="utf-8")
    assert coterie("resume", "r").returncode == 0
    assert [(sent["X-Team"], sent["X-Sub"]) for sent in service.headers] == [
        ("walrus", "narwhal"),
        ("otter", "narwhal"),
    ]
