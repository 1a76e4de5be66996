"""What a person is asked before a step runs: to approve it, or to let it run a second time."""

from __future__ import annotations

from typing import Any

from coterie._executors.changed_arguments import arguments_schema
from coterie._foundation.masking import masked
from coterie._foundation.redaction import same_but_for_secrets
from coterie._types.approval import ApprovalReason
from coterie._types.effects import Ask, Step

_APPROVALS = {
    ApprovalReason.ALWAYS: "May {name} run with these arguments?",
    ApprovalReason.UNTRUSTED_TEXT: (
        "Untrusted text from {source} has entered this run. May {name} run with these arguments?"
    ),
    ApprovalReason.COMPARISON: (
        "This is a comparison, and {name} is sensitive. May it run with these arguments?"
    ),
}
_UNSURE = "{name} began with these arguments, and whether it took effect is not known. Run it again?"
_RESTORED = (
    "This run was restored from a backup, and {name} may have run since that was taken. Check whether it "
    "did. Run it now, with these arguments?"
)
_OUTDATED_ANSWERS = "yes to run it again, or no to keep its earlier result"


def question_before(step: Step, reason: ApprovalReason | None, *, may_have_run: bool) -> Ask | None:
    """Return the question that must be answered before a step runs, or None if it may simply run.

    `reason` says why the call needs approval, if it does.
    """
    function = step.function
    # An approval covers the closure's values too, so the approver is shown them.
    shown: Any = step.arguments
    if reason and step.closure.shown:
        shown = {"arguments": step.arguments, "and": step.closure.shown}

    if may_have_run and not function.idempotent:
        return Ask(step.path, _UNSURE.format(name=function.name), shown, "repeat", {}, step.returns)
    if step.outdated:
        text = f"{step.outdated.reason} Run it again?"
        return Ask(step.path, text, shown, "repeat", {"description": _OUTDATED_ANSWERS}, step.returns)
    if reason:
        text = _APPROVALS[reason].format(name=function.name, source=step.untrusted)
        changeable = arguments_schema(step)
        schema = {"arguments": changeable} if changeable else {}
        return Ask(step.path, text, shown, "approval", schema, step.returns)
    return None


def question_after_restore(step: Step) -> Ask:
    """Return what is asked before a side effect, in a run that was unfinished when it was backed up."""
    return Ask(
        step.path, _RESTORED.format(name=step.function.name), step.arguments, "repeat", {}, step.returns
    )


def shows_same_values(earlier: Any, now: Any) -> bool:
    """Return whether two questions about one call show the same values beside the call's arguments."""
    return same_but_for_secrets(_beside_arguments(earlier), _beside_arguments(now))


def _beside_arguments(shown: Any) -> Any:
    if isinstance(shown, dict) and shown.keys() == {"arguments", "and"}:
        return masked(shown["and"])  # Format 1 showed some values that are now masked.
    return None
