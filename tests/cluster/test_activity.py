import asyncio
from types import SimpleNamespace

import pytest

pytest.importorskip("temporalio")

from coterie._cluster.activity import _RunWork


async def test_a_run_that_is_handed_over_before_its_first_step_is_never_begun():
    begun = []

    async def advance(attempt):
        begun.append(attempt)

    work = _RunWork(SimpleNamespace(advance=advance), "attempt")
    task = asyncio.create_task(work.advance())
    work.hand_over()
    await asyncio.wait([task])

    assert task.cancelled()
    assert begun == []
