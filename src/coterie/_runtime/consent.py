"""Asking a person before a step runs, where it needs approval or may have run already."""

from __future__ import annotations

from typing import Any

from coterie._runtime.desk import Desk
from coterie._types.effects import Ask, Step
from coterie._types.events import Failure

APPROVE = "May {name} run with these arguments?"
SENSITIVE = "Untrusted text from {source} has entered this run. " + APPROVE
REPEAT = "{name} began with these arguments, and whether it took effect is not known. Run it again?"


async def objection(desk: Desk, step: Step, hash: str, *, lost: bool) -> dict[str, Any] | None:
    """None if the step may run; else the fields of the outcome that stands in its place."""
    function = step.function
    repeats = lost and not function.idempotent
    guarded = function.needs_approval(step.untrusted)
    if not (repeats or guarded):
        return None
    text = REPEAT if repeats else SENSITIVE if function.sensitive and step.untrusted else APPROVE
    text = text.format(name=function.name, source=step.untrusted)
    shown = (
        {"arguments": step.arguments, "and": step.bound.shown}
        if step.bound.shown and guarded
        else step.arguments
    )
    ask = Ask(step.path, text, shown, "repeat" if repeats else "approval", {}, step.returns)
    verdict = await desk.ask(ask, hash, step.bound.hash)
    if "result" in verdict:
        return {"result": verdict["result"]}
    if verdict["approved"]:
        return None
    refusal = f"A person did not allow this call. {verdict.get('feedback', '')}".strip()
    return {"error": Failure("Refused", refusal), "unsure": lost}
