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
from tests.kernel import programs, schedules
from tests.support.journals import cut_copy, recorded

SEEDS = range(int(os.environ.get("COTERIE_TEST_SEEDS", 300)))


@pytest.fixture(scope="module")
def recordings():
    return [schedules.record(seed) for seed in SEEDS]


def in_a_fresh_process(*arguments, hash_seed, input=""):
    env = os.environ | {"PYTHONHASHSEED": hash_seed, "PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, *arguments], input=input, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_prefix_of_the_outcomes_replays_to_the_same_state_and_result(recordings):
    for recording in recordings:
        schedules.check(recording)
    assert sum(len(recording["outcomes"]) for recording in recordings) > 5 * len(SEEDS)
    assert sum("CancelledError" in str(recording["result"]) for recording in recordings) > len(SEEDS) / 4


@pytest.mark.parametrize("hash_seed", ["1", "4242"])
def test_so_it_does_in_a_fresh_process_with_another_hash_seed(recordings, hash_seed):
    replayed = in_a_fresh_process(
        "-m", "tests.kernel.schedules", hash_seed=hash_seed, input=json.dumps(recordings)
    )
    assert int(replayed) == len(SEEDS)


@pytest.mark.filterwarnings("ignore")
def test_the_property_fails_when_tasks_hash_by_address(monkeypatch):
    monkeypatch.setattr(ordered.Task, "__hash__", object.__hash__)
    with pytest.raises((AssertionError, KeyError)):
        for seed in range(300):
            schedules.check(schedules.record(seed))
    gc.collect()  # the abandoned run's warnings belong to this test


async def unsteady(request):
    await asyncio.sleep(random.random() / 500)
    return ModelError("down") if random.random() < 0.1 else str(random.random())


def outcomes(events):
    return [event for event in events if event.type in ("reply", "step_ended", "timer")]


@pytest.mark.parametrize("seed", range(12))
async def test_a_journal_cut_at_any_row_resumes_without_buying_a_recorded_outcome(seed):
    tree = programs.program(seed, depth=2)
    whole = await run(programs.team, tree, model=ScriptedModel(unsteady), id="r", store="whole.db")
    events = recorded("r", store="whole.db")
    for rows in range(1, len(events) + 1):
        store = cut_copy("whole.db", f"{rows}.db", rows)
        resumed = await run(programs.team, tree, model=ScriptedModel(unsteady), id="r", store=store)
        after = recorded("r", store=store)
        assert after[:rows] == events[:rows]
        paths = [event.path for event in outcomes(after)]
        assert len(paths) == len(set(paths))
        remarks = [(event.type, event.path) for event in after if event.type.startswith("member")]
        assert len(remarks) == len(set(remarks))
        assert (await run(programs.team, tree, id="r", store=store)).output == resumed.output
        if len(outcomes(events[:rows])) == len(outcomes(events)):
            assert resumed.output == whole.output


REPLAY = """
import gc
import json, sys
from coterie import run_sync
from tests.kernel.programs import program, team
print(json.dumps([run_sync(team, program(seed), id=str(seed)).output for seed in range(40)]))
"""


async def test_stored_runs_replay_in_a_fresh_process():
    model = ScriptedModel(unsteady)
    runs = [run(programs.team, programs.program(seed), model=model, id=str(seed)) for seed in range(40)]
    outputs = [each.output for each in await asyncio.gather(*runs)]
    assert json.loads(in_a_fresh_process("-c", REPLAY, hash_seed="7")) == outputs
