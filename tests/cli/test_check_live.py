"""`coterie check --live` says what a service does, and what finding out can cost."""

import json
import re
from pathlib import Path

from tests.support.any_api import refusal
from tests.support.model_server import Say, prompt

CAPABLE = (
    Say(calls=[("get_weather", {"city": "Paris"})]),
    '{"city": "Paris", "fact": "It is old."}',
    "1 " * 200,
)


def team_for(mock, more=""):
    price = "{input: 1, output: 4}"
    model = f"{{api: {mock.api}, name: {mock.name}, base_url: '{mock.url}', price: {price}{more}}}"
    text = f"models: {{lab: {model}}}\nmodel: lab\nagents: {{a: One., b: Two.}}\nteam: {{pipeline: [a, b]}}\n"
    Path("team.yaml").write_text(text, encoding="utf-8")
    return "team.yaml"


def test_a_capable_model_passes_in_three_calls_within_what_was_said(coterie, vendor):
    vendor.says(*CAPABLE)
    coterie("migrate")
    done = coterie("check", team_for(vendor), "--live")
    assert (done.returncode, done.stdout.count("  yes  "), len(vendor.requests)) == (0, 5, 3)
    most, used = map(float, re.findall(r"\$(\d+\.\d+)", done.stderr))
    [row] = json.loads(coterie("usage", "--by", "agent", "--json").stdout)
    assert (row["agent"], row["calls"]) == ("check", 3)
    assert 0 < row["cost"] < most
    assert used < most


def test_each_thing_that_a_model_lacks_is_named(coterie, server):
    def stubborn(body):
        is_counting = "Count" in prompt(body)
        return Say("Sunny.", usage={"completion_tokens": 200} if is_counting else False)

    server.says(stubborn)
    done = coterie("check", team_for(server), "--live")
    assert (done.returncode, done.stdout.count("  NO   ")) == (1, 5)
    assert "It used 200 tokens under a cap of 16" in done.stdout


def test_a_wrong_key_takes_one_call_and_the_fallback_is_checked_too(coterie, server):
    server.says(refusal("Wrong key.", 401), *CAPABLE)
    done = coterie("check", team_for(server, ", fallback: 'openai-chat:spare'"), "--live")
    assert (done.returncode, len(server.requests)) == (1, 4)
    assert re.search(r"mock\n  FAILED .*Wrong key.*\nopenai-chat:spare\n  yes", done.stdout)
    assert "beside those to openai-chat:spare, whose price is not known" in done.stderr


def test_nothing_is_called_if_a_key_is_missing(coterie, server):
    done = coterie("check", team_for(server, ", fallback: 'groq:m'"), "--live")
    assert (done.returncode, server.requests) == (2, [])
    assert "GROQ_API_KEY is not set" in done.stderr


def test_a_busy_server_is_asked_again(coterie, server):
    server.says(CAPABLE[0], refusal("Slow down.", 429), *CAPABLE[1:])
    done = coterie("check", team_for(server), "--live")
    assert (done.returncode, done.stdout.count("  yes  ")) == (0, 5)


def test_nothing_is_said_of_streams_if_no_call_is_answered(coterie, server):
    server.says(*[refusal("Bad request.", 400)] * 3)
    done = coterie("check", team_for(server), "--live")
    assert done.returncode == 1
    assert re.findall(r"\? +([\w ]+): This could not be tried", done.stdout) == ["streams", "reports usage"]
