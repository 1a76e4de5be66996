"""Teams that write code, and whose work is tested in the sandbox."""

import json
from pathlib import Path

import pytest

from coterie import Agent, OutputError, Workspace, batch, run
from coterie.examples.coder import team as coder
from coterie.testing import ScriptedModel, call
from tests.support.workspaces import files_of, needs_bubblewrap, project

pytestmark = needs_bubblewrap

CHEAP = "gpt-3.5-turbo-0613"


async def test_the_coder_is_not_done_until_the_tests_pass():
    project({"tax.py": "RATE = 19\n", "test_tax.py": "from tax import RATE\ndef test(): assert RATE == 21\n"})
    options = {"values": {"folder": "project"}}
    model = ScriptedModel("All pass.", call("edit_file", path="tax.py", old="19", new="21"), "Raised it.")
    done = await run(coder, "Raise the tax.", model=model, **options)
    assert "assert 19 == 21" in model.requests[1].messages[-1].text
    assert (await files_of(done)).keys() == {"tax.py", "test_tax.py"}
    with pytest.raises(OutputError, match="fails"):
        await run(coder, "Raise the tax.", model=ScriptedModel(lambda request: "All pass."), **options)


@pytest.mark.timeout(600)
async def test_escalating_on_failed_tests_beats_the_dear_model_for_a_fifth_of_its_calls(data):
    lines = Path(data, "humaneval/tasks.jsonl").read_text(encoding="utf-8").splitlines()
    tasks = {task["id"]: task for task in map(json.loads, lines)}
    [dear_name] = tasks["HumanEval/0"]["solutions"].keys() - {CHEAP}
    workspace = Workspace(timeout=120)

    def recorded(name):
        return ScriptedModel(lambda request: json.dumps(tasks[request.messages[0].text]["solutions"][name]))

    dear_model = recorded(dear_name)
    cheap = Agent("cheap", model=recorded(CHEAP))
    dear = Agent("dear", model=dear_model)

    async def passes(ctx, task, solution, tests):
        await ctx.step(workspace.write, "check.py", "\n".join([task["prompt"], solution, *tests]))
        return (await ctx.step(workspace.run, "python -S check.py")).exit_code == 0

    async def team(ctx, id):
        task = tasks[id]
        solution = json.loads(await ctx.run(cheap, id))
        if not await passes(ctx, task, solution, task["visible_tests"]):
            solution = json.loads(await ctx.run(dear, id))
        hidden = [task["hidden_test"], f"check({task['entry_point']})"]
        return [await passes(ctx, task, each, hidden) for each in (solution, task["solutions"][dear_name])]

    rows = (await batch(team, [{"id": id} for id in tasks], task="id", concurrency=4)).rows
    # The dear model's solution to this task is right, and so slow that HumanEval's own limit of 3 s fails it.
    results = {row.input["id"]: row.output for row in rows}
    assert results.pop("HumanEval/129") == [True, True]
    assert [sum(passed) for passed in zip(*results.values(), strict=True)] == [146, 142]
    assert (len(rows), len(dear_model.requests)) == (164, 36)
