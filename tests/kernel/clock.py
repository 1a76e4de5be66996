"""Runs a team on the bare kernel, whose clock jumps to each timer."""

from coterie.context import Context
from coterie.events import RunStarted
from coterie.kernel import Kernel
from coterie.shared import Shared


def on_a_fake_clock(team, task):
    """The output, and how many seconds it took. The team may only sleep."""
    kernel = Kernel(0.0)

    async def main():
        return await Context(
            Shared(kernel, RunStarted(0, "id", "team", task, ""), task, None, lambda remark: None, (), {}),
            kernel.root,
            (),
        ).run(team, task)

    kernel.start(main())
    while not kernel.finished:
        timer = min(kernel.wanted.values(), key=lambda each: each.deadline)
        kernel.settle(timer.path, None, timer.deadline)
    output, error = kernel.ending()
    assert error is None, error
    return output, kernel.now
