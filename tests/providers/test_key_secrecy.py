"""A key reaches its server, and is shown nowhere else."""

import json

import pytest

from coterie import Agent, ConfigError, Model, ModelError, Pipeline, run
from tests.providers.samples import JSON_HEADERS, KEY
from tests.support.journals import recorded
from tests.support.model_server import Raw, Say

agent = Agent("a")


async def test_keys_never_reach_an_error_a_prompt_or_the_store(server, monkeypatch, tmp_path):
    monkeypatch.setenv("LAB_KEY", f"{KEY}\n")

    def leak():
        return {"env": KEY}

    def leak_loudly():
        raise RuntimeError(f"bad key {KEY}")

    echo = Raw(json.dumps({"error": {"message": "x" * 385 + f" Bearer {KEY}"}}), 401, JSON_HEADERS)
    model = server.says(Say(calls=[("leak", {}), ("leak_loudly", {})]), echo).model(api_key_env="LAB_KEY")
    with pytest.raises(ModelError, match="401") as caught:
        await run(Agent("a", tools=[leak, leak_loudly]), "Go.", model=model)
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("runs.db*") if path.is_file())
    assert b"[key]" in stored
    assert KEY[:7] not in f"{caught.value} {model!r} {server.requests} {recorded()} {stored}"


@pytest.mark.parametrize(
    "fields",
    [
        {"api_key_env": KEY},
        {"base_url": f"http://me:{KEY}@host/v1"},
        {"base_url": f"http://host/v1?key={KEY}"},
    ],
)
def test_a_key_pasted_into_a_model_is_refused_without_being_shown(fields):
    with pytest.raises(ConfigError, match=next(iter(fields))) as caught:
        Model(name="m", **fields)
    assert KEY not in str(caught.value)


async def test_a_key_with_a_line_break_inside_is_refused_without_being_shown(server, monkeypatch):
    monkeypatch.setenv("LAB_KEY", f"{KEY}\nX-Other: 1")
    with pytest.raises(ConfigError, match="LAB_KEY holds a line break") as caught:
        await run(agent, "Go.", model=server.model(api_key_env="LAB_KEY"))
    assert KEY not in str(caught.value)


async def test_a_reply_that_echoes_the_key_is_recorded_without_it(server, monkeypatch):
    monkeypatch.setenv("LAB_KEY", KEY)
    done = await run(agent, "Go.", model=server.says(f"You sent {KEY}").model(api_key_env="LAB_KEY"))
    assert done.output == "You sent [key]"
    assert KEY not in str(recorded())


@pytest.mark.parametrize("placeholder", ["anything", "12345678"])
async def test_a_placeholder_key_garbles_nothing(server, monkeypatch, placeholder):
    monkeypatch.setenv("LAB_KEY", placeholder)
    model = server.says("Ask anything").model(api_key_env="LAB_KEY")
    done = await run(Pipeline(agent, lambda text: [text, 9123456780]), "Go.", model=model)
    assert done.output == ["Ask anything", 9123456780]
