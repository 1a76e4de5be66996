import asyncio

from coterie import run


async def test_a_run_that_stopped_within_a_step_shows_in_every_view(coterie):
    step_started = asyncio.Event()

    async def never_ends(task):
        step_started.set()
        await asyncio.Future()

    running = asyncio.create_task(run(never_ends, "x"))
    await step_started.wait()
    running.cancel()
    await asyncio.wait([running])

    for format in ("md", "log", "html"):
        assert "(No result yet.)" in coterie("show", "last", "--format", format).stdout
