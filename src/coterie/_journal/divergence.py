"""Explaining how a team differs from the run that it is asked to repeat."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from coterie._foundation.contrast import from_difference
from coterie._foundation.errors import Diverged
from coterie._foundation.jsonvalue import encode_json
from coterie._journal.request_hash import PendingEffect
from coterie._types.effects import Ask, Effect, ModelCall, Step
from coterie._types.events import Failure, Outcome, Question
from coterie._types.provider import Request

_ADVICE = (
    "If the team was changed on purpose, rerun it: that reuses every answer that still applies. To continue "
    "an unfinished run as it stands, resume it with allow_changes=True, or --allow-changes."
)
_CANNOT_GO_ON = "Finish this run with the team that it had, or begin a new one."
_MAX_LINES = 30
_MAX_LINE_LENGTH = 300


class StepChanged(Diverged):
    """A recorded step is asked for as it was, but its code, its values or its files have changed."""

    stored_as = "Diverged"


def effect_changed(recorded: Outcome, pending: PendingEffect) -> Diverged:
    """Return the error for an effect that is at a recorded path, but is not the recorded effect."""
    effect = pending.effect
    if recorded.type == "reply" and isinstance(effect, ModelCall) and pending.provider:
        before = request_lines(recorded.model, recorded.request)
        after = request_lines(pending.provider.label, pending.provider.adapt(effect.request))
        details = diff(before, after)
    else:
        details = f"It now is {_describe(effect)}."
    return Diverged(f"This differs from what was recorded.\n{details}\n{_ADVICE}", path=recorded.path)


def step_changed(step: Step, change: str) -> Diverged:
    """Return the error for a step whose recorded result may no longer be what it would return."""
    name = step.function.name
    return StepChanged(f"The step {name} is not as it was recorded: {change}. {_ADVICE}", path=step.path)


def effect_missing(recorded: Outcome, pending_paths: Iterable[str], error: BaseException | None) -> Diverged:
    """Return the error for a recorded outcome that team code has not asked for."""
    if error:
        instead = f"fails before it ({Failure.of(error)})"
    else:
        paths = ", ".join(list(pending_paths)[:5])
        instead = f"asks for {paths or 'nothing more'}"
    return Diverged(f"This was recorded, but the team now {instead}. {_ADVICE}", path=recorded.path)


def question_missing(question: Question) -> Diverged:
    """Return the error for an open question that team code no longer asks."""
    return Diverged(f"The team no longer asks {question.id} here. {_ADVICE}", path=question.path)


def effect_unrecorded(path: str) -> Diverged:
    """Return the error for an effect that comes after the end of a finished run."""
    return Diverged(f"The recording ends before this. {_ADVICE}", path=path)


def output_changed(before: str, after: str) -> Diverged:
    """Return the error for a team that asks for the same effects, but gives another output."""
    details = diff(before.splitlines(), after.splitlines())
    return Diverged(f"The output differs from what was recorded.\n{details}\n{_ADVICE}")


def value_unfit(path: str, what: str, problem: str) -> Diverged:
    """Return the error for a recorded answer or result that a changed team cannot use."""
    message = f"The recorded {what} cannot serve the changed team: {problem.rstrip('.')}. {_CANNOT_GO_ON}"
    return Diverged(message, path=path)


def tool_missing(path: str, name: str) -> Diverged:
    """Return the error for an agent that can no longer make a call which has acted or is asked about."""
    return Diverged(
        f"It had called {name}, and now has no such tool, or none that takes those arguments. If the tool "
        f"was renamed, give it tool(was={name!r}). If it has a new parameter, give that a default. "
        "If the call names a member, keep that member's name.",
        path=path,
    )


def team_fails(error: BaseException) -> Diverged:
    """Return the error for a changed team that raises one when it is given what was recorded."""
    diverged = Diverged(f"The changed team fails on what was recorded: {Failure.of(error)} {_CANNOT_GO_ON}")
    diverged.__cause__ = error
    return diverged


def diff(before: Iterable[str], after: Iterable[str]) -> str:
    """Return a short unified diff of two lists of lines."""
    import difflib

    changes = difflib.unified_diff(list(before), list(after), "recorded", "now", n=1, lineterm="")
    lines = [line for line in changes if not line.startswith("@@")]
    shown = [_shorten(line, lines) for line in lines[:_MAX_LINES]]
    if len(lines) > _MAX_LINES:
        shown.append("...")
    return "\n".join(shown)


def _shorten(line: str, lines: list[str]) -> str:
    """Cut a line of a diff, so that a change far along it stays in view."""
    opposite = {"-": "+", "+": "-"}.get(line[0])
    counterparts = (other[1:] for other in lines if other[0] == opposite)
    return (line[0] + from_difference(line[1:], counterparts, _MAX_LINE_LENGTH))[:_MAX_LINE_LENGTH]


def request_lines(model: str, request: Request) -> Iterator[str]:
    """Yield everything that a request's hash covers, as lines that read well in a diff."""
    yield f"model: {model}"
    for name in ("max_tokens", "settings", "output", "tools_off"):
        yield f"{name}: {_json(getattr(request, name))}"
    for tool in request.tools:
        yield f"tool {tool.name}: {tool.description}"
        yield f"tool {tool.name} takes: {_json(tool.parameters)}"
    for line in request.system.splitlines():
        yield f"system: {line}"
    for message in request.messages:
        for result in message.results:
            yield f"result: {result.text}"
        for line in message.text.splitlines():
            yield f"{message.role}: {line}"
        for call in message.calls:
            yield f"call: {call.name}({call.arguments})"


def _describe(effect: Effect) -> str:
    if isinstance(effect, ModelCall):
        return "a model call"
    if isinstance(effect, Step):
        return f"a call of {effect.function.name} with {_json(effect.arguments):.300}"
    if isinstance(effect, Ask):
        return f"the question {effect.text!r:.300}, showing {_json(effect.show):.300}"
    return f"a wait of {effect.delay:g} s"


def _json(value: object) -> str:
    return encode_json(value).decode()
