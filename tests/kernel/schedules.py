"""Drives the bare kernel, in a random order or a recorded one. As a script, replays a file of recordings."""

import json
import random
import sys

from coterie._foundation.usage import Usage
from coterie._kernel import Kernel
from coterie._team.context import Context
from coterie._team.frame import Frame
from coterie._team.run_state import RunState
from coterie._types.effects import ModelCall, Step
from coterie._types.events import Failure, Replied, RunStarted, StepEnded
from coterie._types.messages import Message
from coterie._types.provider import Reply
from tests.kernel.programs import interpret, program


class Bench:
    def __init__(self, seed):
        self.kernel, self.log, self.remarks = Kernel(0.0), [], []
        shared = RunState(
            self.kernel, RunStarted(0, "id", "team", "task", ""), "task", None, self.remarks.append, (), {}
        )
        self.kernel.start(interpret(Context(Frame.root(shared)), program(seed), self.log))

    def deliver(self, path, value):
        """A value of None is a failure."""
        effect, at = self.kernel.pending[path], self.kernel.now + 0.001
        outcome = None
        if isinstance(effect, ModelCall):
            reply = value and Reply(Message("assistant", (value,)))
            outcome = Replied(at, path, "", "", effect.request, Usage(), reply, Failure("ModelError", "down"))
        elif isinstance(effect, Step):
            outcome = StepEnded(at, path, "", value, None if value else Failure("ValueError", "no"))
        self.kernel.settle(path, outcome, at)

    def state(self):
        """All that can be observed of the run so far."""
        said = [[remark.type, remark.path] for remark in self.remarks]
        return json.dumps([list(self.kernel.pending), self.log, said])

    def finish(self):
        output, error = self.kernel.ending()
        self.kernel.close()
        assert error is None, error
        return output


def record(seed):
    bench, rng = Bench(seed), random.Random(-seed)
    outcomes, states = [], [bench.state()]
    while not bench.kernel.finished:
        outcomes.append(
            [rng.choice(list(bench.kernel.pending)), str(rng.random()) if rng.random() > 0.1 else None]
        )
        bench.deliver(*outcomes[-1])
        states.append(bench.state())
    return {"seed": seed, "outcomes": outcomes, "states": states, "result": bench.finish()}


def check(recording):
    bench = Bench(recording["seed"])
    assert bench.state() == recording["states"][0]
    for outcome, state in zip(recording["outcomes"], recording["states"][1:], strict=True):
        bench.deliver(*outcome)
        assert bench.state() == state, recording["seed"]
    assert bench.finish() == recording["result"]


if __name__ == "__main__":
    recordings = json.load(sys.stdin)
    for recording in recordings:
        check(recording)
    print(len(recordings))
