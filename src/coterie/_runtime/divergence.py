"""Saying how a team differs from the run that it is asked to repeat."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from coterie._foundation.errors import Diverged
from coterie._foundation.jsonvalue import encode_json
from coterie._runtime.work import Work
from coterie._types.effects import Ask, Effect, ModelCall, Step
from coterie._types.events import Failure, Outcome
from coterie._types.provider import Request

ADVICE = "If the team was changed on purpose, rerun it: that reuses every answer that still applies."
_MAX_LINES = 30


def changed(recorded: Outcome, work: Work) -> Diverged:
    effect = work.effect
    if recorded.type == "reply" and isinstance(effect, ModelCall) and work.provider:
        lines = diff(
            request_lines(recorded.model, recorded.request),
            request_lines(work.provider.label, work.provider.adapt(effect.request)),
        )
    else:
        lines = f"It now is {_describe(effect)}."
    return Diverged(f"This differs from what was recorded.\n{lines}\n{ADVICE}", path=recorded.path)


def missing(recorded: Outcome, wanted: Iterable[str], failure: BaseException | None) -> Diverged:
    asks = ", ".join(list(wanted)[:5]) or "nothing more"
    instead = f"fails before it ({Failure.of(failure)})" if failure else f"asks for {asks}"
    return Diverged(f"This was recorded, but the team now {instead}. {ADVICE}", path=recorded.path)


def diff(before: Iterable[str], after: Iterable[str]) -> str:
    import difflib

    changes = difflib.unified_diff(list(before), list(after), "recorded", "now", n=1, lineterm="")
    lines = [line[:300] for line in changes if not line.startswith("@@")]
    return "\n".join(lines[:_MAX_LINES] + ["..."] * (len(lines) > _MAX_LINES))


def _describe(effect: Effect) -> str:
    if isinstance(effect, Step):
        return f"a call of {effect.function.name} with {encode_json(effect.arguments).decode():.300}"
    if isinstance(effect, Ask):
        return f"the question {effect.text!r:.300}, showing {encode_json(effect.show).decode():.300}"
    return "a model call" if isinstance(effect, ModelCall) else f"a wait of {effect.delay:g} s"


def request_lines(model: str, request: Request) -> Iterator[str]:
    yield f"model: {model}"
    for name in ("max_tokens", "settings", "output", "tools_off"):
        yield f"{name}: {encode_json(getattr(request, name)).decode()}"
    for tool in request.tools:
        yield f"tool {tool.name}: {tool.description}"
        yield f"tool {tool.name} takes: {encode_json(tool.parameters).decode()}"
    yield from (f"system: {line}" for line in request.system.splitlines())
    for message in request.messages:
        yield from (f"result: {result.text}" for result in message.results)
        yield from (f"{message.role}: {line}" for line in message.text.splitlines())
        yield from (f"call: {call.name}({call.arguments})" for call in message.calls)
