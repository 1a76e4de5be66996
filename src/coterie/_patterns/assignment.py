"""Recording which worker a dispatch gave a job to.

Jobs go to whoever is idle first. When a failed run is resumed, or a run is rerun, workers become idle in
another order. A job that then went to another worker would be bought again, so each choice is a step.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from coterie._team.context import Context, frame_of
from coterie._types.assignments import ASSIGNMENT_STEP
from coterie._types.builtin_steps import builtin_step
from coterie._types.function import inspect_function
from coterie._types.tool import tool


async def recorded_worker(ctx: Context, job_number: int, idle_worker: str) -> str:
    """Return the name of the worker that had this try at a job before, or else that of the idle one."""
    step = replace(inspect_function(_assign_step), name=f"{ASSIGNMENT_STEP}{job_number}", has_flags=False)
    # The worker's name is no argument of the step, so a recorded choice is found whoever is idle now.
    name: str = await frame_of(ctx).step(step, [], partial(_identity, idle_worker), returns=str)
    return name


@tool(idempotent=True)
@builtin_step("assign-1")
async def _assign_step() -> None:
    """Gives a version to the step that records a choice. It is never called."""


async def _identity(name: str) -> str:
    return name
