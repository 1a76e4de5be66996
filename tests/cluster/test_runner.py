"""A `Runner` that submits its runs to a cluster."""

import asyncio
from pathlib import Path

import pytest

from coterie import ConfigError, Diverged, Runner, load
from coterie._teamfile.code import ReferenceFinder
from tests.support.journals import recorded
from tests.support.shop import write_shop

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(300)]

ALICE = {"owner": "alice", "account": "acme", "tags": {"plan": "pro"}}


async def test_workers_build_the_deps_and_the_submitter_observes(workers, postgres, temporal):
    write_shop("remote_desk")
    workers.start("remote_desk.py:remote_desk", "--make-deps", "remote_desk.py:make_deps")
    team = ReferenceFinder(Path.cwd(), execute=True).find("remote_desk.py:remote_desk")
    told = {}

    def observe(event, found):
        told.setdefault(found.id, []).append((event.type, event.at))

    async with Runner(postgres.url, temporal=temporal.address, on_event=observe) as runner:
        with pytest.raises(ConfigError, match="--make-deps"):
            await runner.run(team, "5", deps="mine")
        with pytest.raises(ConfigError, match="acme"):
            await runner.run(team, "5", **ALICE)
        assert await runner.list_runs() == []

        await runner.set_budget("acme", "5 calls")
        waiting, other = await asyncio.gather(*(runner.run(team, "5", id=id, **ALICE) for id in "ab"))
        answers = {waiting.questions[0].id: {"dollars": 3}}
        with pytest.raises(ConfigError, match="does not belong"):
            await runner.resume(team, "a", answers=answers, owner="bob")

        # While the worker cannot build the deps, the question and its answer stand.
        Path("down").touch()
        with pytest.raises(ConfigError, match=r"make_deps \(make_deps\) failed.*database is down"):
            await runner.resume(team, "a", answers=answers)
        assert (await runner.get("a")).questions == waiting.questions
        with pytest.raises(ConfigError, match="differently"):
            await runner.resume(team, "a", answers={waiting.questions[0].id: False})
        Path("down").unlink()
        events = [event async for event in runner.stream(team, "5", id="a", answers=answers, owner="alice")]
        assert events[-1].run.output == "3 to alice of acme on pro"

        await runner.cancel("b")
        with pytest.raises(ConfigError, match="withdrawn"):
            await runner.resume(team, "b", answers={other.questions[0].id: True})

        # Closing leaves a run to the workers.
        workers.processes[0].kill()
        leaving = asyncio.create_task(runner.run(team, "5", id="c"))
        while "c" not in told:
            await asyncio.sleep(0.01)
    assert (await leaving).status == "running"
    for id in "abc":
        assert told[id] == [(event.type, event.at) for event in recorded(id, store=postgres.url)]


DEPLOYED = """
model: openai-chat:mock
agents: {first: Think., second: Write.}
team: {pipeline: [first, {human: boss}, second]}
"""


async def test_a_waiting_run_outlives_a_deploy(workers, postgres, temporal, server):
    server.says("Thought.", "Written.")
    file = Path("deployed.yaml")
    file.write_text(DEPLOYED, encoding="utf-8")
    (old_worker,) = workers.start(file.name)
    async with Runner(postgres.url, temporal=temporal.address) as runner:
        waiting = await runner.run(load(file), "x", id="r")
        answers = {waiting.questions[0].id: "Go on."}
        old_team = load(file)

        old_worker.terminate()
        old_worker.wait()
        file.write_text(
            DEPLOYED.replace("Think.", "Think hard.").replace("Write.", "Be brief."), encoding="utf-8"
        )
        workers.start(file.name)
        with pytest.raises(Diverged):
            await runner.resume(load(file), "r", answers=answers)
        with pytest.raises(ConfigError, match="differs from the one that was submitted"):
            await runner.resume(old_team, "r", answers=answers)
        assert (await runner.get("r")).questions == waiting.questions

        assert (
            await runner.resume(load(file), "r", answers=answers, allow_changes=True)
        ).output == "Written."
    assert len(server.requests) == 2
    assert "Be brief." in str(server.requests[1])
