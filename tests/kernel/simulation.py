"""Drives the bare kernel through a random program, delivering outcomes in a random order or a recorded one.

As a script, it checks the recordings that it reads as JSON from standard input.
"""

import json
import random
import sys

from coterie._foundation.references import AttachmentTable
from coterie._foundation.usage import Usage
from coterie._kernel import Kernel
from coterie._team.context import Context
from coterie._team.frame import Frame
from coterie._team.run_state import RunState
from coterie._types.effects import ModelCall, Step
from coterie._types.events import Failure, Replied, RunStarted, StepEnded
from coterie._types.messages import Message
from coterie._types.provider import Reply
from tests.kernel.random_teams import interpret, random_program

SECONDS_PER_OUTCOME = 0.001
FAILURE_RATE = 0.1


class SimulatedRun:
    """A random program on a kernel with no driver. The caller decides which effect ends next, and how."""

    def __init__(self, seed):
        self.kernel = Kernel(0.0)
        self.log = []
        self.events = []
        started = RunStarted(0, "id", "team", "task", "")
        run_state = RunState(
            self.kernel, started, "task", None, self.events.append, (), {}, None, AttachmentTable()
        )
        ctx = Context(Frame.root(run_state))
        self.kernel.start(interpret(ctx, random_program(seed), self.log))

    def deliver(self, path, text):
        """End the effect at `path` with a text, or with a failure if the text is None."""
        effect = self.kernel.pending[path]
        now = self.kernel.now + SECONDS_PER_OUTCOME
        if isinstance(effect, ModelCall):
            reply = Reply(Message("assistant", (text,))) if text else None
            outcome = Replied(
                now, path, "", "", effect.request, Usage(), reply, Failure("ModelError", "down")
            )
        elif isinstance(effect, Step):
            failure = None if text else Failure("ValueError", "no")
            outcome = StepEnded(now, path, "", text, failure)
        else:
            outcome = None  # A timer has no outcome.
        self.kernel.settle(path, outcome, now)

    def state(self):
        """Return all that can be observed of the run so far, as JSON."""
        events = [[event.type, event.path] for event in self.events]
        return json.dumps([list(self.kernel.pending), self.log, events])

    def finish(self):
        """Close the kernel, and return the program's output."""
        output, error = self.kernel.ending()
        self.kernel.close()
        assert error is None, error
        return output


def record(seed):
    """Run a program in a random order. Return its outcomes, the states between them, and its result."""
    simulation = SimulatedRun(seed)
    rng = random.Random(-seed)
    outcomes = []
    states = [simulation.state()]
    while not simulation.kernel.finished:
        path = rng.choice(list(simulation.kernel.pending))
        text = str(rng.random()) if rng.random() > FAILURE_RATE else None
        simulation.deliver(path, text)
        outcomes.append([path, text])
        states.append(simulation.state())
    return {"seed": seed, "outcomes": outcomes, "states": states, "result": simulation.finish()}


def check(recording):
    """Assert that a recording's outcomes take its program through the same states to the same result."""
    simulation = SimulatedRun(recording["seed"])
    first_state, *later_states = recording["states"]
    assert simulation.state() == first_state
    for (path, text), state in zip(recording["outcomes"], later_states, strict=True):
        simulation.deliver(path, text)
        assert simulation.state() == state, recording["seed"]
    assert simulation.finish() == recording["result"]


if __name__ == "__main__":
    recordings = json.load(sys.stdin)
    for recording in recordings:
        check(recording)
    print(len(recordings))
