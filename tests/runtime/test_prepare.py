"""Choosing the models that a team runs on."""

import pytest

from coterie import Agent, ConfigError, Context, Pipeline, load, run_sync
from coterie.testing import forbid_real_calls
from tests.support.model_server import prompt

a = Agent("a")
b = Agent("b")


def test_models_rank_agent_then_argument_then_file_then_environment(server, monkeypatch, tmp_path):
    server.says(lambda body: body["model"])
    monkeypatch.setenv("COTERIE_MODEL", "openai-chat:environment")
    (tmp_path / "t.yaml").write_text("model: openai-chat:file\nagents: {a: Hi}", encoding="utf-8")
    argument = "openai-chat:argument"
    assert run_sync(Agent("a", model="openai-chat:own"), "Go.", model=argument).output == "own"
    assert run_sync(load("t.yaml"), "Go.", model=argument).output == "argument"
    assert run_sync(load("t.yaml"), "Go.").output == "file"
    assert run_sync(Pipeline(load("t.yaml"), b), "Go.").outputs == {
        "pipeline/a": "file",
        "pipeline/b": "environment",
        "pipeline": "environment",
    }


@pytest.mark.usefixtures("loopback_proxy")
def test_a_key_lying_in_the_environment_is_never_spent_unasked(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-lying-around")
    with forbid_real_calls(), pytest.raises(ConfigError, match=r"local:HuggingFaceTB/SmolLM2-1\.7B-Instruct"):
        run_sync(a, "Go.")


def test_forbid_real_calls_stops_agents_inside_functions_too(server):
    async def team(ctx: Context, task):
        return await ctx.run(a, task)

    server.says(prompt)
    with forbid_real_calls(), pytest.raises(ConfigError, match="forbid_real_calls"):
        run_sync(team, "Go.", model=server.model())
    assert server.requests == []
    assert run_sync(team, "Go.", model=server.model()).output == "Go."
