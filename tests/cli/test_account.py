"""`coterie account`, and what a run that its account stops is told."""

import json
from pathlib import Path

from tests.budget.samples import PRICE

TEAM = """
models:
  mock: {{api: openai-chat, name: mock, base_url: "{url}", price: {price}}}
model: mock
agents: {{a: Answer., b: Answer again.}}
team: {{pipeline: [a, b]}}
"""


def test_an_account_is_made_stops_a_run_and_is_raised_without_losing_its_period(coterie, server):
    server.says(lambda body: "ok")
    Path("t.yaml").write_text(TEAM.format(url=server.url, price=PRICE), encoding="utf-8")
    made = coterie("account", "big co", "--budget", "$2, 1 call", "--per", "month")
    assert "Caps:     $2.00, 1 call a month\n" in made.stdout
    assert "Left:     $2.00, 1 call\nThe month ends at " in made.stdout

    paused = coterie("run", "t.yaml", "Go.", "--account", "big co", "--id", "r")
    assert paused.returncode == 3
    assert "coterie account 'big co' --budget '2 calls'" in paused.stderr
    assert "larger total" not in paused.stderr
    assert "batch" not in paused.stderr

    shown = json.loads(coterie("account", "big co", "--budget", "3 calls", "--json").stdout)
    assert (shown["budget"], shown["per"], shown["spent"]["calls"]) == ("$2.00, 3 calls", "month", 1)
    assert shown["left"] == {"dollars": round(2 - shown["spent"]["cost"], 12), "calls": 2}
    assert shown["period_ends"].endswith("-01T00:00:00+00:00")


def test_an_unknown_account_makes_no_store(coterie):
    shown = coterie("account", "acme", "--per", "day", "--store", "new.db")
    assert shown.returncode == 2
    assert "coterie account acme --budget" in shown.stderr
    assert not Path("new.db").exists()
