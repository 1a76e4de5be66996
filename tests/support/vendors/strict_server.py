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
    """The vendor would answer this request with an error."""

    def __init__(self, message, status=400, param=None, code=None):
        super().__init__(message)
        self.status = status
        self.param = param
        self.code = code


def require(condition, message, **details):
    """Reject the request unless the condition holds."""
    if not condition:
        raise Rejection(message, **details)


class StrictServer(Server):
    """A mock that rejects whatever its vendor would.

    A subclass has four methods. `_check` raises `Rejection` for an illegal request, and `_error` returns the
    body for one. `_answer` returns the plain reply, and `_events` returns the same reply as a stream.
    """

    key = None  # None lets any key in.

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
        if not say.ended:
            text = text[: len(text) // 2]
        return Raw(text, headers={"Content-Type": "application/json"})

    def _bill(self, say, usage, inputs, output):
        """Add a reply's usage to the server's totals. `inputs` and `output` name its fields."""
        if isinstance(say.usage, dict):
            usage |= say.usage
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
    """Split a text into words, each but the first with its space in front."""
    if not text:
        return []
    first, *rest = text.split(" ")
    return [first, *(f" {word}" for word in rest)]


def fragments(arguments):
    """Split a call's arguments as a stream would, beginning with an empty piece."""
    return ["", arguments[:3], arguments[3:]]


def words(content):
    """Count the words in a string, or in the text of blocks, parts, items or messages."""
    if isinstance(content, list):
        return sum(map(words, content))
    if isinstance(content, dict):
        return sum(words(content.get(name)) for name in ("content", "text", "output"))
    return len(content.split()) if isinstance(content, str) else 0


def prompt_tokens(say, system, messages):
    """Count a token for each word of a prompt, and one more for each message."""
    if system:
        messages = [system, *messages]
    return max(say.cached, sum(words(message) + 1 for message in messages))


def named(events):
    """Return server-sent events, each named after its type."""
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def new_id(prefix):
    """Return an id that is unique among all mocks, since one conversation may pass through several."""
    return prefix + uuid.uuid4().hex[:24]


def digest(*values):
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:24]


def types(schema):
    kind = schema.get("type", [])
    return {kind} if isinstance(kind, str) else set(kind)


def children(schema, definitions=True):
    """Yield the schemas directly within a schema, with or without its definitions."""
    mappings = ("properties", "$defs", "definitions") if definitions else ("properties",)
    for name in mappings:
        yield from schema.get(name, {}).values()
    for name in ("anyOf", "oneOf", "allOf", "prefixItems"):
        yield from schema.get(name, [])
    yield from (schema[name] for name in ("items", "additionalProperties") if name in schema)


def nodes(schema, definitions=True):
    """Yield a schema and every schema within it."""
    if isinstance(schema, dict):
        yield schema
        for child in children(schema, definitions):
            yield from nodes(child, definitions)


def resolve(root, reference):
    """Return what a `$ref` points at, or None."""
    start, *path = reference.split("/")
    target = root if start == "#" else None
    for name in path:
        target = (target or {}).get(name)
    return target


def check_schema(schema, where):
    """Check what both vendors ask of a tool's schema, strict or not."""
    require(schema.get("type") == "object", f"{where}: the root must have type 'object'.")
    for name in ("anyOf", "oneOf", "allOf"):
        require(name not in schema, f"{where}: '{name}' is not supported at the top level.")
    for node in nodes(schema):
        require(types(node) <= TYPES, f"{where}: {node.get('type')!r} is not a JSON Schema type.")


def check_closed(schema, where, forbidden, formats):
    """Check what both vendors ask of a strict schema."""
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
