"""`--owner`, `--account`, `--tag` and `--make-deps`, and answers that change or come too late."""

import asyncio
import json
import os
import sys
from pathlib import Path

import mcp

from coterie import Runner
from tests.support.shop import write_shop

ALICE = ["--owner", "alice", "--account", "acme", "--tag", "plan=pro"]
MAKE_DEPS = ["--make-deps", "desk.py:make_deps"]


def open_account():
    async def main():
        async with Runner() as runner:
            await runner.set_budget("acme", "5 calls")

    asyncio.run(main())


def test_an_answer_changes_the_arguments_and_finds_the_runs_make_deps(coterie):
    write_shop()
    open_account()
    assert coterie("run", "desk.py:desk", "9", "--id", "r", *ALICE, *MAKE_DEPS).returncode == 3
    assert coterie("answer", "r", '{"dollars": 4}').stdout == "4 to alice of acme on pro\n"

    rerun = coterie("rerun", "r", "--id", "s", "--from", "refund#1", "--tag", "plan=free")
    assert rerun.returncode == 3, rerun.stderr
    assert coterie("answer", "s", "yes").stdout == "9 to alice of acme on free\n"


def test_an_answer_to_a_cancelled_run_is_told_why_it_is_refused(coterie):
    write_shop()
    coterie("run", "desk.py:desk", "9", "--id", "r", *MAKE_DEPS)
    coterie("cancel", "r")
    late = coterie("answer", "r", "yes")
    assert late.returncode == 2
    assert "withdrawn" in late.stderr
    assert "cancelled" in late.stderr


def write_who():
    """Write a team that answers with its deps, and make its account."""
    write_shop()
    open_account()
    code = "from coterie import ToolContext\ndef who(call: ToolContext[str], task: str): return call.deps\n"
    Path("who.py").write_text(code, encoding="utf-8")


def test_a_batch_passes_them_to_each_row(coterie):
    write_who()
    Path("rows.csv").write_text("text\na\n", encoding="utf-8")
    done = coterie(
        "batch", "who.py:who", "rows.csv", "--task", "text", "--out", "o.jsonl", *ALICE, *MAKE_DEPS
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(Path("o.jsonl").read_text(encoding="utf-8"))["output"] == "alice of acme on pro"


def test_a_comparison_passes_them_to_each_run(coterie):
    write_who()
    Path("rows.csv").write_text("text,answer\na,alice of acme on pro\n", encoding="utf-8")
    Path("other.py").write_text("def other(task: str): return task\n", encoding="utf-8")
    teams = ["who.py:who", "other.py:other"]
    scoring = ["--task", "text", "--expect", "answer", "--score", "exact", "--no-baselines"]
    done = coterie("compare", *teams, "--data", "rows.csv", *scoring, *ALICE, *MAKE_DEPS)
    assert done.returncode == 0, done.stderr

    async def outputs():
        async with Runner() as runner:
            runs = await runner.list_runs(owner="alice", account="acme", tags={"plan": "pro"})
            return {(await runner.get(found.id)).output for found in runs}

    assert asyncio.run(outputs()) == {"alice of acme on pro", "a"}


def test_a_server_passes_them_to_each_run():
    write_who()
    arguments = ["-m", "coterie", "serve", "who.py:who", "--stdio", *ALICE, *MAKE_DEPS]
    command = mcp.StdioServerParameters(command=sys.executable, args=arguments, env=dict(os.environ))

    async def ask():
        with Path("errors").open("w", encoding="utf-8") as errors:
            async with mcp.Client(mcp.stdio_client(command, errlog=errors)) as client:
                return await client.call_tool("who", {"task": "x"})

    assert asyncio.run(ask()).content[0].text == "alice of acme on pro"
