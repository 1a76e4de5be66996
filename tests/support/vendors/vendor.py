"""What the three mocks share: rejecting a request, cutting a reply at the cap, and reading schemas."""

import hashlib
import json
import uuid
from dataclasses import dataclass

from aiohttp import web

from tests.support.model_server import Raw, Server

TYPES = {"object", "array", "string", "integer", "number", "boolean", "null"}
FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}


class Rejection(Exception):
    def __init__(self, message, status=400, param=None, code=None):
        super().__init__(message)
        self.status, self.param, self.code = status, param, code


def require(condition, message, **details):
    if not condition:
        raise Rejection(message, **details)


class Vendor(Server):
    """A subclass gives `_check`, `_error`, `_answer` (the plain reply) and `_events` (the same, streamed)."""

    key = None  # None lets any key in

    def _reject(self, body, headers):
        try:
            try:
                self._check(body, headers)
            except (AttributeError, KeyError, TypeError) as error:
                raise Rejection(f"The request is malformed: {error!r}") from error
        except Rejection as rejection:
            self.rejections.append(str(rejection))
            return web.json_response(self._error(rejection), status=rejection.status)
        return None

    def _reply(self, say, body):
        answer, turn = self._answer(say, body)
        if body.get("stream"):
            return Raw(self._events(answer, turn, say, body))
        text = json.dumps(answer)
        return Raw(
            text if say.ended else text[: len(text) // 2], headers={"Content-Type": "application/json"}
        )

    def _bill(self, say, usage, inputs, output):
        usage |= say.usage if isinstance(say.usage, dict) else {}
        self.input_tokens += sum(usage[name] or 0 for name in inputs)
        self.output_tokens += usage[output]
        return usage


@dataclass
class Turn:
    """As much of a `Say` as fits under the cap. A word is a token, and so is a tool call."""

    thinking: list
    text: list
    refusal: list
    calls: list  # of (name, arguments as text)
    finish: str

    @classmethod
    def of(cls, say, cap):
        calls = [(name, value if isinstance(value, str) else json.dumps(value)) for name, value in say.calls]
        if say.finish == "length" and calls:
            name, text = calls[-1]
            calls[-1] = (name, text[: len(text) // 2])
        finish = say.finish or ("tool_calls" if calls else "stop")
        kept = []
        for tokens in (_pieces(say.thinking), _pieces(say.text), _pieces(say.refusal), calls):
            kept.append(tokens[:cap])
            if cap is not None:
                finish = "length" if len(tokens) > cap else finish
                cap -= len(kept[-1])
        return cls(*kept, finish)

    @property
    def tokens(self):
        return len(self.thinking) + len(self.text) + len(self.refusal) + len(self.calls)


def _pieces(text):
    return [" " * bool(index) + word for index, word in enumerate(text.split(" "))] if text else []


def fragments(arguments):
    return ["", arguments[:3], arguments[3:]]


def words(content):
    """The words in a string, or in the text of blocks, parts, items or messages."""
    if isinstance(content, list):
        return sum(map(words, content))
    if isinstance(content, dict):
        return sum(words(content.get(name)) for name in ("content", "text", "output"))
    return len(content.split()) if isinstance(content, str) else 0


def prompt_tokens(say, system, messages):
    return max(say.cached, sum(words(each) + 1 for each in [*[system] * bool(system), *messages]))


def named(events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def new_id(prefix):
    """Unique among all mocks, since one conversation may pass through several."""
    return prefix + uuid.uuid4().hex[:24]


def digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def types(schema):
    kind = schema.get("type", [])
    return {kind} if isinstance(kind, str) else set(kind)


def children(schema, definitions=True):
    for name in ("properties", *("$defs", "definitions") * definitions):
        yield from schema.get(name, {}).values()
    for name in ("anyOf", "oneOf", "allOf", "prefixItems"):
        yield from schema.get(name, [])
    yield from (schema[name] for name in ("items", "additionalProperties") if name in schema)


def nodes(schema, definitions=True):
    """A schema and every schema within it."""
    if isinstance(schema, dict):
        yield schema
        for child in children(schema, definitions):
            yield from nodes(child, definitions)


def resolve(root, reference):
    """What a `$ref` points at, or None."""
    start, *path = reference.split("/")
    target = root if start == "#" else None
    for name in path:
        target = (target or {}).get(name)
    return target


def check_schema(schema, where):
    """What both vendors ask of a tool's schema, strict or not."""
    require(schema.get("type") == "object", f"{where}: the root must have type 'object'.")
    for name in ("anyOf", "oneOf", "allOf"):
        require(name not in schema, f"{where}: '{name}' is not supported at the top level.")
    for node in nodes(schema):
        require(types(node) <= TYPES, f"{where}: {node.get('type')!r} is not a JSON Schema type.")


def check_closed(schema, where, forbidden, formats):
    """What both vendors ask of a strict schema."""
    for node in nodes(schema):
        for name in node:
            require(name not in forbidden, f"{where}: '{name}' is not permitted.")
        typed = node.keys() & {"type", "anyOf", "allOf", "$ref", "enum", "const"}
        require(typed, f"{where}: schema must have a 'type' key.")
        if "object" in types(node):
            require(
                node.get("additionalProperties") is False, f"{where}: 'additionalProperties' must be false."
            )
        if "format" in node:
            require(node["format"] in formats, f"{where}: {node['format']!r} is not a valid format.")
        if "$ref" in node:
            require(resolve(schema, node["$ref"]) is not None, f"{where}: {node['$ref']} is not defined.")
