"""`RunRequest`: the options of a run, and what an id stands for."""

import pytest

from coterie import Agent, ConfigError, Diverged, run, run_sync
from coterie.testing import ScriptedModel
from tests.support.journals import recorded

a = Agent("a")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modle": "local"}, "no option 'modle'. Did you mean 'model'"),
        ({"model": "opnai-chat:x"}, "Did you mean 'openai-chat'"),
        ({"model": "openai-chat"}, "lacks a name"),
        ({"model": "openai-chat:x"}, "OPENAI_API_KEY is not set"),
        ({"id": "last"}, "not 'last'"),
        ({"values": {"task": "x"}}, "filled in by Coterie"),
        ({"values": {"x": object()}}, "values: cannot be recorded as JSON"),
        ({"history": [{"role": "system", "content": "x"}]}, "belongs in an agent's instructions"),
        ({"store": "mysql://me:secret@db/x"}, "not another kind of URL"),
    ],
)
@pytest.mark.usefixtures("loopback_proxy")
def test_a_bad_argument_is_refused_before_anything_is_stored(options, message, tmp_path):
    options = {"model": ScriptedModel()} | options
    with pytest.raises(ConfigError, match=message):
        run_sync(a, "Go.", **options)
    assert list(tmp_path.rglob("*.db")) == []


async def test_the_same_id_returns_a_finished_run_without_a_key_or_a_call(server, monkeypatch):
    monkeypatch.setenv("LAB_KEY", "k")
    model = server.says('{"value": [1, 2]}').model(api_key_env="LAB_KEY")
    agent = Agent("a", output=tuple[int, int])
    await run(agent, "Go.", model=model, id="r")
    monkeypatch.delenv("LAB_KEY")
    again = await run(agent, "Go.", model=model, id="r")
    assert again.output == (1, 2)
    assert again.usage.calls == 1
    assert len(server.requests) == 1


async def test_an_id_names_one_task_and_one_team():
    await run(a, "Go.", model=ScriptedModel("hi"), id="r", values={"x": 1})
    before = recorded()
    with pytest.raises(ConfigError, match="already exists, with another task"):
        await run(a, "Stop.", id="r")
    with pytest.raises(ConfigError, match="already exists, with other values"):
        await run(a, "Go.", id="r", values={"x": 2})
    with pytest.raises(Diverged, match=r"\+system: New\."):
        await run(Agent("a", "New."), "Go.", id="r")
    assert recorded() == before
