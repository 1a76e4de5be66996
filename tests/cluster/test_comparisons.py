"""What the workers of a cluster show a comparison's baselines, and how often they act."""

import json
from pathlib import Path

import pytest

from tests.support.model_server import Say

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

CARD = "4111222233334444"
CODE = r"""
import re

def redact(text: str) -> str:
    return re.sub(r"\d{16}", "[card]", text)

def refund() -> str:
    with open("refunds.txt", "a") as file:
        print("refunded", file=file)
    return "Refunded."
"""
TEAM = """
model: openai-chat:mock
agents:
  a: {instructions: First., tools: [shop.py:refund]}
  b: Second.
  c: Third.
team: {pipeline: {members: [shop.py:redact, a, b, c], keep_task: false}}
"""


def reply(body):
    usage = {"prompt_tokens": 100, "completion_tokens": 10}
    if "You mark" in str(body):
        return '{"reason": "So.", "correct": true}'
    if body.get("tools") and body["messages"][-1]["role"] != "tool":
        return Say(calls=[("refund", {})], usage=usage)
    return Say("1", usage=usage)


def test_workers_redact_for_the_baselines_and_the_judge_and_refund_a_row_once(workers, coterie, server):
    server.says(reply)
    Path("shop.py").write_text(CODE, encoding="utf-8")
    Path("redacting.yaml").write_text(TEAM, encoding="utf-8")
    Path("d.csv").write_text(f"q,a\nRefund {CARD},1\nReturn {CARD},1", encoding="utf-8")
    workers.start("redacting.yaml")
    options = "--data d.csv --task q --expect a --score judge --json"
    done = coterie("compare", "redacting.yaml", *options.split(), *workers.options)
    assert done.returncode == 0, done.stderr
    assert [(arm["rows"], arm["score"]) for arm in json.loads(done.stdout)["arms"]] == [(2, 1)] * 3
    assert all("[card]" in str(body) and CARD not in str(body) for body in server.requests)
    assert Path("refunds.txt").read_text(encoding="utf-8").split() == ["refunded"] * 2
