"""Given the same outcomes in the same order, any team code does the same again."""

import asyncio
import gc
import json
import os
import random
import subprocess
import sys

import pytest

from coterie import ModelError, run
from coterie._kernel import ordered
from coterie.testing import ScriptedModel
from tests.conftest import ROOT
from tests.kernel import random_teams, simulation
from tests.support.journals import cut_copy, recorded

SEEDS = range(int(os.environ.get("COTERIE_TEST_SEEDS", 300)))


@pytest.fixture(scope="module")
def recordings():
    return [simulation.record(seed) for seed in SEEDS]


def in_a_fresh_process(*arguments, hash_seed, input=""):
    env = os.environ | {"PYTHONHASHSEED": hash_seed, "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, *arguments], input=input, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_prefix_of_the_outcomes_replays_to_the_same_state_and_result(recordings):
    for recording in recordings:
        simulation.check(recording)
    assert sum(len(recording["outcomes"]) for recording in recordings) > 5 * len(SEEDS)
    assert sum("CancelledError" in str(recording["result"]) for recording in recordings) > len(SEEDS) / 4


@pytest.mark.parametrize("hash_seed", ["1", "4242"])
def test_the_outcomes_replay_in_a_fresh_process_with_another_hash_seed(recordings, hash_seed):
    replayed = in_a_fresh_process(
        "-m", "tests.kernel.simulation", hash_seed=hash_seed, input=json.dumps(recordings)
    )
    assert int(replayed) == len(SEEDS)


@pytest.mark.filterwarnings("ignore")
def test_the_check_fails_when_tasks_hash_by_address(monkeypatch):
    monkeypatch.setattr(ordered.KernelTask, "__hash__", object.__hash__)
    with pytest.raises((AssertionError, KeyError)):
        for seed in range(300):
            simulation.check(simulation.record(seed))
    gc.collect()  # The abandoned run's warnings belong to this test.


async def flaky_reply(request):
    await asyncio.sleep(random.random() / 500)
    if random.random() < 0.1:
        return ModelError("down")
    return str(random.random())


def outcomes(events):
    return [event for event in events if event.type in ("reply", "step_ended", "timer")]


@pytest.mark.parametrize("seed", range(12))
async def test_a_journal_cut_at_any_row_resumes_without_buying_a_recorded_outcome(seed):
    tree = random_teams.random_program(seed, depth=2)
    whole = await run(random_teams.team, tree, model=ScriptedModel(flaky_reply), id="r", store="whole.db")
    events = recorded("r", store="whole.db")
    for rows in range(1, len(events) + 1):
        store = cut_copy("whole.db", f"{rows}.db", rows)
        resumed = await run(random_teams.team, tree, model=ScriptedModel(flaky_reply), id="r", store=store)
        after = recorded("r", store=store)
        assert after[:rows] == events[:rows]
        paths = [event.path for event in outcomes(after)]
        assert len(paths) == len(set(paths))
        member_events = [(event.type, event.path) for event in after if event.type.startswith("member")]
        assert len(member_events) == len(set(member_events))
        result = await run(random_teams.team, tree, id="r", store=store)
        assert result.output == resumed.output
        if len(outcomes(events[:rows])) == len(outcomes(events)):
            assert resumed.output == whole.output


REPLAY_SCRIPT = """
import json
from coterie import run_sync
from tests.kernel.random_teams import random_program, team

results = [run_sync(team, random_program(seed), id=str(seed)) for seed in range(40)]
print(json.dumps([result.output for result in results]))
"""


async def test_stored_runs_replay_in_a_fresh_process():
    model = ScriptedModel(flaky_reply)
    runs = [
        run(random_teams.team, random_teams.random_program(seed), model=model, id=str(seed))
        for seed in range(40)
    ]
    outputs = [result.output for result in await asyncio.gather(*runs)]
    assert json.loads(in_a_fresh_process("-c", REPLAY_SCRIPT, hash_seed="7")) == outputs
