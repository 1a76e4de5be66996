"""`testing.recording`."""

import json
from pathlib import Path

import pytest

from coterie import Agent, ConfigError, Pipeline, run_sync
from coterie.testing import forbid_real_calls, recording
from tests.support.model_server import Say

KEY = "sk-proj-4f9a8b7c6d5e4f3a2b1c0d9e8f7a6b5c"


@pytest.fixture
def shop(server, monkeypatch):
    """Record a run, and return a function that runs the team again with another stock or wording."""
    looked_up = []

    def run_shop(stock=3, wording="Be brief."):
        def count(item: str) -> int:
            looked_up.append(item)
            return stock

        team = Pipeline(Agent("clerk", tools=[count]), Agent("editor", wording))
        return run_sync(team, "Any tea?", model=server.model(api_key_env="SHOP_KEY")), looked_up

    monkeypatch.setenv("SHOP_KEY", KEY)
    server.says(Say(calls=[("count", {"item": "tea"})]), "We have\n3.", lambda body: f"Yes. {KEY}")
    with recording("calls/shop.json"):
        run_shop()
    return run_shop


def test_a_replay_needs_no_key_and_runs_the_tools(shop, server, monkeypatch):
    monkeypatch.delenv("SHOP_KEY")
    file = Path("calls/shop.json")
    assert KEY not in file.read_text(encoding="utf-8")
    assert json.loads(file.read_bytes())[1]["reply"] == ["We have", "3."]
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes().replace(b"\n", b"\r\n"))
    with forbid_real_calls(), recording(file):
        done, looked_up = shop()
    assert (done.output, looked_up, len(server.requests)) == ("Yes. [key]", ["tea", "tea"], 3)
    assert done.usage.input_tokens == server.input_tokens


def test_a_request_that_differs_is_shown_with_the_way_to_record_it(shop):
    with (
        pytest.raises(ConfigError, match=r"(?s)clerk.*-result: 3\n\+result: 4.*COTERIE_RECORD=1"),
        recording("calls/shop.json"),
    ):
        shop(stock=4)
    with pytest.raises(ConfigError, match="calls that were not made: 3"), recording("calls/shop.json"):
        pass


def test_recording_again_buys_only_what_has_changed(shop, server, monkeypatch):
    for value in ("1", ""):
        monkeypatch.setenv("COTERIE_RECORD", value)
        with recording("calls/shop.json"):
            shop(wording="Be kind.")
    assert len(server.requests) == 4
    assert "Be brief" not in Path("calls/shop.json").read_text(encoding="utf-8")
