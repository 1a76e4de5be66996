"""Secrets are neither stored, nor sent to a model, nor printed."""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import get_args

import pytest
from pydantic import BaseModel

from coterie import MCP, Agent, Context, CoterieError, Memory, batch, load, replay, run, tool
from coterie._foundation.redaction import redact, redact_error, register_environment
from coterie._store import open_store
from coterie._types.events import Event
from coterie._types.secrecy import _CONTENT_FIELDS
from tests.support.journals import recorded
from tests.support.model_server import Say, prompt

KEY = "sk-proj-4f9Zq81LmWx72Tb"
MCP_SERVER = next(Path(__file__).parents[1].rglob("mcp_server.py"))


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)


async def stored():
    """Return all the text in the tables that hold runs and answers."""
    async with open_store(None) as store:
        tables = ("runs", "events", "blobs", "letters", "batches", "batch_rows")
        return str([await store.submit(store.database.rows, f"SELECT * FROM {table}") for table in tables])


def write_dotenv(line):
    Path(".env").write_text(f"{line}\n", encoding="utf-8")


def test_the_fields_that_are_redacted_exist():
    classes = {cls.type: cls for cls in get_args(Event)}
    for event_type, names in _CONTENT_FIELDS.items():
        assert set(names) <= set(classes[event_type].__dataclass_fields__)


@pytest.mark.parametrize(
    ("line", "password"),
    [
        ("DB_PASSWORD=hunter2", "hunter2"),
        ("PGPASSWORD=swordfish", "swordfish"),
        ("smtp_pass='a\"b\\c-Tr0ub4dor'", "Tr0ub4dor"),
        ("DATABASE_URL=postgresql://app:s3cr%40tpw@db/shop", "s3cr"),
        ("DSN='host=db password=correct-horse user=app'", "correct-horse"),
        ("FEED=https://example.org/feed?format=rss&access_token=a8Hk29xLp", "a8Hk29xLp"),
    ],
)
async def test_a_password_in_a_tools_error_or_result_is_neither_stored_nor_sent(server, line, password):
    write_dotenv(line)
    value = line.partition("=")[2].strip("'")

    def connect():
        raise OSError(f"could not log in with {value!r}")

    def settings():
        return {"password": value}

    @tool(team=True)
    async def in_team_code(ctx: Context):
        raise ValueError(f"refused {value}")

    calls = [("connect", {}), ("settings", {}), ("in_team_code", {})]
    agent = Agent("a", tools=[connect, settings, in_team_code])
    done = await run(agent, "Go.", model=server.says(Say(calls=calls), "Done.").model())
    assert ["[key]" in message["content"] for message in server.requests[1]["messages"][-3:]] == [True] * 3
    assert password not in f"{server.requests} {await stored()}"
    assert (await replay(agent, done.id)).output == "Done."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("GIT_AUTHOR_EMAIL", "ada1815@example.org"),
        ("SSH_AUTH_SOCK", "/run/user/1000/agent.sock"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("MAX_TOKENS", "4096"),
        ("TOKEN_URL", "https://example.org/oauth2/token"),
        ("SORT_KEY", "created_2024"),
        ("GOOGLE_APPLICATION_CREDENTIALS", __file__),
        ("OLLAMA_API_KEY", "ollama"),
        ("POSTGRES_PASSWORD", "postgres"),
        ("PWD", "/home/ada/project2"),
    ],
)
def test_a_setting_that_is_no_secret_garbles_nothing(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    register_environment()
    assert redact_error(f"It is {value}.") == f"It is {value}."


def test_a_password_that_is_an_ordinary_word_goes_only_where_it_reads_as_one():
    write_dotenv("DB_PASSWORD=swordfish")
    register_environment()
    assert redact("Grill the swordfish.") == "Grill the swordfish."
    assert redact("DB_PASSWORD=swordfish db://a:swordfish@h") == "DB_PASSWORD=[key] db://a:[key]@h"


@pytest.mark.usefixtures("key")
async def test_a_key_in_a_task_values_or_history_is_removed_with_a_warning_and_the_run_still_resumes(server):
    agent = Agent("a", "The token is {token}.", memory=Memory())
    history = [{"role": "user", "content": KEY}, {"role": "assistant", "content": "Yes."}]
    options = {"model": server.says("Done.").model(), "values": {"token": KEY}, "history": history, "id": "r"}
    done = await run(agent, f"Check {KEY}.", **options)
    assert prompt(server.requests[0]) == "Check [key]."
    assert KEY not in f"{server.requests} {await stored()} {await Memory().recall('check')}"
    assert [warning.text.split()[5] for warning in done.warnings] == ["task", "values", "history"]

    assert (await run(agent, f"Check {KEY}.", **options)).output == "Done."
    assert len(server.requests) == 1
    with pytest.raises(CoterieError, match="another task"):
        await run(agent, "Check something.", **options)


async def test_a_models_key_is_known_before_the_first_event_whatever_its_variable_is_called(
    server, monkeypatch
):
    monkeypatch.setenv("LAB", KEY)
    await run(Agent("a"), f"Is {KEY} valid?", model=server.says("No idea.").model(api_key_env="LAB"))
    assert server.headers[0]["Authorization"] == f"Bearer {KEY}"
    assert KEY not in f"{server.requests} {await stored()}"


@pytest.mark.usefixtures("key")
async def test_a_key_in_a_batchs_row_is_neither_stored_nor_sent_and_the_row_is_bought_once(server):
    model = server.says(lambda body: "Done.").model()
    for _ in range(2):
        await batch(Agent("a"), [{"q": f"Check {KEY}."}], task="{q}", model=model, id="b")
    assert [prompt(body) for body in server.requests] == ["Check [key]."]
    assert KEY not in await stored()


class Order(BaseModel):
    note: str


@pytest.mark.usefixtures("key")
async def test_a_typed_task_and_a_typed_output_keep_their_types():
    async def untyped(ctx: Context, order):
        return order.note

    async def team(ctx: Context, order: Order):
        return Order(note=f"{order.note} {KEY}")

    assert (await run(untyped, Order(note=KEY))).output == "[key]"
    done = await run(team, Order(note=KEY))
    assert done.output == Order(note="[key] [key]")
    assert KEY not in await stored()
    assert (await replay(team, done.id)).output == done.output


@pytest.mark.usefixtures("key")
async def test_a_step_gets_its_key_and_neither_the_journal_nor_a_model_does(server):
    received = []

    def fetch(token: str) -> tuple:
        received.append(token)
        return (token, {1})

    async def team(ctx: Context, task):
        await ctx.step(fetch, os.environ["SHOP_API_KEY"])
        ctx.state["token"] = KEY
        await ctx.run(Agent("a", f"Use {KEY}."), KEY)
        return await ctx.ask(f"Is {KEY} right?", show=[KEY])

    options = {"model": server.says("Done.").model(), "id": "r"}
    waiting = await run(team, "x", answers={}, **options)
    answers = {waiting.questions[0].id: f"Yes, {KEY}."}
    for _ in range(2):
        done = await run(team, "x", answers=answers, **options)
    assert (received, done.output, len(server.requests)) == ([KEY], "Yes, [key].", 1)
    assert KEY not in f"{server.requests} {await stored()}"
    assert any("from the answer" in warning.text for warning in done.warnings)


@pytest.mark.usefixtures("key")
async def test_an_answer_that_waits_in_the_store_holds_no_key(coterie):
    async def team(ctx: Context, task):
        return await ctx.ask("Which?")

    await run(team, "x", id="r", answers={})
    answered = coterie("answer", "r", f"use {KEY}")
    assert "A secret was removed from the answer" in answered.stderr
    assert KEY not in f"{answered.stdout} {answered.stderr} {await stored()}"
    assert (await run(team, "x", id="r")).output == "use [key]"


@pytest.mark.usefixtures("key")
async def test_a_run_of_format_1_that_holds_a_secret_replays_and_resumes_as_it_did(server, format_1_defaults):
    async def team(ctx: Context, task):
        await ctx.run(Agent("a", memory=Memory()), task)
        await ctx.ask("Go on?")
        return task

    options = {"model": server.says("Done.").model(), "id": "r"}
    with format_1_defaults(), pytest.MonkeyPatch.context() as patch:
        patch.delenv("SHOP_API_KEY")
        patch.setattr("coterie._runtime.request.register_pasted", lambda value: None)
        waiting = await run(team, f"Check {KEY}.", answers={}, **options)
    assert KEY in await stored()
    done = await run(team, f"Check {KEY}.", answers={waiting.questions[0].id: "yes"}, **options)
    assert done.output == (await replay(team, "r")).output == f"Check {KEY}."
    assert len(server.requests) == 1


@pytest.mark.usefixtures("key")
async def test_a_team_file_is_stored_without_its_key_and_its_run_resumes_after_an_edit(server, coterie):
    server.says(lambda body: "Done.")
    lines = ["model: openai-chat:mock", "agents:", f"  a: Use {KEY}.", "  b: Be brief.", "team:"]
    text = "\n".join([*lines, "  pipeline: [a, {human: reader}, b]"])
    Path("t.yaml").write_text(text, encoding="utf-8")
    printed = [coterie("run", "t.yaml", f"Check {KEY}", "--id", "r")]

    Path("t.yaml").write_text(text.replace(KEY, "nothing"), encoding="utf-8")
    assert "Put them back, or name the team to use with --team" in coterie("resume", "r").stderr
    Path("t.yaml").write_text("# Edited.\n" + text.replace("brief", "long"), encoding="utf-8")
    printed += [coterie("answer", "r", "Fine."), coterie("show", "r")]
    assert server.requests[-1]["messages"][0]["content"] == "Be brief."
    assert "A secret in the run's task" in printed[0].stderr
    assert KEY not in f"{[(done.stdout, done.stderr) for done in printed]} {server.requests} {await stored()}"


# MCP servers


@pytest.mark.parametrize(
    ("fields", "label"),
    [
        ({"command": "server swordfish"}, "server"),
        ({"command": "/usr/bin/python tools/shop.py swordfish"}, "python shop.py"),
        ({"command": "npx -y @acme/server-shop swordfish"}, "npx server-shop"),
        ({"command": "uv run shop.py swordfish"}, "uv run"),
        ({"command": "python -m shop swordfish"}, "python shop"),
        ({"command": "server --token swordfish"}, "server"),
        ({"url": "https://example.org/mcp?key=swordfish"}, "https://example.org/mcp"),
        ({"url": "https://example.org/api/swordfish/mcp#swordfish"}, "https://example.org/api/.../mcp"),
    ],
)
def test_a_servers_label_and_its_stored_team_file_hold_no_argument_that_may_be_a_secret(fields, label):
    pytest.importorskip("mcp")
    assert MCP(**fields)._server.label == label
    Path("t.yaml").write_text(f"agents:\n  a:\n    tools:\n    - mcp: {json.dumps(fields)}", encoding="utf-8")
    assert "swordfish" not in str(load("t.yaml").origin)
    assert redact("Grill the swordfish.") == "Grill the swordfish."


def test_the_ordinary_arguments_of_a_server_garble_nothing():
    MCP("mcp-server-sqlite3 --db-path /data/reports2024.db --schema analytics_warehouse_2024")
    text = "mcp-server-sqlite3 read analytics_warehouse_2024 in /data/reports2024.db"
    assert redact_error(text) == text


@pytest.mark.skipif(sys.platform == "win32", reason="it starts a script by its first line")
@pytest.mark.parametrize("token", ["swordfish", "ghp_R8x2Lk9Qm4Zt7Vb1"])
async def test_a_token_that_a_server_is_given_by_position_reaches_only_that_server(server, token):
    pytest.importorskip("mcp")
    script = Path("server").absolute()
    script.write_text(
        f"#!{sys.executable}\nimport sys\nopen('got', 'w').write(sys.argv[1])\n", encoding="utf-8"
    )
    with script.open("a", encoding="utf-8") as file:
        file.write("sys.exit(f'bad token {sys.argv[1]}')\n")
    script.chmod(0o700)
    Path("t.yaml").write_text(f"agents:\n  a:\n    tools:\n    - mcp: {script} {token}", encoding="utf-8")

    with pytest.raises(CoterieError, match=r"MCP server server .* bad token \[key\]") as caught:
        await run(load("t.yaml"), "x", model=server.model())
    assert Path("got").read_text(encoding="utf-8") == token
    assert token not in f"{caught.value} {await stored()}"


async def test_a_run_of_format_1_keeps_the_label_in_its_hashes(server, format_1_defaults):
    pytest.importorskip("mcp")
    shutil.copy(MCP_SERVER, "shop")
    agent = Agent("a", tools=[MCP([sys.executable, "shop"])])
    with format_1_defaults():
        done = await run(agent, "x", model=server.says("Done.").model())
    assert recorded(done.id, "step_started")[0].arguments["server"].endswith(" shop")
    assert (await replay(agent, done.id)).output == "Done."


TOKEN = "Zx81Qm47LpW2vB9kT3rY6n"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKEN_MODEL", "gpt-4o-mini"),
        ("PASSWORD_RESET_LINK", "https://shop.example.com/reset"),
        ("KEY_DATE", "2027-01-31"),
        ("PASS_RATE", "0.8500"),
        ("S3_KEY", "reports/2024/q1.csv"),
        ("SSH_KEY", "~/.ssh/id_ed25519"),
        ("DATABASE_URL", "postgresql://shop:shop@localhost/shop"),
        ("DEV_URL", "http://localhost:3000?email=bob@example.com"),
    ],
)
def test_a_setting_that_only_mentions_a_secret_garbles_nothing(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    register_environment()
    assert redact_error(f"See {value} now.") == f"See {value} now."


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("SLACK_WEBHOOK_URL", f"https://hooks.example.com/services/T000/B000/{TOKEN}"),
        ("STRIPE_SK", f"sk_live_{TOKEN}"),
        ("DBPASS", TOKEN),
        ("SECRETKEY", TOKEN),
        ("SECRET_KEY_BASE", TOKEN),
        ("AZURE_PRIMARY_KEY", TOKEN),
        ("SESSION_COOKIE", TOKEN),
        ("API_KEYS", f"first,{TOKEN}"),
        ("APP_CONFIG", f'{{"password": "{TOKEN}"}}'),
    ],
)
def test_a_secret_is_found_under_the_names_that_people_give_it(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    register_environment()
    assert TOKEN not in redact(f"It refused {value.rpartition(',')[2]}.")


async def test_a_vendors_key_that_is_pasted_into_a_task_is_neither_stored_nor_sent(server):
    done = await run(
        Agent("a"), f"Why is\nsk-ant-api03-{TOKEN} refused?", model=server.says("No idea.").model()
    )
    assert prompt(server.requests[0]) == "Why is\n[key] refused?"
    assert TOKEN not in await stored()
    assert len(done.warnings) == 1


def test_what_a_shortened_message_keeps_of_a_key_is_removed(monkeypatch):
    key = f"sk-{TOKEN}{TOKEN[::-1]}"
    monkeypatch.setenv("SHOP_API_KEY", key)
    register_environment()
    assert redact_error(f"input_value='{key[:16]}...{key[-21:]}'") == "input_value='[key]...[key]'"


async def test_a_reply_that_loses_a_secret_gives_a_warning(key, server):
    done = await run(Agent("a"), "Go.", model=server.says(f"Use {KEY}.").model())
    assert (done.output, len(done.warnings)) == ("Use [key].", 1)
