"""Runs a team on the bare kernel, whose clock jumps to each timer."""

from coterie._foundation.references import AttachmentTable
from coterie._kernel import Kernel
from coterie._team.context import Context
from coterie._team.frame import Frame
from coterie._team.run_state import RunState
from coterie._types.events import RunStarted


def on_a_fake_clock(team, task):
    """Return a team's output, and how many seconds it took. Its only effects may be timers."""
    kernel = Kernel(0.0)

    async def main():
        started = RunStarted(0, "id", "team", task, "")
        run_state = RunState(kernel, started, task, None, lambda event: None, (), {}, None, AttachmentTable())
        return await Context(Frame.root(run_state)).run(team, task)

    kernel.start(main())
    while not kernel.finished:
        timer = min(kernel.pending.values(), key=lambda timer: timer.deadline)
        kernel.settle(timer.path, None, timer.deadline)
    output, error = kernel.ending()
    assert error is None, error
    return output, kernel.now
