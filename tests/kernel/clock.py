"""Runs a team on the bare kernel, whose clock jumps to each timer."""

from coterie._kernel import Kernel
from coterie._team.context import Context
from coterie._team.frame import Frame
from coterie._team.run_state import RunState
from coterie._types.events import RunStarted


def on_a_fake_clock(team, task):
    """The output, and how many seconds it took. The team may only sleep."""
    kernel = Kernel(0.0)

    async def main():
        run = RunState(kernel, RunStarted(0, "id", "team", task, ""), task, None, lambda remark: None, (), {})
        return await Context(Frame.root(run)).run(team, task)

    kernel.start(main())
    while not kernel.finished:
        timer = min(kernel.pending.values(), key=lambda each: each.deadline)
        kernel.settle(timer.path, None, timer.deadline)
    output, error = kernel.ending()
    assert error is None, error
    return output, kernel.now
