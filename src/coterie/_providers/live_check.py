"""The few cheap calls that show what a model's service really does, for `coterie check --live`."""

from __future__ import annotations

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from coterie._foundation.errors import ModelError
from coterie._foundation.redaction import redact_error
from coterie._foundation.usage import Usage
from coterie._providers.retry import KeyExpired, RequestMended
from coterie._types.bound_provider import BoundProvider, StreamClosed
from coterie._types.messages import Message
from coterie._types.provider import Reply, Request, ToolSchema

AGENT_NAME = "check"
ABILITIES = ("streams", "calls tools", "keeps to a schema", "keeps to an output cap", "reports usage")

# A model that reasons needs this much room, even for a trivial answer.
_ROOMY_CAP = 1024
_TIGHT_CAP = 16
# Some servers count a token or two that they add themselves.
_SPARE_TOKENS = 4
# A request that was rejected, and so cost nothing, is sent at most this many times.
_MAX_SENDS = 3
# The seconds to wait for a busy server: if it names none, and at most.
_USUAL_WAIT = 1.0
_MAX_WAIT = 10.0


def _object_of(**properties: Any) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


def _request(prompt: str, max_tokens: int, **fields: Any) -> Request:
    return Request(AGENT_NAME, "", (Message("user", (prompt,)),), max_tokens=max_tokens, **fields)


_WEATHER = ToolSchema("get_weather", "Return the weather in a city.", _object_of(city={"type": "string"}))
_TOOL_REQUEST = _request("Call get_weather for Paris.", _ROOMY_CAP, tools=(_WEATHER,))
_SCHEMA = _object_of(city={"type": "string"}, fact={"type": "string"})
_SCHEMA_REQUEST = _request(
    "Name the capital of France, and give one short fact about it. Give your final answer as JSON, and "
    f"nothing else, matching this schema:\n{json.dumps(_SCHEMA)}",
    _ROOMY_CAP,
    output=_SCHEMA,
)
_CAP_REQUEST = _request("Count from 1 to 200, with a space between the numbers.", _TIGHT_CAP)


def requests_for(provider: BoundProvider) -> list[Request]:
    """Return the requests that a check of a model sends."""
    cap_request = replace(_CAP_REQUEST, max_tokens=max(_TIGHT_CAP, provider.min_output_tokens))
    return [provider.adapt(request) for request in (_TOOL_REQUEST, _SCHEMA_REQUEST, cap_request)]


class _Answer(NamedTuple):
    reply: Reply
    usage: Usage | None
    pieces: int


@dataclass(slots=True)
class Findings:
    """What a check of one model found.

    Attributes:
        problems: What is wrong, by the name of each ability that the model lacks or that could not be tried.
        untried: Those of them that could not be tried.
        failure: Why the model answered nothing at all, if it did not.
        notes: What had to be changed before a request was taken.
        bills: Each request that was sent, with its usage if that is known.
    """

    problems: dict[str, str] = field(default_factory=dict)
    untried: set[str] = field(default_factory=set)
    failure: str = ""
    notes: list[str] = field(default_factory=list)
    bills: list[tuple[Request, Usage | None]] = field(default_factory=list)


async def check_live(provider: BoundProvider) -> Findings:
    """Call a model, without its fallbacks, and return what it was seen to do."""
    findings = Findings()
    answers: list[_Answer] = []
    judges = (_judge_tool_call, _judge_schema, _judge_cap)
    for ability, request, judge in zip(ABILITIES[1:], requests_for(provider), judges, strict=False):
        try:
            answer = await _send(provider, request, findings)
        except StreamClosed:
            findings.problems[ABILITIES[3]] = f"It went on past {request.max_tokens} tokens, and was cut off."
            findings.problems.setdefault(ability, "Its reply did not end.")
        except ModelError as error:
            findings.problems[ability] = redact_error(error.message)
            if error.retryable:
                findings.untried.add(ability)
            # The other requests would meet the same wrong key, address or name.
            if (
                not answers
                and error.status not in (400, 422, 500)
                and not (error.usage and error.usage.tokens)
            ):
                findings.failure = findings.problems[ability]
                return findings
        else:
            answers.append(answer)
            problem = judge(request, answer)
            if problem:
                findings.problems[ability] = problem

    if not answers:
        findings.untried |= {ABILITIES[0], ABILITIES[4]}
        findings.problems |= dict.fromkeys((ABILITIES[0], ABILITIES[4]), "No call was answered.")
        return findings
    if not any(answer.pieces > 1 for answer in answers):
        findings.problems[ABILITIES[0]] = (
            "No reply's text came in pieces, so readers wait for the whole of it."
        )
    if not all(answer.usage for answer in answers):
        findings.problems[ABILITIES[4]] = "Budgets must count each such call at its worst."
    return findings


async def _send(provider: BoundProvider, request: Request, findings: Findings) -> _Answer:
    assert request.max_tokens
    await provider.ensure_ready()
    sends = 0
    while True:
        sends += 1
        pieces: list[str] = []
        usage = None
        try:
            async with provider.request_slot():
                reply, usage = await provider.reply_within(request, pieces.append, request.max_tokens)
            return _Answer(reply, usage, len(pieces))
        except ModelError as error:
            usage = error.usage
            is_free = usage is not None and not usage.tokens
            if sends == _MAX_SENDS or not (is_free and (error.retryable or isinstance(error, KeyExpired))):
                raise
            if isinstance(error, RequestMended):
                findings.notes.append(redact_error(error.message))
            elif error.retryable:
                await asyncio.sleep(
                    _USUAL_WAIT if error.retry_after is None else min(error.retry_after, _MAX_WAIT)
                )
        finally:
            findings.bills.append((request, usage))


def _judge_tool_call(request: Request, answer: _Answer) -> str | None:
    calls = answer.reply.message.calls
    if answer.reply.cut:
        return _cut_short(request)
    if not calls:
        return "It answered in words. The model, or its server's settings, may have no tools."
    if calls[0].name != _WEATHER.name or not _has_texts(calls[0].arguments, _WEATHER.parameters):
        return "Its call did not fit the tool."
    return None


def _judge_schema(request: Request, answer: _Answer) -> str | None:
    if answer.reply.cut:
        return _cut_short(request)
    if not _has_texts(answer.reply.message.text, _SCHEMA):
        return "Its reply was not plain JSON of that shape. An agent asks again if it cannot read one."
    return None


def _judge_cap(request: Request, answer: _Answer) -> str | None:
    assert request.max_tokens
    tokens = answer.usage.output_tokens if answer.usage else len(answer.reply.message.text.split())
    if tokens > request.max_tokens + _SPARE_TOKENS:
        return (
            f"It used {tokens:,} tokens under a cap of {request.max_tokens}, so a budget can be passed once."
        )
    return None


def _cut_short(request: Request) -> str:
    return f"It used all its {request.max_tokens:,} tokens first. Lower its reasoning_effort to try this."


def _has_texts(text: str, schema: dict[str, Any]) -> bool:
    """Return whether a text is a JSON object with just a schema's properties, which are all texts."""
    with suppress(ValueError):
        value = json.loads(text)
        if isinstance(value, dict) and value.keys() == schema["properties"].keys():
            return all(isinstance(item, str) for item in value.values())
    return False
