"""Rows whose result is less than was asked for."""

import csv
import json
from pathlib import Path

import pytest

from coterie import Agent, Debate, Parallel, Vote, batch
from tests.batch.shouting import rows, write_table
from tests.support.model_server import Raw

MEMBERS = [Agent("security", "Security."), Agent("style", "Style.")]
TEAM = """
model: openai-chat:mock
agents: {style: Style., security: Security.}
team: {parallel: {members: [style, security], quorum: 1}}
"""


def without_security(status):
    return lambda body: Raw("{}", status=status) if "Security." in body["messages"][0]["content"] else "Fine."


@pytest.mark.parametrize("status", [401, 503])
@pytest.mark.parametrize("pattern", [Parallel, Vote, Debate])
async def test_rows_that_lose_a_member_fail_and_the_same_call_buys_only_what_was_lost(
    server, pattern, status
):
    options = {"task": "text", "model": server.model()}
    server.says(without_security(status))
    first = await batch(pattern(*MEMBERS), rows("a", "b"), **options)
    assert [row.status for row in first.rows] == ["failed"] * 2
    answered = [body for body in server.requests if "Security." not in body["messages"][0]["content"]]

    server.requests.clear()
    server.says(lambda body: "Fine.")
    again = await batch(pattern(*MEMBERS), rows("a", "b"), **options)
    assert [(row.status, row.warnings) for row in again.rows] == [("done", ())] * 2
    assert answered
    assert [body for body in server.requests if body in answered] == []


def test_the_rows_warnings_are_in_the_results_and_on_one_line_even_when_quiet(server, coterie):
    server.says(without_security(400))
    Path("team.yaml").write_text(TEAM, encoding="utf-8")
    data = write_table("in.csv", *(f"row {number}" for number in range(20)))
    for _ in range(2):  # Rows that are reused warn again.
        done = coterie("batch", "team.yaml", data, "--task", "text", "--out", "o.csv", "--quiet", "--json")
        assert done.returncode == 0, done.stderr
        [line] = [line for line in done.stderr.splitlines() if line.startswith("Warning")]
        assert line.startswith("Warning: 20 rows (2, 3, 4, ...): parallel")

    summary = json.loads(done.stdout)
    [group] = summary["warnings"]
    assert (group["kind"], len(group["rows"])) == ("member_failed", 20)
    assert {row["warnings"][0]["kind"] for row in summary["rows"]} == {"member_failed"}
    with Path("o.csv").open(encoding="utf-8-sig", newline="") as file:
        assert ["security" in line["warnings"] for line in csv.DictReader(file)] == [True] * 20
