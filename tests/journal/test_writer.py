"""Writing a run's journal to a store that fails."""

import subprocess
import sys

import pytest

from tests.support.journals import recorded

FILL_THE_DISK = """
import random, resource, sys
from coterie import Agent, Pipeline, StoreError, run_sync
from coterie.testing import ScriptedModel
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), resource.RLIM_INFINITY))
model = ScriptedModel(lambda request: random.randbytes(2000).hex())
try:
    run_sync(Pipeline(*[Agent("a")] * 100), "Go.", model=model, id="r")
except StoreError as error:
    print(error, file=sys.stderr)
print(len(model.requests))
"""


@pytest.mark.sqlite
def test_a_full_disk_stops_the_run_with_what_was_committed_intact():
    def run_with_room(size):
        return subprocess.run(
            [sys.executable, "-c", FILL_THE_DISK, str(size)], capture_output=True, text=True
        )

    full = run_with_room(600_000)
    assert full.stderr.endswith("Check that the disk has room.\n")
    requests = int(full.stdout)
    committed = len(recorded("r", "reply"))
    assert committed > 0
    assert committed == requests - 1

    resumed = run_with_room(10**9)
    assert int(resumed.stdout) == 100 - committed
    assert recorded()[-1].status == "done"
